"""Kinds of array, layouts, dtypes and `out=`, the same for every operator."""

import numpy as np
import oracle
import pytest
import torch
from oracle import assert_close

import acfast as ac
from acfast import ops

pytestmark = pytest.mark.usefixtures("backend")

GRID = oracle.rotations((6, 10))[1]
OPERATORS = {
    "laplacian": lambda u, **k: ops.laplacian(u, GRID, **k),
    "gradient": lambda u, **k: ops.gradient(u, GRID, **k),
    "chemical_potential": lambda u, **k: ops.chemical_potential(u, GRID, 0.5, **k),
    "energy": lambda u, **k: ops.energy(u, GRID, 0.5, **k),
    "resolvent": lambda u, **k: ops.resolvent(u, GRID, 0.5, **k),
    "imex_step": lambda u, **k: ops.imex_step(u, GRID, 0.5, 0.1, 3, **k),
    "tridiagonal_solve": lambda u, **k: ops.tridiagonal_solve(u * 0 + 1, u * 0 + 4, u * 0 - 1, u, **k),
}
every_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


def unaligned(u):
    result = np.zeros(u.nbytes + 1, np.uint8)[1:].view(u.dtype).reshape(u.shape)
    result[...] = u
    return result


@every_operator
def test_numpy_arrays_of_any_layout(operator, dtype):
    u = oracle.field(GRID, 3, dtype=dtype).numpy()
    expected = operator(torch.from_numpy(u))
    read_only = np.broadcast_to(u, u.shape)
    for same in (
        u,
        np.asfortranarray(u),
        u[::-1].copy()[::-1],
        u.astype(u.dtype.newbyteorder()),
        read_only,
        unaligned(u),
    ):
        result = operator(same)
        assert type(result) is np.ndarray
        assert result.dtype == u.dtype
        assert np.array_equal(result, expected)


@every_operator
def test_tensors_of_any_layout(operator, dtype):
    whole = oracle.field(GRID, 4, 6, dtype=dtype)
    negated = torch.complex(whole, whole).conj().imag
    views = (
        whole[:, 2],
        whole[::2, 1::2],
        whole.transpose(0, 1),
        whole.mT.contiguous().mT,
        whole[:1].expand(3, -1, -1, -1),
    )
    for u in (*views, whole[0, 0].expand(3, -1, -1), negated, torch.nn.Parameter(whole, requires_grad=False)):
        before = u.clone()
        assert torch.equal(operator(u), operator(u.resolve_neg().contiguous()))
        assert torch.equal(u, before)


@every_operator
def test_half_precisions_compute_in_float32(operator):
    for half in (torch.float16, torch.bfloat16):
        u = oracle.field(GRID, dtype=half)
        assert torch.equal(operator(u), operator(u.float()).to(half))
    assert operator(np.ones(GRID.shape, np.float16)).dtype == np.float16


@every_operator
def test_integers_become_floats(operator):
    u = torch.randint(-1, 2, GRID.shape)
    assert torch.equal(operator(u), operator(u.float()))
    assert np.array_equal(operator(u.numpy()), operator(u.double()))
    assert np.array_equal(operator(u.numpy() > 0), operator((u > 0).double()))


@every_operator
def test_an_empty_batch(operator):
    u = torch.zeros(2, 0, *GRID.shape, requires_grad=True)
    assert operator(u).shape == (2, 0, *operator(torch.zeros(GRID.shape)).shape)
    assert torch.autograd.grad(operator(u).sum(), u)[0].shape == u.shape
    assert operator(u.detach().numpy()).shape[:2] == (2, 0)


@every_operator
def test_inference_mode_and_another_device(operator):
    u = oracle.field(GRID, 2)
    with torch.inference_mode():
        result = operator(u.clone(), out=torch.empty_like(operator(u)))
    assert torch.equal(result, operator(u))
    on_meta = operator(u.to("meta"))
    assert (on_meta.device.type, on_meta.shape) == ("meta", result.shape)


@every_operator
def test_out_is_filled_and_returned(operator, dtype):
    u = oracle.field(GRID, 3, dtype=dtype)
    expected = operator(u)
    spaced, interleaved = (
        expected.new_zeros(3, 2, *expected.shape[1:]),
        expected.new_zeros(*expected.shape, 2),
    )
    for out in (torch.empty_like(expected), spaced[:, 0], interleaved[..., 0]):
        assert operator(u, out=out) is out
        assert torch.equal(out, expected)
    assert not spaced[:, 1].any()
    assert not interleaved[..., 1].any()
    for out in (np.empty_like(expected.numpy()), np.asfortranarray(np.zeros_like(expected.numpy()))):
        assert operator(u.numpy(), out=out) is out
        assert np.array_equal(out, expected)


@pytest.mark.parametrize("shape", [(40, 50), (1, 3000), (20, 8, 8), (2, 200, 210), (1, 20, 20, 20)])
@pytest.mark.parametrize("eps", [0.1, 5.0])
def test_solves_work_in_place(shape, eps):
    grid = oracle.rotations(shape[1:])[2]
    u = oracle.field(grid, shape[0], dtype=torch.float32)
    for steps in range(4):
        v = u.clone()
        assert torch.equal(
            ops.imex_step(v, grid, eps, 0.1, steps, out=v), ops.imex_step(u, grid, eps, 0.1, steps)
        )
    v = u.clone()
    assert torch.equal(ops.resolvent(v, grid, eps**2 / 10, out=v), ops.resolvent(u, grid, eps**2 / 10))
    v = u.clone()
    bands = u, u + 4, -u
    assert torch.equal(ops.tridiagonal_solve(*bands, v, True, out=v), ops.tridiagonal_solve(*bands, u, True))


