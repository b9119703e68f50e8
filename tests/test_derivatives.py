"""Derivative values under every transform, against finite differences or ordinary autograd."""

import oracle
import pytest
import torch
from oracle import assert_close
from torch import func
from torch.autograd import forward_ad

import acfast as ac
from acfast import backend as backends
from acfast import ops

SEXTIC = ac.Polynomial([0, 0.1, -0.5, 0.3, 0.1, 0, 0.2])
LINE, PLANE, BOX = (
    oracle.grid((5,), oracle.WALLS),
    oracle.rotations((3, 4))[1],
    oracle.rotations((2, 3, 2))[0],
)

# Each is a function of a batch of fields and of one parameter for each member.
OPERATORS = {
    "laplacian": lambda g: lambda u, p: ops.laplacian(u, g),
    "gradient": lambda g: lambda u, p: ops.gradient(u, g),
    "forward": lambda g: lambda u, p: ops.gradient(u, g, side="forward"),
    "backward": lambda g: lambda u, p: ops.gradient(u, g, side="backward"),
    "transform": lambda g: lambda u, p: ops.transform(u, g),
    "chemical_potential": lambda g: lambda u, p: ops.chemical_potential(u, g, p, SEXTIC),
    "energy": lambda g: lambda u, p: ops.energy(u, g, p),
    "resolvent": lambda g: lambda u, p: ops.resolvent(u, g, p),
    "fft": lambda g: lambda u, p: ops.resolvent(u, g, p, "fft"),
    "imex_step": lambda g: lambda u, p: ops.imex_step(u, g, p, 0.2 * p, 3),
    "imex_field": lambda g: lambda u, p: ops.imex_step(u, g, 0.8, 0.1, 2, SEXTIC),
    "no_steps": lambda g: lambda u, p: ops.imex_step(u, g, p, 0.1, 0),
    "tridiagonal": lambda g: lambda u, p: ops.tridiagonal_solve(u * u, u + 4, u.sin(), u.exp()),
    "cyclic": lambda g: lambda u, p: ops.tridiagonal_solve(u * u, u + 4, u.sin(), u.exp(), cyclic=True),
}
every_operator = pytest.mark.parametrize("name", OPERATORS)


def inputs(grid, requires_grad=False):
    u, p = oracle.field(grid, 2), torch.tensor([0.6, 1.1], dtype=torch.float64)
    return u.requires_grad_(requires_grad), p.requires_grad_(requires_grad)


def loss(name, grid):
    """A scalar that depends on both inputs to all orders."""
    operator = OPERATORS[name](grid)
    return lambda u, p: operator(u, p).sin().sum() * p.sum()


def assert_all_close(results, expected):
    torch.testing.assert_close(results, expected, rtol=1e-9, atol=1e-9)


