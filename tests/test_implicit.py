import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_close

import acfast as ac
from acfast import ops

pytestmark = pytest.mark.usefixtures("backend")

STIFFNESSES = [0, 1e-9, 1e-3, 0.03, 0.1, 0.4, 2, 9, 60, 70, 1e4, 1e12]
POTENTIALS = [
    ac.DoubleWell(),
    ac.DoubleWell((-0.3, 0.9), 0.1),
    ac.Polynomial([0, 0.1, -0.5, 0.3, 0.1, 0, 0.2]),
]


def check_resolvent(grid, batch, dtype, alphas=STIFFNESSES, method="auto"):
    u = oracle.field(grid, *batch, dtype=dtype)
    for alpha in alphas:
        # Wall values come in through a right-hand side that is up to n times larger than the solution.
        units = 32 + 4 * min(np.sqrt(alpha), max(grid.shape))
        expected = oracle.resolvent(u, grid, alpha)
        assert_close(ops.resolvent(u, grid, alpha, method), expected, units, 1, f"on {grid} at {alpha}")


def check_steps(grid, batch, dtype, alphas, steps=3, potential=POTENTIALS[0]):
    u, dt = oracle.field(grid, *batch, dtype=dtype), 0.1
    for alpha in alphas:
        eps, units = np.sqrt(alpha / dt), 64 + 4 * min(np.sqrt(alpha), max(grid.shape))
        expected = oracle.imex_step(u, grid, eps, dt, steps, potential)
        assert_close(
            ops.imex_step(u, grid, eps, dt, steps, potential), expected, units, 1, f"on {grid} at {alpha}"
        )


def test_odd_length_example():
    result = ops.resolvent(np.array([1, 0, 0, 0, 0]), ac.Grid(5, spacing=1), 1)
    assert_close(result, np.array([5, 2, 1, 1, 2]) / 11)


@pytest.mark.parametrize("method", ["thomas", "fft"])
def test_every_length(method, dtype):
    for n in [*range(1, 70), 127, 128, 129, 248, 249, 255, 256, 257, 511, 513]:
        for grid in oracle.mixes((n,)):
            check_resolvent(grid, (1,), dtype, [0.1, 1e4], method)


@pytest.mark.parametrize(
    ("batch", "n"), [(1, 1), (70, 2), (33, 100), (1, 1023), (3, 2049), (1, 4096), (2, 4097), (1, 40005)]
)
def test_lines_at_every_stiffness(batch, n, dtype):
    for grid in oracle.mixes((n,)):
        check_resolvent(grid, (batch,), dtype)
        check_steps(grid, (batch,), dtype, [1e-3, 2, 1e4], steps=4)
        check_steps(grid, (batch,), dtype, [0.1, 70], steps=1)


def test_every_transform_length(dtype):
    for n in [*range(1, 66), 77, 83, 97, 121, 127, 128, 131, 167, 254, 256, 343, 509, 1024, 1155]:
        for grid in oracle.rotations((3 + n // 16, n)):
            check_resolvent(grid, (), dtype, [2], "fft")


@pytest.mark.parametrize("batch", [(), (19,)], ids=["alone", "in lanes"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (2, 3), (17, 20), (1, 2, 1), (3, 1, 4), (5, 6, 7)])
def test_every_mix_of_boundaries(shape, batch, dtype):
    for grid in oracle.mixes(shape):
        check_resolvent(grid, batch, dtype, [1e-3, 2, 1e12])
        check_steps(grid, batch, dtype, [1e-3, 2, 1e4], steps=2)


@pytest.mark.parametrize(
    "shape", [(3, 700), (1100, 5), (17, 600), (64, 64), (37, 150), (131, 67), (18, 35, 41)]
)
def test_volumes_at_every_stiffness(shape, dtype):
    for grid in oracle.rotations(shape):
        check_resolvent(grid, (), dtype)
        check_steps(grid, (), dtype, STIFFNESSES, steps=2)


@pytest.mark.parametrize("shape", [(150, 701), (401, 131), (67, 70, 71), (9, 31, 347)])
def test_volumes_of_several_patches(shape, dtype):
    for grid in oracle.rotations(shape):
        check_resolvent(grid, (), dtype, [1e-5, 1e-3, 0.1])
        check_steps(grid, (), dtype, [1e-3, 0.05], steps=2)


@given(
    axes=st.lists(st.tuples(st.integers(1, 24), st.sampled_from(oracle.BOUNDARIES)), min_size=1, max_size=3),
    batch=st.sampled_from([(), (2, 3), (17,)]),
    exponent=st.floats(-6, 12),
    steps=st.integers(0, 3),
    potential=st.sampled_from(POTENTIALS),
)
def test_any_problem(axes, batch, exponent, steps, potential, dtype):
    shape, bc = zip(*axes, strict=True)
    check_steps(oracle.grid(shape, bc), batch, dtype, [10**exponent], steps, potential)


@pytest.mark.parametrize("shape", [(50,), (3000,), (9, 10), (70, 72), (5, 6, 7)])
@pytest.mark.parametrize("largest", [0.01, 1, 1e4])
def test_each_member_has_its_own_parameters(shape, largest, dtype):
    grid = oracle.rotations(shape)[2]
    u, dt = oracle.field(grid, 5, 7, dtype=dtype), 0.2 * torch.rand(7)
    eps = largest * torch.rand(5, 7, dtype=torch.float64) ** 4
    expected = oracle.imex_step(u, grid, eps, dt, 2, POTENTIALS[0])
    assert_close(ops.imex_step(u, grid, eps, dt, 2), expected, 64 + min(largest, max(shape)))


@pytest.mark.parametrize("shape", [(200,), (40, 50), (9, 10, 11)])
def test_a_stiff_solution_that_walls_make_tiny_keeps_its_digits(shape, dtype):
    grid = oracle.grid(shape, "dirichlet")
    u = oracle.field(grid, dtype=dtype) + 1
    assert_close(ops.resolvent(u, grid, 1e12), oracle.resolvent(u, grid, 1e12), 64)


@pytest.mark.parametrize("shape", [(40, 256), (1, 3000), (1, 80, 90), (16, 12, 12), (1, 20, 20, 20)])
@pytest.mark.parametrize("r", [0.01, 3])
def test_float32_does_not_drift_over_many_small_steps(shape, r):
    grid, dt = ac.Grid(shape[1:], spacing=1), 1e-3
    u = ac.initial.smooth(grid, shape[0], seed=0, length=3, mean=0.4, dtype=torch.float32)
    exact = ops.imex_step(u.double(), grid, (r / dt) ** 0.5, dt, 1000)
    assert (ops.imex_step(u, grid, (r / dt) ** 0.5, dt, 1000) - exact).abs().max() < 1e-5


@pytest.mark.parametrize("shape", [(40, 100), (1, 3001), (1, 80, 90), (16, 12, 12)])
def test_a_pure_phase_stays_as_it_is(shape, backend, dtype):
    u = torch.ones(shape, dtype=dtype)
    units = 16 if backend == "torch" else 2  # torch.fft leaves round-off in the modes of a constant
    for eps in (0.3, 10.0):
        assert_close(ops.imex_step(u, ac.Grid(shape[1:], spacing=1, bc="neumann"), eps, 0.01, 50), u, units)


@pytest.mark.parametrize("shape", [(77,), (9, 14), (4, 5, 6)])
def test_the_resolvent_inverts_the_laplacian(shape):
    for grid in oracle.mixes(shape):
        u = oracle.field(grid, 2)
        v = ops.resolvent(u, grid, 0.7)
        assert_close(v - 0.7 * ops.laplacian(v, grid), u, 128)
