import math

import numpy as np
import oracle
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_close

import acfast as ac
from acfast import ops

pytestmark = pytest.mark.usefixtures("backend")

POTENTIALS = [
    ac.DoubleWell(),
    ac.DoubleWell((-0.3, 0.9), 0.1),
    ac.Polynomial([0.2, 0.1, -0.5, 0.3, 0.1, 0, 0.2]),
]


def check_all(grid, batch, dtype, potential=POTENTIALS[0]):
    u, eps = oracle.field(grid, *batch, dtype=dtype), 0.5 + torch.rand(batch, dtype=torch.float64)
    context = f"on {grid}"
    assert_close(ops.laplacian(u, grid), oracle.laplacian(u, grid), scale=4, context=context)
    for side in ("central", "forward", "backward"):
        assert_close(
            ops.gradient(u, grid, side=side), oracle.gradient(u, grid, side), scale=1, context=context
        )
    mu = oracle.chemical_potential(u, grid, eps, potential)
    assert_close(ops.chemical_potential(u, grid, eps, potential), mu, scale=8, context=context)
    energy = oracle.energy(u, grid, eps, potential)
    assert_close(ops.energy(u, grid, eps, potential), energy, scale=grid.size + energy.max(), context=context)


def test_every_length(dtype):
    for n in [*range(1, 70), 127, 128, 129, 8191, 8193, 20000]:
        for grid in oracle.mixes((n,)):
            check_all(grid, (2,), dtype)


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 9), (7, 1), (5, 33), (70, 150), (2, 1, 3), (4, 5, 19), (9, 33, 34)]
)
def test_every_mix_of_boundaries(shape, dtype):
    for grid in oracle.mixes(shape):
        check_all(grid, (2,), dtype)


def test_short_rows_that_share_a_register(dtype):
    for n in (1, 2, 3, 4, 5, 7, 8, 11, 16):
        for grid in oracle.rotations((13, n)) + oracle.rotations((2, 6, n)):
            check_all(grid, (), dtype)


def test_rows_longer_than_a_block(dtype):
    for grid in oracle.rotations((3, 9001)) + oracle.rotations((2, 100, 131)):
        check_all(grid, (), dtype)


@given(
    axes=st.lists(st.tuples(st.integers(1, 40), st.sampled_from(oracle.BOUNDARIES)), min_size=1, max_size=3),
    batch=st.lists(st.integers(1, 3), max_size=2),
    potential=st.sampled_from(POTENTIALS),
)
def test_any_grid_batch_and_potential(axes, batch, potential, dtype):
    shape, bc = zip(*axes, strict=True)
    check_all(oracle.grid(shape, bc), tuple(batch), dtype, potential)


@pytest.mark.parametrize(("bc", "mode"), [("periodic", "wrap"), ("neumann", "reflect")])
def test_laplacian_matches_ndimage(bc, mode):
    grid = ac.Grid((6, 7, 11), bc=bc, spacing=1)
    u = oracle.field(grid).numpy()
    assert_close(ops.laplacian(u, grid), scipy.ndimage.laplace(u, mode=mode))


def test_laplacian_of_a_quadratic_with_unequal_spacings():
    grid = ac.Grid((12, 20), bc="neumann", spacing=(0.5, 0.25))
    x, y = grid.coords()
    assert (ops.laplacian(x**2 + 3 * y**2, grid)[1:-1, 1:-1] == 8).all()


def test_a_straight_line_between_its_wall_values_is_exact():
    grid = ac.Grid(16, bounds=(0, 2), bc=ac.Dirichlet(1, 7))
    u = 1 + 3 * grid.coords()[0]
    assert (ops.gradient(u, grid) == 3).all()
    assert (ops.laplacian(u, grid) == 0).all()
    assert ops.energy(u, grid, 1.0, ac.Polynomial([0])) == 9


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_a_long_float32_sum_does_not_stall(value):
    u = torch.full((8192, 8192) if value == 0 else (2048, 2048), value)
    expected = (float(u[0, 0]) ** 2 - 1) ** 2 / 4
    assert float(ops.energy(u, ac.Grid(u.shape), 0.01)) == pytest.approx(expected, rel=1e-6)


def test_energy_of_a_flat_interface():
    grid, eps = ac.Grid(4096, bounds=(-1, 1), bc="neumann"), 0.05
    u = torch.tanh(grid.coords()[0] / (math.sqrt(2) * eps))
    assert float(ops.energy(u, grid, eps)) == pytest.approx(2 * math.sqrt(2) * eps / 3, rel=1e-5)


def test_a_nan_stays_in_its_member():
    grid = ac.Grid((8, 8))
    u = oracle.field(grid, 20)
    u[3, 2, 2] = np.nan
    for result in (ops.energy(u, grid, 0.1), ops.imex_step(u, grid, 3.0, 0.1, 2).sum((1, 2))):
        assert result.isnan().nonzero().tolist() == [[3]]
