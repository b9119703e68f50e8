import numpy as np
import oracle
import pytest
import torch
from oracle import assert_close

from acfast import ops

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.parametrize("cyclic", [False, True])]


def solve_densely(lower, diagonal, upper, rhs, cyclic):
    return np.linalg.solve(oracle.dense(lower, diagonal, upper, cyclic), oracle.array(rhs)[..., None])[..., 0]


@pytest.mark.parametrize("batch", [1, 35])
def test_every_length(batch, cyclic, dtype):
    for n in [*range(1, 20), 31, 32, 33, 63, 64, 100]:
        lower, diagonal, upper, rhs = 2 * torch.rand(4, batch, n, dtype=dtype) - 1
        system = lower, diagonal + 4, upper, rhs, cyclic
        assert_close(ops.tridiagonal_solve(*system), solve_densely(*system), context=f"at n = {n}")


@pytest.mark.parametrize("batch", [1, 35])
@pytest.mark.parametrize("n", [2, 3, 6, 41])
def test_matrices_that_need_pivoting_have_a_small_residual(n, batch, cyclic, dtype):
    lower, diagonal, upper, rhs = torch.randn(4, batch, n, dtype=dtype)
    diagonal[:, ::3] *= 1e-12
    diagonal[:, 0] = 0
    x = ops.tridiagonal_solve(lower, diagonal, upper, rhs, cyclic)
    residual = (oracle.dense(lower, diagonal, upper, cyclic) @ oracle.array(x)[..., None])[
        ..., 0
    ] - oracle.array(rhs)
    assert (np.abs(residual).max(-1) <= 64 * torch.finfo(dtype).eps * oracle.array(x.abs().amax(-1))).all()


@pytest.mark.parametrize("n", [127, 128, 256, 257, 511, 1025, 8192, 20001])
def test_long_systems_of_which_only_some_need_pivoting(n, cyclic, dtype):
    lower, diagonal, upper, x = 2 * torch.rand(4, 3, n, dtype=dtype) - 1
    diagonal += 4
    diagonal[1, n // 2], lower[1, n // 2 + 1], upper[1, n // 2] = 0, 4, 4
    lower[:, 0] *= cyclic
    upper[:, -1] *= cyclic
    rhs = lower * x.roll(1, -1) + diagonal * x + upper * x.roll(-1, -1)
    assert_close(ops.tridiagonal_solve(lower, diagonal, upper, rhs, cyclic), x, 32)


def test_a_permutation_with_nothing_on_its_diagonal(cyclic):
    lower, upper = ([0.0] * 4, [1.0] * 4) if cyclic else ([0, 1, 0, 1.0], [1, 0, 1, 0.0])
    x = ops.tridiagonal_solve(np.array(lower), np.zeros(4), np.array(upper), np.arange(4.0), cyclic)
    assert x.tolist() == ([3, 0, 1, 2] if cyclic else [1, 0, 3, 2])


@pytest.mark.parametrize("shape", [(20, 9), (1, 1024), (1, 1029)])
def test_the_corners_count_only_when_cyclic(shape, cyclic):
    lower, diagonal, upper, rhs = torch.rand(4, *shape)
    lower[:, 0] = upper[:, -1] = np.nan
    assert ops.tridiagonal_solve(lower, diagonal + 3, upper, rhs, cyclic).isnan().any() == cyclic


def test_bands_broadcast_over_the_batch(cyclic):
    lower, diagonal, upper = torch.rand(3, 9, dtype=torch.float64) + torch.tensor([[0], [3], [0]])
    rhs = torch.rand(2, 20, 9, dtype=torch.float64)
    system = lower, diagonal, upper, rhs, cyclic
    assert_close(ops.tridiagonal_solve(*system), solve_densely(*system))


@pytest.mark.parametrize(("batch", "n"), [(1, 6), (35, 6), (1, 1000)])
def test_a_singular_matrix_is_refused(batch, n, cyclic):
    bands = torch.rand(3, batch, n) + 1
    bands[1] += 4
    bands[:, -1, 2] = 0
    with pytest.raises(ValueError, match="singular"):
        ops.tridiagonal_solve(*bands, torch.ones(batch, n), cyclic)
