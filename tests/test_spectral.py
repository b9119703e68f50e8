"""The transform, spectral grids, and the potentials that no kernel knows."""

import math

import numpy as np
import oracle
import pytest
import scipy.fft
import scipy.special
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from oracle import assert_close

import acfast as ac
from acfast import ops


def modes(u, grid):
    u = oracle.array(u)
    for axis, bc in enumerate(grid.bc, -grid.ndim):
        if bc == "periodic":
            z = scipy.fft.fft(u, axis=axis, norm="ortho")
            u = z.real + z.imag
        elif bc == "neumann":
            u = scipy.fft.dct(u, axis=axis, norm="ortho")
        else:
            u = np.flip(scipy.fft.dst(u, axis=axis, norm="ortho"), axis)
    return u


def assert_transforms(grid, batch, dtype):
    u = oracle.field(grid, batch, dtype=dtype)
    assert_close(result := ops.transform(u, grid), modes(u, grid), context=grid)
    assert_close(ops.transform(result, grid, inverse=True), u, 32, context=grid)


@pytest.mark.parametrize(
    "shapes",
    [
        [(n,) for n in (*range(1, 20), 64, 131, 262)],
        [(1, 5), (9, 10), (35, 33), (4, 5, 6), (3, 18, 17), (5, 1, 2)],
    ],
    ids=["lines", "volumes"],
)
def test_the_transform_matches_scipy(shapes, backend, dtype):
    for shape in shapes:
        for grid, batch in zip(oracle.rotations(shape), (1, 3, 19 if len(shape) == 1 else 2), strict=True):
            assert_transforms(grid, batch, dtype)


@pytest.mark.parametrize("bc", ["periodic", "neumann", "dirichlet"])
def test_a_line_that_has_the_lanes_to_itself(bc, kernels, dtype):
    for n in (*range(1, 330), 16 * 127, 16 * 262, 2 * 1009, 61 * 67, 4099, 7681):
        assert_transforms(ac.Grid(n, bc=bc), 1 + n % 2 * (n > 2000), dtype)


LONG = [(65537,), (100_003,), (1, 65536), (3, 21845), (100_000,), (40000, 3), (20011, 2), (9, 4099)]
FLAT = [(5, 5, 8000), (5, 4001, 3), (1000, 5, 5), (33, 2, 70), (33, 70, 2), (2, 3, 1031), (1031, 1, 3)]


@pytest.mark.parametrize("shape", LONG + FLAT)
def test_long_and_narrow_grids(shape, kernels, dtype):
    for grid in oracle.rotations(shape):
        assert_transforms(grid, 1, dtype)


@given(st.lists(st.sampled_from([1, 2, 3, 5, 9, 17, 64, 67, 300]), min_size=2, max_size=3), st.integers(0, 2))
def test_axes_of_very_different_lengths(shape, turn):
    assume(math.prod(shape) < 200_000)
    for dtype in (torch.float32, torch.float64):
        assert_transforms(oracle.rotations(tuple(shape))[turn], 2, dtype)


@pytest.mark.parametrize("n", [4096, 4099])
def test_a_lone_line_keeps_its_mean_apart(n, kernels):
    result = ops.transform(torch.full((n,), 30.0), ac.Grid(n, bc="neumann"))
    assert result[0].item() == pytest.approx(30 * math.sqrt(n), rel=3e-7)
    assert not result[1:].any()


def test_a_member_is_not_drowned_by_its_neighbours(kernels, dtype):
    grid, sizes = ac.Grid(24), torch.tensor([1, 1e-20, 0, math.nan, 1e12] * 7, dtype=dtype)
    u = sizes[:, None] * oracle.field(grid, 35, dtype=dtype)
    for result, member in zip(ops.transform(u, grid), u, strict=True):
        if member.isfinite().all():
            assert_close(result, modes(member, grid))