def test_an_out_that_overlaps_an_input_is_refused():
    whole = oracle.field(GRID, 4)
    before, u = whole.clone(), whole[:3]
    for call in (
        lambda: ops.laplacian(u, GRID, out=u),
        lambda: ops.laplacian(u.numpy(), GRID, out=u.numpy()),
        lambda: ops.chemical_potential(u, GRID, 0.1, out=whole[1:]),
        lambda: ops.gradient(whole[0], GRID, out=whole[:2]),
        lambda: ops.energy(u, GRID, 0.1, out=u[:, 0, 0]),
        lambda: ops.resolvent(u, GRID, 0.1, out=whole[1:]),
        lambda: ops.imex_step(whole[::2], GRID, 0.1, 0.1, out=whole[1:3]),
        lambda: ops.tridiagonal_solve(u, u + 4, -u, 2 * u, out=u),
    ):
        with pytest.raises(ValueError, match="out shares memory"):
            call()
    assert torch.equal(whole, before)


def test_interleaved_fields_do_not_count_as_overlapping():
    both = oracle.field(GRID, 3, 2)
    assert_close(ops.laplacian(both[:, 0], GRID, out=both[:, 1]), oracle.laplacian(both[:, 0], GRID))


def test_autograd_notices_that_out_was_written():
    weight, out = torch.ones(GRID.shape, requires_grad=True), torch.ones(GRID.shape)
    product = (weight * out).sum()
    ops.laplacian(torch.rand(GRID.shape), GRID, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_parameters_of_any_kind():
    u = oracle.field(GRID, 2, 3)
    expected = ops.energy(u, GRID, 2.0)
    for eps in (
        2,
        np.float32(2),
        np.array(2),
        torch.tensor(2),
        [2, 2, 2],
        np.full((2, 1), 2),
        torch.full((3, 2), 2.0).T,
    ):
        assert torch.equal(ops.energy(u, GRID, eps), expected)
    assert np.array_equal(ops.energy(u.numpy(), GRID, torch.full((2, 3), 2.0)), expected)


WITH_A_PARAMETER = {
    "energy": lambda u, p: ops.energy(u, GRID, p),
    "chemical_potential": lambda u, p: ops.chemical_potential(u, GRID, p),
    "resolvent": lambda u, p: ops.resolvent(u, GRID, p),
    "imex_step by eps": lambda u, p: ops.imex_step(u, GRID, p, 0.1),
    "imex_step by dt": lambda u, p: ops.imex_step(u, GRID, 1.0, p),
    "tridiagonal_solve": lambda u, p: ops.tridiagonal_solve(
        ones := u.new_ones(GRID.size), 3 + p[..., None] * ones, ones, u.flatten(-GRID.ndim)
    ),
}


@pytest.mark.parametrize("call", WITH_A_PARAMETER.values(), ids=WITH_A_PARAMETER)
def test_a_parameter_goes_to_the_batch_axes_that_it_fits(call):
    values = torch.tensor([0.1, 0.2, 0.3], dtype=torch.float64)

    def assert_belongs_to(axis, parameter, *batch):
        u = oracle.field(GRID, *batch)
        apart = [call(part, value) for part, value in zip(u.unbind(axis), values, strict=True)]
        assert_close(call(u, parameter), torch.stack(apart, axis))

    assert_belongs_to(0, values, 3, 4)
    assert_belongs_to(0, values, 3, 2, 4)
    assert_belongs_to(1, values, 4, 3)
    assert_belongs_to(1, values[None, :], 2, 3, 4)
    assert_belongs_to(0, values[:, None], 3, 3)
    assert_belongs_to(1, values[None, :], 3, 3)
    u = oracle.field(GRID, 3, 3)
    assert torch.equal(call(u, values[:1]), call(u, values[0]))
    with pytest.raises(ValueError, match=r"fits both .* \(3, 3\); write \w+\[:, None\] .* \w+\[None, :\]"):
        call(u, values)
    with pytest.raises(ValueError, match=r"\[:, :, None\] .*\[None, :, :\]"):
        call(oracle.field(GRID, 3, 3, 2), values[:, None])


@pytest.mark.parametrize("frames", [2, 5, 7])
def test_the_energy_of_a_run_with_an_eps_for_each_member(frames):
    grid, eps = ac.Grid(32), torch.linspace(0.05, 0.1, 5, dtype=torch.float64)
    run = ac.simulate(ac.AllenCahn(eps), grid, oracle.field(grid, 5), frames - 1, save_every=1)
    assert_close(ops.energy(run.u, grid, eps[:, None] if frames == 5 else eps), run.energy)
    assert_close(ops.energy(run.u[:, :1], grid, eps), run.energy[:, :1])


def test_a_list_is_taken_as_an_array():
    assert ops.laplacian([0, 1, 0], ac.Grid(3, spacing=1)).tolist() == [1, -2, 1]
