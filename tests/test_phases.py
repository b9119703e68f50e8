"""Initial fields, grids, pictures, data sets and ES-ScaDNN take their phases and lengths from the energy."""

import json
import shlex

import numpy as np
import pytest
import torch
from PIL import Image

import acfast as ac
from acfast.cli import main
from acfast.data import folders
from acfast.data.families import FAMILIES, Family
from acfast.data.plan import FITTED
from acfast.nn import scadnn
from acfast.phases import fast_size, value_range

REGULAR = "u*log(u) + (1-u)*log(1-u) + 3*u*(1-u)"
BINODAL = 0.07072018168  # the root of ln(c / (1 - c)) = 3 (2c - 1)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(flags):
    assert main(shlex.split(f"simulate --out run.h5 --overwrite --t-end 0 --dtype float64 {flags}")) == 0
    return ac.load("run.h5")


def formula(text):
    return ac.Potential(ac.data.Formula(text, ("u",)))


@pytest.mark.parametrize("initial", [*FAMILIES, "'tanh((x - 0.5) / width)'"])
def test_eps_is_no_length(initial):
    plain = start(f"--ndim 1 --potential double-well:0:1:0.0625 --eps 0.01 0.03 --initial {initial}")
    for potential in ("double-well:0:1:625", "polynomial:0:0:1e4:-2e4:1e4", "'1e4 * (u * (1 - u))^2'"):
        tall = start(f"--ndim 1 --potential {potential} --eps 1 3 --initial {initial}")
        assert tall.grid == plain.grid
        torch.testing.assert_close(tall.u, plain.u, rtol=0, atol=1e-7)


def test_a_data_set_in_si_units_is_that_in_plain_ones():
    def fields(folder, side, wells, height, eps):
        equation = ac.AllenCahn(eps, 1, ac.DoubleWell(wells, height))
        settings = {"initial": list(FAMILIES), "eps_range": (eps, 2 * eps), "dtype": torch.float64}
        ac.data.generate(folder, equation, ac.Grid(48, (0, side)), 14, 0, **settings)
        return ac.load(folder).u

    plain, si = fields("plain", 1, (-1, 1), 0.25, 0.03), fields("si", 1e-7, (0, 1e28), 1e8, 1.2e-32)
    torch.testing.assert_close(si / 5e27 - 1, plain)


@pytest.mark.parametrize("name", ["droplets", "interface", "phases", "blurred"])
def test_a_member_with_its_own_eps_is_that_of_a_batch_with_one(name):
    family, grid, eps = FAMILIES[name], ac.Grid((12, 8)), [0.05, 0.1, 0.02]
    mixed = family(grid, (2, 3), 1, eps=eps).flatten(0, 1)
    for member, width in enumerate(2 * eps):
        assert torch.equal(mixed[member], family(grid, 6, 1, eps=width)[member])
    with pytest.raises(ValueError, match="does not fit the batch"):
        family(grid, 2, eps=eps)
    with pytest.raises(ValueError, match="eps must be above 0"):
        family(grid, 2, eps=[1, 0])


def test_each_member_is_drawn_once(monkeypatch):
    draws, generator = [], np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed: draws.append(seed) or generator(seed))
    start(f"--shape 8 --initial droplets --eps {'0.2 ' * 30}")
    assert len(draws) == 30


@pytest.mark.parametrize("tilt", [0, 50])
def test_an_image_maps_onto_the_common_tangent_whatever_the_linear_term(tilt):
    Image.fromarray(np.eye(4, dtype=bool)).save("mask.png")
    run = start(f"--equation cahn-hilliard --eps 1 --potential '{REGULAR} + {tilt}*u' --initial mask.png")
    assert run.u.unique().tolist() == pytest.approx([BINODAL, 1 - BINODAL])
    assert run.plot("run.png").axes[0].images[0].get_clim() == pytest.approx((BINODAL, 1 - BINODAL))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u^2", (-1, 1)),
        ("u*log(u) + (1-u)*log(1-u)", (0, 1)),
        ("-sqrt(u)", (0, 2)),
        ("((u - 30)^2 - 1)^2 + 9*u", (29, 31)),
    ],
)
def test_what_stands_in_for_two_phases(text, expected):
    equation, grid = ac.AllenCahn(1e9, 1, formula(text)), ac.Grid(64)
    assert value_range(equation) == pytest.approx(expected)
    u = Family("droplets", equation)(grid, 8, 0, 1e-2, torch.float32)
    assert (float(u.min()), float(u.max())) == pytest.approx(expected, abs=0.02)


def test_round_off_keeps_a_family_within_the_domain():
    for size in np.linspace(0.5, 0.9, 9):
        potential = formula(f"u*log(u) + ({size}-u)*log({size}-u) + 60*u*({size}-u) + 40*u^3*({size}-u)")
        u = Family("phases", ac.AllenCahn(0.1, 1, potential))(ac.Grid(8), 8, 0, 0.1, torch.float32)
        assert 0 <= u.min() < u.max() <= np.float32(size)


def test_a_picture_fits_the_field_if_the_potential_is_lost():
    grid, potential = ac.Grid((4, 4)), ac.Potential(lambda u: ((u - 1000) ** 2 - 1) ** 2)
    u0 = np.linspace(999.5, 1000.5, 16).reshape(4, 4)
    (run := ac.simulate(ac.AllenCahn(1, 1, potential), grid, u0, 0)).save("run.h5")
    panel, bar = run.plot("whole.png").axes
    assert panel.images[0].get_clim() == pytest.approx((999, 1001))
    assert [label.get_text() for label in bar.get_yticklabels()] == ["999", "1000", "1001"]
    assert ac.load("run.h5").plot("loaded.png").axes[0].images[0].get_clim() == (999.5, 1000.5)


def test_a_set_begun_with_other_initial_fields_is_not_finished(tmp_path):
    arguments = tmp_path, ac.AllenCahn(10, 1, ac.DoubleWell((0, 1), 625)), ac.Grid(16), 3, 0
    ac.data.generate(*arguments)
    manifest = json.loads((tmp_path / folders.MANIFEST).read_text())
    del manifest["digest"], manifest["settings"][FITTED]  # as 0.3.0 wrote it
    for path in list(tmp_path.iterdir()):
        path.unlink()
    folders.write_manifest(tmp_path, manifest)
    with pytest.raises(FileExistsError, match="drew other initial fields"):
        ac.data.generate(*arguments)


@pytest.mark.parametrize(("wells", "height"), [((0, 1), 625), ((0, 1e-9), 1e9), ((999, 1001), 1e-21)])
def test_es_scadnn_finds_the_same_front_in_any_units(wells, height):
    (low, high), grid = wells, ac.Grid(32, bc="neumann")
    equation = ac.AllenCahn(0.1 * 4 * height**0.5 / (high - low), 1, ac.DoubleWell(wells, height))
    result = scadnn.solve(equation, grid, lambda x: low + (high - low) * x)
    assert result.converged
    assert float(result.u.max() - low) / (high - low) == pytest.approx(0.9983, abs=3e-4)


def test_fast_sizes():
    smooth = [n for n in range(1, 2001) if 30**11 % n == 0]
    assert [fast_size(n - 0.5) for n in range(2, 2001)] == [
        next(size for size in smooth if size >= n) for n in range(2, 2001)
    ]
    assert [fast_size(n, largest_odd=5) for n in (16, 17, 21, 25, 150)] == [16, 20, 24, 32, 160]