@every_operator
@pytest.mark.parametrize("grid", [LINE, PLANE, BOX], ids=["1d", "2d", "3d"])
def test_first_and_second_derivatives(name, grid, backend):
    operator, x = OPERATORS[name](grid), inputs(grid, requires_grad=True)
    assert torch.autograd.gradcheck(operator, x, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(operator, x, fast_mode=True, check_fwd_over_rev=True)


@every_operator
def test_third_derivatives_and_batched_gradients(name):
    f = loss(name, LINE)
    x = inputs(LINE, requires_grad=True)
    assert torch.autograd.gradgradcheck(
        lambda *x: torch.autograd.grad(f(*x), x, create_graph=True), x, fast_mode=True
    )
    assert torch.autograd.gradcheck(OPERATORS[name](LINE), x, check_batched_grad=True)


@every_operator
def test_torch_func(name):
    f, x = loss(name, PLANE), inputs(PLANE)
    gradient, hessian = torch.autograd.functional.jacobian(f, x), torch.autograd.functional.hessian(f, x)
    for inner in (func.jacrev, func.jacfwd):
        assert_all_close(inner(f, (0, 1))(*x), gradient)
        for outer in (func.jacrev, func.jacfwd):
            assert_all_close(outer(inner(f, (0, 1)), (0, 1))(*x), hessian)


@every_operator
def test_forward_mode_with_one_tangent(name):
    f, (u, p) = loss(name, PLANE), inputs(PLANE)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(f(u, forward_ad.make_dual(p, torch.ones_like(p)))).tangent
    assert_all_close(tangent, func.grad(f, 1)(u, p).sum())


@every_operator
@pytest.mark.parametrize("dims", [(0, 0), (2, None), (None, 1)])
def test_vmap(name, dims):
    operator = OPERATORS[name](PLANE)
    us, ps = oracle.field(PLANE, 3, 2), 0.5 + torch.rand(3, 2, dtype=torch.float64)
    mapped = [x[0] if dim is None else x.movedim(0, dim) for x, dim in zip((us, ps), dims, strict=True)]
    expected = torch.stack(
        [operator(us[0 if dims[0] is None else i], ps[0 if dims[1] is None else i]) for i in range(3)]
    )
    assert_all_close(func.vmap(operator, dims)(*mapped), expected)


def test_vmap_over_a_number_for_the_whole_batch():
    u, eps = oracle.field(PLANE, 3), torch.tensor([0.5, 1.0, 2.0], dtype=torch.float64)
    expected = torch.stack([ops.energy(u, PLANE, float(e)) for e in eps])
    assert_all_close(func.vmap(lambda e: ops.energy(u, PLANE, e))(eps), expected)


@pytest.mark.parametrize(("compiler", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compile_takes_every_operator_into_one_graph(compiler, dynamic):
    operators = [make(PLANE) for make in OPERATORS.values()]

    def f(u, p, eps):
        return sum(operator(u, p).sin().sum() for operator in operators) + ops.energy(u, PLANE, eps).sum()

    compiled, x = torch.compile(f, fullgraph=True, backend=compiler, dynamic=dynamic), inputs(PLANE, True)
    for eps in (0.3, 0.4):
        assert_all_close(compiled(*x, eps), f(*x, eps))
        assert_all_close(torch.autograd.grad(compiled(*x, eps), x), torch.autograd.grad(f(*x, eps), x))


@every_operator
def test_transforms_inside_compile(name):
    f, x = loss(name, LINE), inputs(LINE)

    def both_modes(u, p):
        return func.grad(f, (0, 1))(u, p), func.jvp(f, (u, p), (u * u, p * p))

    torch.compiler.reset()
    assert_all_close(torch.compile(both_modes, fullgraph=True, backend="aot_eager")(*x), both_modes(*x))


def registered_calls():
    u, p = inputs(PLANE, requires_grad=True)
    v, q = (t.detach().flip(0).requires_grad_() for t in (u, p / 5))
    grid, potential = list(PLANE.code), list(ac.DoubleWell().code)
    return {
        "laplacian": (u, grid),
        "gradient": (u, grid, 1),
        "divergence": (u, grid),
        "transform": (u, grid, True),
        "energy": (u, p, grid, potential),
        "energy_gradient": (u, q, p, grid, potential),
        "energy_hessian": (u, v, q, p, grid, potential),
        "resolvent": (u, p, grid, False),
        "imex": (u, p, q, grid, potential, 3),
        "imex_adjoint": (u, v, p, q, grid, potential, 2, True),
        "tridiagonal": (u, (v + 4).detach().requires_grad_(), v, u.detach() + 1, True),
    }


@pytest.mark.parametrize("name", registered_calls())
def test_opcheck(name):
    results = torch.library.opcheck(getattr(torch.ops.acfast, name).default, registered_calls()[name])
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", registered_calls())
def test_registered_operators_refuse_what_they_cannot_take(name):
    operator, good = getattr(torch.ops.acfast, name), registered_calls()[name]
    for i, argument in enumerate(good):
        if isinstance(argument, torch.Tensor):
            spoiled = (
                [argument[..., 1:], argument.int()]
                if argument.ndim > 1
                else [argument.repeat(2), argument.long()]
            )
        else:
            spoiled = [argument[:-1], [-1.0] * len(argument)] if isinstance(argument, list) else []
        for bad in spoiled:
            with pytest.raises(ValueError, match=r"acfast::|must be"):
                operator(*good[:i], bad, *good[i + 1 :])


@pytest.mark.parametrize("name", ["laplacian", "gradient", "forward", "backward", "resolvent"])
def test_adjoints_of_the_linear_operators(name, backend, dtype):
    shapes = [(n,) for n in range(1, 36)] + [(1, 1), (3, 21), (1, 2, 18), (3, 4, 9)]
    for grid in (grid for shape in shapes for grid in oracle.mixes(shape)):
        operator, u = OPERATORS[name](grid), oracle.field(grid, dtype=dtype).requires_grad_()
        linear = operator(u, 0.7) - operator(torch.zeros_like(u), 0.7)
        v = torch.rand_like(linear)
        (transposed,) = torch.autograd.grad(linear, u, v)
        assert_close((linear * v).sum(), (u * transposed).sum(), scale=4 * grid.size, context=f"on {grid}")


@pytest.mark.parametrize("shape", [(1, 9), (40, 100), (1, 2500), (20, 9, 10), (2, 70, 130), (1, 20, 21, 22)])
@pytest.mark.parametrize("eps", [0.2, 4.0, 100.0])
@pytest.mark.parametrize("by_parameters", [False, True])
def test_the_fused_adjoint_matches_autograd_through_single_solves(shape, eps, by_parameters, backend, dtype):
    grid = oracle.rotations(shape[1:])[2]
    u, g = oracle.field(grid, 2, shape[0], dtype=dtype)
    p, steps = (eps * (1 + torch.rand(shape[0]))).double(), 5

    def gradients(step, u):
        leaves = [u.clone().requires_grad_(), p.clone().requires_grad_(by_parameters)]
        leaves.append(torch.tensor(0.1, dtype=torch.float64, requires_grad=by_parameters))
        return torch.autograd.grad(step(*leaves), leaves if by_parameters else leaves[:1], g.to(u.dtype))

    def unfused(u, eps, dt):
        for _ in range(steps):
            u = ops.resolvent(u - dt * (u**3 - u), grid, dt * eps**2)
        return u

    with backends.use(backends.available()[0]):
        expected = gradients(unfused, u.double())
    results = gradients(lambda u, eps, dt: ops.imex_step(u, grid, eps, dt, steps), u)
    assert_close(results[0], expected[0], 128, scale=1)
    for result, value in zip(results[1:], expected[1:], strict=True):
        assert_close(
            result.to(dtype), value, 128, scale=max(1, eps) * u.numel() ** 0.5 + float(value.abs().max())
        )


@pytest.mark.parametrize("shape", [(64, 2048), (2, 256, 256)])
def test_checkpoints_change_no_value_and_hold_few_states(shape):
    grid, steps, saved = ac.Grid(shape[1:], spacing=1), 401, []
    u = oracle.field(grid, shape[0], dtype=torch.float32).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        result = ops.imex_step(u, grid, 1.0, 0.001, steps)
    assert sum(saved) <= 22 * u.numel()
    assert_close(result, ops.imex_step(u.detach(), grid, 1.0, 0.001, steps))
    g = torch.rand_like(u)
    numbers = (torch.tensor(0.001, dtype=torch.float64) for _ in range(2))
    whole, _ = torch.ops.acfast.imex_adjoint(u, g, *numbers, grid.code, ac.DoubleWell().code, steps, False)
    assert_close(torch.autograd.grad(result, u, g)[0], whole, 64)


def test_a_strided_input_and_an_expanded_gradient(backend):
    u = torch.rand(5, 7, dtype=torch.float64, requires_grad=True)
    ops.resolvent(u.T, ac.Grid((7, 5)), 0.3).sum().backward()
    assert_close(u.grad, torch.ones(5, 7))


def test_the_energy_gradient_is_the_chemical_potential_times_the_cell_volume(backend):
    for grid in oracle.mixes((3, 4, 5)):
        u = oracle.field(grid).requires_grad_()
        (gradient,) = torch.autograd.grad(ops.energy(u, grid, 0.7), u)
        assert_close(gradient, grid.cell_volume * oracle.chemical_potential(u, grid, 0.7, ac.DoubleWell()))


def test_a_linear_operator_leaves_its_input_and_result_free_to_change():
    leaf = torch.rand(8, requires_grad=True)
    u = leaf.clone()
    v = ops.resolvent(u, ac.Grid(8), 0.1)
    u += 1
    v *= 2
    assert_close(torch.autograd.grad(v.sum(), leaf)[0], torch.full((8,), 2.0))