def test_a_run_on_a_long_line():
    grid = ac.Grid(40000, bc="neumann", spectral=True)
    u = torch.cos(math.pi * grid.points(0))
    assert_close(ops.transform(u, grid), modes(u, grid))
    run = ac.simulate(ac.AllenCahn(0.1), grid, 1e-8 * u, 0.2)
    torch.testing.assert_close(
        1e8 * run.u[-1], u * math.exp(0.2 * (1 - 0.01 * math.pi**2)), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("shape", [(257,), (300,), (3, 1031), (1031, 3), (40, 3, 5), (3, 260, 2)])
def test_steps_and_their_adjoint_on_lone_lines(shape, kernels):
    for grid in oracle.rotations(shape):
        u0, results = 0.5 * oracle.field(grid, 2), []
        for name in (kernels, "torch"):
            with ac.backend.use(name):
                start = u0.clone().requires_grad_()
                end = ac.simulate(ac.AllenCahn(1.0), grid, start, 0.02, dt=0.01, scheme="etdrk4").u[:, -1]
                results.append([end, *torch.autograd.grad(end.square().sum(), start)])
        torch.testing.assert_close(*results, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", [(12,), (7, 8), (4, 5, 6)])
def test_the_eigenvalues_are_those_of_the_laplacian(shape):
    for grid in oracle.rotations(shape):
        u, linear = oracle.field(grid), grid.with_walls("dirichlet")
        assert_close(
            -ops.eigenvalues(grid) * ops.transform(u, grid), modes(oracle.laplacian(u, linear), grid)
        )


def wave(bc, x):
    """A function that the series of `bc` holds exactly on (0, 2), and its wavenumber."""
    if bc == "periodic":
        return torch.sin(2 * math.pi * x + 0.3), 2 * math.pi
    return (torch.cos if bc == "neumann" else torch.sin)(1.5 * math.pi * x), 1.5 * math.pi


@pytest.mark.parametrize("shape", [(8,), (9,), (6, 7), (5, 6, 8)])
@pytest.mark.parametrize("turn", range(3))
def test_spectral_operators_are_exact_for_waves(shape, turn):
    grid = ac.Grid(shape, (0, 2), oracle.rotations(shape)[turn].bc, spectral=True)
    coords = [x.requires_grad_() for x in grid.coords()]
    factors, wavenumbers = zip(*map(wave, grid.bc, coords), strict=True)
    waves, k2 = math.prod(factors), sum(k**2 for k in wavenumbers)
    lift = sum(
        bc.low + (bc.high - bc.low) * x / 2
        for bc, x in zip(grid.bc, coords, strict=True)
        if bc == oracle.WALLS
    )
    slopes = torch.stack(torch.autograd.grad((waves + lift).sum(), coords))
    u, waves = (waves + lift).detach(), waves.detach()

    assert_close(ops.gradient(u, grid), slopes, 64)
    assert_close(ops.laplacian(u, grid), -k2 * waves, 128)
    assert_close(ops.resolvent(u, grid, 0.3), u - waves + waves / (1 + 0.3 * k2), 64)
    assert_close(ops.chemical_potential(u.numpy(), grid, 0.5), u**3 - u + 0.25 * k2 * waves, 128)
    of_lift = 2**grid.ndim * 0.45**2 * (oracle.WALLS in grid.bc)
    assert_close(ops.energy(u, grid, 0.5, ac.Polynomial([0])), 0.125 * (k2 + of_lift), 64)


POTENTIALS = [ac.DoubleWell(), ac.FloryHuggins(0.8, 1.6), ac.Potential(lambda u: torch.cos(3 * u))]


@pytest.mark.parametrize("potential", POTENTIALS, ids=lambda p: type(p).__name__)
@pytest.mark.parametrize("spectral", [False, True])
def test_energy_force_and_step_agree_and_have_gradients(potential, spectral):
    grid = ac.Grid((3, 4), bc=[oracle.WALLS, ac.Dirichlet(0.1, 0.2)], spacing=1, spectral=spectral)
    u, eps = (
        (0.7 * oracle.field(grid, 2)).requires_grad_(),
        torch.tensor([0.5, 0.8]).double().requires_grad_(),
    )
    force = ops.chemical_potential(u, grid, eps, potential)
    assert_close(torch.autograd.grad(ops.energy(u, grid, eps, potential).sum(), u)[0], force, 64)
    after = ops.imex_step(u, grid, eps, 0.1, 1, potential)
    implicit = eps[:, None, None] ** 2 * ops.laplacian(after, grid)
    assert_close(after, u + 0.1 * (implicit - potential.derivative(u)), 64)

    def steps(u, eps):
        return ops.imex_step(u, grid, eps, 0.1, 5, potential)

    assert torch.autograd.gradcheck(steps, (u, eps), fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(steps, (u, eps), fast_mode=True)


def test_flory_huggins_follows_its_formula():
    u = torch.linspace(-0.99, 0.99, 21, dtype=torch.float64)
    written_out = ac.Potential(
        lambda u: 0.15 * ((1 + u) * (1 + u).log() + (1 - u) * (1 - u).log()) - u * u / 2
    )
    for order in range(5):
        assert_close(ac.FloryHuggins(0.3, 1).derivative(u, order), written_out.derivative(u, order), 256)
    assert ac.FloryHuggins(0.01, 1).minima() == pytest.approx([-1, 1])
    assert ac.FloryHuggins(0.3, 1)(1.0) == pytest.approx(0.3 * math.log(2) - 0.5)
    for potential in (ac.FloryHuggins(0.3, 1), written_out):
        well = potential.minima()[-1]
        assert (well, potential.concavity()) == pytest.approx((math.tanh(well / 0.3), 0.7))


def test_flory_huggins_in_the_kernels(backend, dtype):
    """Each member is one point, and so shows F and its derivatives alone."""
    tiny, potential, point = torch.finfo(dtype).eps, ac.FloryHuggins(0.7, 0.0), ac.Grid(1)
    sizes = torch.logspace(math.log10(tiny), -0.01, 300, dtype=dtype)
    u = torch.cat([sizes, -sizes, 1 - sizes, sizes - 1])[:, None].requires_grad_()
    x = u.detach().double().numpy()
    slope = ops.chemical_potential(u, point, 0.0, potential)
    np.testing.assert_allclose(slope.detach(), 0.7 * np.arctanh(x), rtol=4 * tiny)
    np.testing.assert_allclose(torch.autograd.grad(slope.sum(), u)[0], 0.7 / (1 - x) / (1 + x), rtol=4 * tiny)
    mixing = 0.35 * (scipy.special.xlog1py(1 + x, x) + scipy.special.xlog1py(1 - x, -x))
    assert (
        abs(ops.energy(u.detach(), point, 0.0, potential).numpy() - mixing[:, 0]) <= 4 * tiny * abs(x[:, 0])
    ).all()

    edges = torch.tensor([[1], [-1], [1.001], [-3], [math.nan], [math.inf]], dtype=dtype)
    energies, slopes = (
        op(edges, point, 0.0, potential).flatten() for op in (ops.energy, ops.chemical_potential)
    )
    assert energies[:2].tolist() == pytest.approx([0.7 * math.log(2)] * 2)
    assert slopes[:2].tolist() == [math.inf, -math.inf]
    assert torch.cat([energies[2:], slopes[2:]]).isnan().all()


def test_a_learned_potential_gets_its_gradient():
    grid, u = ac.Grid(8, spacing=1), oracle.field(ac.Grid(8))

    def run(depth):
        potential = ac.Potential(lambda u: depth * (u * u - 1) ** 2)
        solution = ac.simulate(ac.AllenCahn(2.0, potential=potential), grid, u, 0.3, dt=0.1)
        return ops.imex_step(u, grid, 1.0, 0.1, 4, potential), solution.u

    assert torch.autograd.gradcheck(run, torch.tensor(0.3).double().requires_grad_(), fast_mode=True)


def test_spectral_operators_under_torch_func_and_compile():
    grid = ac.Grid((4, 5), bc=["periodic", oracle.WALLS], spacing=1, spectral=True)
    u = oracle.field(grid, 3)

    def loss(u):
        return ops.energy(ops.resolvent(u, grid, 0.5), grid, 0.7).sum() + ops.gradient(u, grid).square().sum()

    expected = torch.autograd.functional.jacobian(loss, u)
    assert_close(torch.func.vmap(torch.func.grad(loss))(u), expected)
    assert_close(torch.compile(torch.func.grad(loss), fullgraph=True, backend="aot_eager")(u), expected)


def test_what_a_spectral_grid_cannot_do_is_refused():
    grid, u = ac.Grid(8, spectral=True), np.ones(8)
    with pytest.raises(ValueError, match="spectral grid has exact derivatives"):
        ops.gradient(u, grid, side="forward")
    with pytest.raises(ValueError, match="a spectral grid takes"):
        ops.resolvent(u, grid, 1, "thomas")
    assert ops.laplacian(u, grid, out=u) is u
    assert abs(u).max() < 1e-12
