"""No layout, argument or thread may make a kernel crash or touch memory that is not its own.

`scripts/sanitize` runs these too, and then also sees the faults that happen to do no harm.
"""

import concurrent.futures
import contextlib
import math

import backends
import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_close

import acfast as ac
from acfast import ops

WELL = ac.DoubleWell()
EXTREMES = [math.nan, math.inf, -math.inf, -1.0, 0.0, 5e-324, 1e-160, 0.5, 2.0**31, 2.0**63, 1e160, 1.7e308]
REGISTERED = sorted(
    name.removeprefix("acfast::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("acfast::")
)


@st.composite
def problems(draw):
    """A grid, a batch shape, and two layouts: the order of the axes in memory, and the gap and step of each."""
    ndim = draw(st.integers(1, 3))
    shape = draw(st.tuples(*[st.integers(1, (300, 40, 12)[ndim - 1])] * ndim))
    grid = oracle.grid(shape, [draw(st.sampled_from(oracle.BOUNDARIES)) for _ in shape])
    batch = draw(st.sampled_from([(), (1,), (2, 3), (17,)]))
    axes = range(len(batch) + ndim)
    # Members that are packed, but apart, reach a kernel without a copy.
    packed = st.integers(1, 3).map(lambda step: (axes, [(1, step)] * len(batch) + [(0, 1)] * ndim))
    scattered = st.tuples(
        st.permutations(axes), st.tuples(*[st.tuples(st.integers(0, 2), st.integers(1, 2))] * len(axes))
    )
    return grid, batch, draw(packed | scattered), draw(packed | scattered)


def among_nans(shape, layout, dtype):
    """A view of that shape and layout, and the NaNs of which it is a part."""
    order, cuts = layout
    sizes = [gap + n * step + gap for n, (gap, step) in zip(shape, cuts, strict=True)]
    memory = torch.full((math.prod(sizes) + 65,), math.nan, dtype=dtype)
    whole = memory[33:-32].view([sizes[a] for a in order]).movedim(tuple(range(len(order))), tuple(order))
    slices = [slice(gap, gap + n * step, step) for n, (gap, step) in zip(shape, cuts, strict=True)]
    return whole[tuple(slices)], memory


@settings(max_examples=25)
@given(problem=problems(), alpha=st.just(0.0) | st.integers(-18, 24).map(lambda k: 10 ** (k / 2)))
def test_any_layout_reads_and_writes_only_its_own_points(problem, alpha, kernels, dtype):
    grid, batch, source, target = problem
    packed, eps = oracle.field(grid, *batch, dtype=dtype), math.sqrt(alpha / 0.1)
    u = among_nans(packed.shape, source, dtype)[0].copy_(packed)
    units = 64 + 4 * min(math.sqrt(alpha), max(grid.shape))
    assert_close(ops.resolvent(u, grid, alpha), oracle.resolvent(packed, grid, alpha), units, 1)
    assert torch.equal(ops.energy(u, grid, eps), ops.energy(packed, grid, eps))
    assert torch.equal(ops.gradient(u, grid), ops.gradient(packed, grid))
    for operator in (
        lambda u, **k: ops.laplacian(u, grid, **k),
        lambda u, **k: ops.chemical_potential(u, grid, eps, **k),
        lambda u, **k: ops.resolvent(u, grid, alpha, "fft", **k),
        lambda u, **k: ops.imex_step(u, grid, eps, 0.1, 3, **k),
        lambda u, **k: ops.transform(u, grid, **k),
        lambda u, **k: ops.transform(u, grid, inverse=True, **k),
        lambda u, **k: ops.tridiagonal_solve(u, packed + 4, u, u, True, **k),
    ):
        out, memory = among_nans(packed.shape, target, dtype)
        assert torch.equal(operator(u, out=out), operator(packed))
        assert memory.isnan().sum() == memory.numel() - out.numel()
    assert torch.equal(u, packed)


@settings(max_examples=25)
@given(problem=problems(), exponent=st.integers(-6, 12), steps=st.integers(1, 4))
def test_the_backward_pass_at_any_layout_and_stiffness(problem, exponent, steps, kernels):
    grid, batch, source, target = problem
    u, cotangent = (
        among_nans((*batch, *grid.shape), layout, torch.float64)[0].uniform_(-1, 1)
        for layout in (source, target)
    )
    leaves = u.requires_grad_(), torch.full(batch, 0.1, dtype=torch.float64, requires_grad=True)

    def gradients():
        result = ops.imex_step(u, grid, 10 ** (exponent / 2), leaves[1], steps)
        return torch.autograd.grad(result, leaves, cotangent)

    with backends.use("torch"):
        expected = gradients()
    for result, same in zip(gradients(), expected, strict=True):
        torch.testing.assert_close(result, same, rtol=1e-8, atol=1e-8)


@settings(max_examples=25)
@given(problem=problems(), exponent=st.integers(-6, 12), scheme=st.sampled_from(["etdrk4", "ars443", "rkc2"]))
def test_a_scheme_at_any_layout_and_stiffness(problem, exponent, scheme, kernels):
    grid, batch, layout, _ = problem
    u0 = among_nans((*batch, *grid.shape), layout, torch.float64)[0].uniform_(-1, 1)
    # The stages of an explicit step grow in number with the stiffness.
    equation = ac.AllenCahn(math.sqrt(10 ** (min(exponent, 1) if scheme == "rkc2" else exponent) / 0.1))
    with backends.use("torch"):
        expected = ac.simulate(equation, grid, u0, 0.2, scheme=scheme, dt=0.1).u
    torch.testing.assert_close(ac.simulate(equation, grid, u0, 0.2, scheme=scheme, dt=0.1).u, expected)


def good_arguments(operator, grid, dtype):
    u, number = oracle.field(grid, 3, dtype=dtype), torch.tensor([0.1, 0.2, 0.3])
    special = {
        "grid": list(grid.code),
        "potential": list(WELL.code),
        "diagonal": u + 4,
        "bias": 1,
        "steps": 2,
    }
    special |= dict.fromkeys(["alpha", "dt", "kappa", "weight"], number)
    if operator is torch.ops.acfast.divergence.default:
        special["v"] = oracle.field(grid, 3, grid.ndim, dtype=dtype)
    return [special.get(a.name, True if str(a.type) == "bool" else u) for a in operator._schema.arguments]


def hostile(good):
    """Values that the dispatcher lets through in the place of `good`."""
    if isinstance(good, bool):
        return [not good]
    if isinstance(good, int):
        return [-(2**63), -(2**31), -2, 0, 7, 2**63 - 1]
    if isinstance(good, list):
        changed = [[*good[:i], x, *good[i + 1 :]] for i in range(len(good))[-5:] for x in EXTREMES]
        return [[], good[:1], good * 4, good * 1000, [0.0] * 19, [1.0] * 19, *changed]
    unaligned = torch.frombuffer(bytearray(good.nbytes + 1), dtype=good.dtype, offset=1).view(good.shape)
    return [
        *(good.to(kind) for kind in (torch.float16, torch.float64, torch.int32, torch.complex64, "meta")),
        *(good[:0], good[:1], good[..., :0], good[None], good.flatten(), good.sum(), good.to_sparse()),
        *(good[:1].expand_as(good), good[(None,) * 70], good.sum().expand(2**24, 2**24), unaligned),
        *(torch.full_like(good, x, dtype=torch.float64).to(good.dtype) for x in EXTREMES),
        *(torch.tensor(x, dtype=torch.float64) for x in EXTREMES if good.ndim == 1),
    ]


@pytest.mark.parametrize("name", REGISTERED)
def test_no_argument_crashes_a_registered_operator(name, kernels):
    operator = getattr(torch.ops.acfast, name).default
    for shape, dtype in [((37,), torch.float32), ((5, 18), torch.float64), ((3, 4, 5), torch.float32)]:
        good = good_arguments(operator, oracle.rotations(shape)[3 - len(shape)], dtype)
        expected = operator(*good)
        for i, argument in enumerate(good):
            for bad in hostile(argument):
                with contextlib.suppress(ValueError, TypeError, RuntimeError, OverflowError):
                    operator(*good[:i], bad, *good[i + 1 :])
        torch.testing.assert_close(operator(*good), expected, rtol=0, atol=0)


@pytest.mark.parametrize("method", ["auto", "fft"])
def test_a_tensor_whose_storage_was_freed_is_refused(method):
    (u := torch.ones(3, 8)).untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage has been freed"):
        ops.resolvent(u, ac.Grid(8), 1.0, method)


def test_an_adjoint_that_cannot_hold_its_states_is_refused():
    operator = torch.ops.acfast.imex_adjoint.default
    *arguments, _, by_parameters = good_arguments(operator, oracle.grid((40, 50)), torch.float32)
    with pytest.raises(ValueError, match="take fewer steps"):
        operator(*arguments, 2**33, by_parameters)


@pytest.mark.parametrize("name", REGISTERED)
def test_a_registered_operator_takes_an_empty_batch(name, kernels):
    operator = getattr(torch.ops.acfast, name).default
    good = good_arguments(operator, oracle.grid((4, 5)), torch.float32)
    results = operator(*(a[:0] if isinstance(a, torch.Tensor) else a for a in good))
    assert all(len(result) == 0 for result in (results if isinstance(results, tuple) else [results]))


def test_runs_on_several_python_threads_get_their_own_answers():
    def job(k):
        grid = oracle.rotations([(2000,), (40, 45), (11, 12, 13)][k % 3])[k // 3 % 3]
        options = [{}, {"scheme": "etdrk4"}, {"scheme": "rkc2"}, {"scheme": "imex-euler", "dt": 0.1}][k % 4]
        u0 = ac.initial.noise(grid, batch=2, seed=k)
        return ac.simulate(ac.AllenCahn(1.3), grid, u0, 1, save_every=0.5, **options).u

    jobs = [*range(12)] * 2
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        together = list(pool.map(job, jobs))
    assert all(map(torch.equal, together, map(job, jobs)))
