"""The limits on size, what a long-lived process keeps, and files that are cut short or foreign."""

import faulthandler
import gc
import pathlib
import shutil
import sys

import h5py
import numpy as np
import psutil
import pytest
import torch

import acfast as ac
from acfast import ops
from acfast.data import layout
from acfast.nn import models

STORED = pathlib.Path(__file__).parent / "data"
EQUATION, LINE, U = ac.AllenCahn(0.2), ac.Grid(8), torch.linspace(-1, 1, 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ac.Grid((2**20, 2**20, 2)), r"at most 2\*\*40 points"),
        (lambda: ac.Polynomial([1.0] * 18), "1 to 17 entries"),
        (lambda: ops.imex_step(U, LINE, 0.1, 0.1, 2**48), r"below 2\*\*48"),
        (lambda: ac.initial.noise(ac.Grid((2**20, 2**20))), "GB is free"),
        (lambda: ac.initial.noise(LINE, 2**40), "GB is free"),
        (lambda: ac.simulate(EQUATION, LINE, U, 1e6, save_every=1e-6), "GB is free"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_it_is_begun(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def growth(call, count):
    """The bytes by which `count` calls grow the process, after a tenth as many to fill its caches."""
    sizes = []
    for numbers in (range(count // 10), range(count // 10, count + count // 10)):
        for number in numbers:
            call(number)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
    return sizes[1] - sizes[0]


def test_100_000_calls_with_changing_shapes_do_not_grow_the_process():
    def call(number):
        shape = (1 + number % 7, 1 + number % 11, 1 + number % 13)[number % 3 :]
        grid, u = ac.Grid(shape, spacing=1 + number / 1e5), torch.zeros(1 + number % 2, *shape)
        for operator in (ops.laplacian, ops.gradient, ops.transform):
            operator(u, grid), operator(u.numpy(), grid)
        for operator in (ops.energy, ops.chemical_potential, ops.resolvent):
            operator(u, grid, 0.5)
        ops.imex_step(u, grid, 0.5, 0.1)

    assert growth(call, 10_000) < 4e6


def test_spectral_tables_and_runs_on_ever_new_grids_do_not_pile_up():
    def call(number):
        grid = ac.Grid((64, 64 + number % 17), (0, 64 + number / 1e3), ac.Dirichlet(0, 1), spectral=True)
        u = torch.zeros(grid.shape, dtype=torch.float64)
        ops.laplacian(u, grid), ops.gradient(u, grid)
        ac.simulate(ac.AllenCahn(2.0), grid, u, 0.1, dt=0.1)

    assert growth(call, 300) < 10e6  # keeping each grid's tables would take 40 MB


def test_a_table_that_was_made_in_inference_mode_serves_gradients():
    grid = ac.Grid(8, (0, 0.123), ac.Dirichlet(0, 1), spectral=True)
    with torch.inference_mode():
        ops.laplacian(U.double(), grid), ops.gradient(U.double(), grid)
    for operator in (ops.laplacian, ops.gradient):
        assert torch.autograd.gradcheck(operator, (U.double().requires_grad_(), grid))


@pytest.mark.parametrize(
    ("name", "newest", "load"),
    [("format", layout.FORMAT_VERSION, ac.load), ("model-format", models.FORMAT_VERSION, ac.nn.load)],
)
def test_a_file_of_each_format_version_opens_unless_it_is_cut_short(name, newest, load, tmp_path):
    for version in range(1, newest + 1):
        load(stored := STORED / f"{name}-{version}.h5")
        whole, path = stored.read_bytes(), tmp_path / "cut.h5"
        for length in (*range(0, len(whole), 1999), len(whole) - 1):
            path.write_bytes(whole[:length])
            with pytest.raises(ValueError, match=r"cut\.h5"):
                load(path)


def contents(loaded):
    if isinstance(loaded, ac.Solution):
        return loaded.equation.potential, loaded.t.tolist(), loaded.u.tolist(), loaded.energy.tolist()
    return loaded.settings(), loaded.history, [p.tolist() for p in loaded.parameters()]


@pytest.mark.parametrize("name", ["format-1.h5", "format-2.h5", "model-format-1.h5"])
def test_a_file_that_ends_in_zeros_is_refused_and_does_not_hang(name, tmp_path):
    load, path = ac.nn.load if "model" in name else ac.load, tmp_path / "zeros.h5"
    load(STORED / name).save(path)
    assert contents(load(path)) == contents(load(STORED / name))
    old, new = (STORED / name).read_bytes(), path.read_bytes()
    heap = old.index(b"GCOL")
    cases = [(old, length) for length in (*range(heap, heap + 700, 31), 2696)]
    cases += [(new, length) for length in (*range(0, len(new) - 8, 997), len(new) - 20)]
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)  # no signal ends a loop in HDF5
    try:
        for whole, length in cases:
            path.write_bytes(whole[:length].ljust(len(whole), b"\0"))
            with pytest.raises(ValueError, match=r"zeros\.h5 is damaged"):
                load(path)
    finally:
        faulthandler.cancel_dump_traceback_later()


@pytest.mark.parametrize("load", [ac.load, ac.data.Windows, ac.nn.load])
def test_a_foreign_file_is_refused_by_name(load, tmp_path):
    np.save(tmp_path / "array.npy", np.ones(3))
    torch.save({"u": U}, tmp_path / "state.pt")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["u"] = np.ones(3)
    shutil.copy(STORED / ("format-2.h5" if load is ac.nn.load else "model-format-1.h5"), tmp_path)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=path.name):
            load(path)


@pytest.mark.parametrize("name", ["dataset.json", "shard-00000.h5"])
def test_a_data_set_with_a_file_cut_short_is_refused(name, tmp_path):
    ac.data.generate(tmp_path, EQUATION, LINE, 2, t_end=0.1, progress=False)
    whole = (tmp_path / name).read_bytes()
    for length in (0, len(whole) // 2):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"damaged|unfinished"):
            ac.load(tmp_path)
