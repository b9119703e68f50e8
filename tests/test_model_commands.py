"""`--model`, `--set` and `--initial FIELD=START`."""

import pathlib
import shlex

import numpy as np
import pytest
import scipy.ndimage
import torch
from test_cli import _in_an_empty_folder, complaint, simulated  # noqa: F401

import acfast as ac
from acfast.cli import _options, main

PAIR = """
[rates]
a = "D*laplace(a) - k*a"
b = "k*a"
[parameters]
D = 0.5
k = 2
[grid]
shape = [8, 8]
spacing = 0.5
bc = "neumann"
[initial]
a = "noise:mean=1"
b = 0
[run]
t_end = 1
save_every = 0.5
rtol = 1e-6
seed = 3
dtype = "float64"
"""


@pytest.fixture(autouse=True)
def _with_a_model(_in_an_empty_folder):  # noqa: F811
    pathlib.Path("pair.toml").write_text(PAIR)
    pathlib.Path("bare.toml").write_text(PAIR.partition("[grid]")[0])


def test_one_file_repeats_a_run():
    run = simulated("--model pair.toml")
    assert (run.grid, run.seed, run.rtol) == (ac.Grid((8, 8), spacing=0.5, bc="neumann"), 3, 1e-6)
    assert run["a"].dtype == torch.float64
    torch.testing.assert_close(
        run["a"].mean((1, 2)), run["a"][0].mean() * (-2 * run.t).exp(), rtol=1e-4, atol=0
    )
    assert torch.equal(simulated("--model pair.toml")["b"], run["b"])
    assert not torch.equal(simulated("--model pair.toml --seed 0")["b"], run["b"])


def test_flags_override_the_file():
    run = simulated(
        "--model pair.toml --set k=1,3 D=0 --initial a=k*x --initial b=2 --shape 4 --dt 0.005 --t-end 0.5"
    )
    k, x = torch.tensor([[1.0], [3.0]]), run.grid.points(0)
    assert (run.grid, run.dt) == (ac.Grid(4, spacing=0.5, bc="neumann"), 0.005)
    torch.testing.assert_close(run["b"][:, -1], 2 + k * x * (1 - (-k / 2).exp()), rtol=1e-4, atol=0)
    assert simulated("--model pair.toml --ndim 3 --bounds 0 2 --t-end 0").grid == ac.Grid(
        [8] * 3, (0, 2), "neumann"
    )


def test_files_give_the_starts_and_the_grid():
    a, b = np.random.default_rng(0).random((2, 5, 6))
    np.savez("both.npz", b=b, a=a)
    run = simulated("--model pair.toml --initial both.npz")
    assert run.grid == ac.Grid((5, 6), spacing=0.5, bc="neumann")
    assert np.array_equal(run["a"][0], a)
    assert np.array_equal(run["b"][0], b)
    again = simulated("--initial run.h5 --initial a=1 --set k=5 --t-end 0")
    assert (again.grid, again.equation.parameters["k"]) == (run.grid, 5)
    assert torch.equal(again["b"][0], run["b"][-1])
    assert (again["a"] == 1).all()


def test_resume_takes_the_same_flags_and_refuses_others(capsys):
    flags = "--model pair.toml --set k=1 --initial b=1 --dt 0.0625"
    whole = simulated(flags)
    simulated(f"{flags} --t-end 0.5")
    for other in ("--set k=2", "--initial b=2", "--model gray-scott", "--bc periodic"):
        assert "other settings" in complaint(f"simulate --resume run.h5 {other}", capsys)
    assert main(shlex.split(f"simulate {flags} --out run.h5 --resume")) == 0
    torch.testing.assert_close(ac.load("run.h5")["b"], whole["b"])
    assert main(["plot", "run.h5"]) == 0
    assert pathlib.Path("run.png").read_bytes().startswith(b"\x89PNG")


def test_the_mobility_of_an_equation_may_be_a_formula():
    run = simulated(
        "--equation cahn-hilliard --set eps=0.1 --mobility '1 - u^2' --shape 32 --initial u=smooth --t-end 0.05"
    )
    typed = ac.Model({"u": "div((1 - u^2)*grad(u^3 - u - 0.01*laplace(u)))"})
    torch.testing.assert_close(run.u, ac.simulate(typed, run.grid, run.u[0], 0.05).u, rtol=0, atol=1e-3)


def test_steady(capsys):
    assert main(shlex.split("steady --model pair.toml --initial a=3 b=x --out steady.h5")) == 0
    saved = ac.load("steady.h5")
    torch.testing.assert_close(saved["b"][0], 3 + saved.grid.coords()[0], rtol=1e-3, atol=0)
    assert "b from" in capsys.readouterr().out


def test_dataset():
    assert main(shlex.split("dataset --model pair.toml --set k=1 --initial b=a*x --count 3 --out data")) == 0
    run = ac.load("data")
    assert run["a"].shape == (3, 3, 8, 8)
    assert not torch.equal(run["a"][0], run["a"][1])
    torch.testing.assert_close(run["b"][:, 0], run["a"][:, 0] * run.grid.coords()[0])
    torch.testing.assert_close(run["a"][:, -1].mean(), run["a"][:, 0].mean() / np.e, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate --model pair.toml --eps 0.1", "--eps does not apply"),
        ("simulate --model pair.toml --equation allen-cahn", "--equation does not apply"),
        ("simulate --model pair.toml --no-conserve", "--conserve does not apply"),
        ("simulate --model pair.toml --set K=1", "did you mean 'k'"),
        ("simulate --model pair.toml --set k", "NAME=NUMBER"),
        ("simulate --model pair.toml --set k=nan", "finite"),
        ("simulate --model pair.toml --set k=1,2 D=1,2,3", "numbers of members differ"),
        ("simulate --model pair.toml --initial noise", "--initial a=noise"),
        ("simulate --model pair.toml --initial A=0", "did you mean 'a'"),
        ("simulate --model pair.toml --initial a=x + y", "in quotes"),
        ("simulate --model bare.toml --initial a=0 b=0 --shape 8", "--t-end is required"),
        ("simulate --model bare.toml --initial a=0 --shape 8 --t-end 1", "b has no start"),
        ("simulate --model bare.toml --initial a=0 b=0 --t-end 1", "give --shape"),
        ("simulate --model dendrit", "did you mean 'dendrite'"),
        ("simulate --eps 0.1 --t-end 1 --set chi=2", "eps and mobility"),
        ("simulate --eps 0.1 --t-end 1 --mobility 1 - u", "one formula in quotes"),
        ("steady --model pair.toml --method scadnn", "not a model of formulas"),
        ("steady --model pair.toml --epochs 3", "only for --method scadnn"),
        ("train --eps 0.1 --dt 0.1 --mobility 1+u^2", "a mobility that is a number"),
        ("train --model pair.toml --dt 1", "not a model of formulas"),
        ("dataset --model pair.toml --count 2 --eps 0.1 0.2", "--eps does not apply"),
    ],
)
def test_a_mistake_gives_one_line(command, message, capsys):
    assert message in complaint(f"{command} --out out.h5", capsys)
    assert not pathlib.Path("out.h5").exists()


def spots(inside):
    return scipy.ndimage.label(inside)[1]


def wavelength(u, spacing):
    power = abs(np.fft.fft2(u - u.mean())) ** 2
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(len(u), spacing)] * 2))
    return 1 / np.average(k, weights=power**2)


# What each shows, on a part of its grid or time.
SHOWS = {
    "regular-solution": (
        "--shape 48 48",
        lambda c, **_: np.quantile(c[-1], [0.1, 0.9]) == pytest.approx([0.093, 0.907], abs=0.02),
    ),
    "ostwald": (
        "--shape 80 80 --spacing 1 --t-end 40 --rtol 1e-2",
        lambda c, **n: np.corrcoef(c[-1].ravel(), sum(n.values())[-1].ravel())[0, 1] > 0.9,
    ),
    "dendrite": (
        "--shape 100 100 --bounds 0 60 --t-end 100 --rtol 1e-2",
        lambda phi, U: (
            (phi[-1, 0] > 0).sum() > 1.15 * np.sqrt(2) * (phi[-1].diagonal() > 0).sum()
            and np.ptp((U - phi / 2).mean((1, 2))) < 1e-5
        ),
    ),
    "kks": (  # the lever rule, with the phases' own compositions
        "--shape 96 96 --initial 'eta=hypot(x - 48, y - 48) < 20' --t-end 3000 --rtol 1e-2",
        lambda c, eta, ca, cb: (
            (eta[-1] > 0.5).mean() == pytest.approx((c[0].mean() - 0.1) / 0.8, abs=0.01)
            and np.allclose(2 * (ca - 0.1), 4 * (cb - 0.9), atol=1e-5)
        ),
    ),
    "ternary": ("--shape 48 48", lambda a, b: all((c[-1] > 0.8).mean() > 0.1 for c in (a, b, 1 - a - b))),
    "gray-scott": ("--t-end 2000", lambda u, v: spots(v[-1] > 0.2) > 4 * spots(v[0] > 0.2)),
    "pfc": (  # a hexagonal cell of that wavelength has the area 8 pi^2 / sqrt(3)
        "--shape 64 64 --t-end 200",
        lambda psi: spots(psi[-1] > 0.3) == pytest.approx(51.2**2 / 45.6, rel=0.25),
    ),
    "ohta-kawasaki": (
        "--shape 64 64",
        lambda u: wavelength(u[-1], 1) == pytest.approx(wavelength(u[10], 1), rel=0.05) and u.max() > 0.7,
    ),
}


@pytest.mark.parametrize("name", _options.MODELS)
def test_a_shipped_model_shows_what_it_is_known_for(name):
    flags, holds = SHOWS[name]
    run = simulated(f"--model {name} {flags}")
    assert holds(**{field: frames.numpy() for field, frames in run.fields.items()})
