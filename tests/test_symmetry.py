"""The symmetries of a start, against averages over groups that are written out."""

import itertools
import math

import pytest
import torch

import acfast as ac
from acfast import ops
from acfast.solvers.symmetry import invariant_projection

EVEN = ac.potentials.DEFAULT
UNEVEN = ac.Potential(lambda u: (u**2 - 1) ** 2 / 4 + 1e-3 * u**3)
LINE, SQUARE = ac.Grid(64, (-1, 1)), ac.Grid((32, 32), (-1, 1), "neumann")


def find(u0, grid, potential=EVEN, source=0.0, conserved=False):
    side = max(high - low for low, high in grid.bounds)

    def rate(u):
        mu = ops.chemical_potential(u, grid, 0.05, potential)
        return source + (ops.laplacian(mu, grid) if conserved else -mu)

    def smooth(u, length):
        return ops.resolvent(u, grid, (length * side) ** 2)

    return invariant_projection(u0.double()[None], smooth, rate, torch.finfo(u0.dtype).eps)


def noise(grid, seed=1):
    return torch.rand(grid.shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) - 0.5


def average(u, maps):
    """The projection onto the fields that all `maps`, which are involutions, leave unchanged."""
    for _ in range(200):
        for image in maps:
            u = (u + image(u)) / 2
    return u


def assert_group(projection, grid, maps, centre=0.0, tolerance=1e-13):
    u = noise(grid, seed=7)
    assert (projection.linear(u[None])[0] - average(u, maps)).abs().max() < 1e-13
    assert (projection(centre + u[None])[0] - centre - average(u, maps)).abs().max() < tolerance


def mirror(u):
    return u.flip(0)


def odd(u):
    return -u.flip(0)


MAPS = [
    mirror,
    lambda u: -u.flip(1),
    lambda u: u.T,
    lambda u: u.roll(6, 0),
    lambda u: -u.roll((6, 6), (0, 1)),
]


@pytest.mark.parametrize("conserved", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_noise_that_was_given_a_group_has_that_group(dtype, conserved):
    grid = ac.Grid((12, 12))
    for seed, maps in enumerate([*itertools.combinations(MAPS, 1), *itertools.combinations(MAPS, 2)]):
        u0 = average(noise(grid, seed), maps).to(dtype)
        assert_group(find(u0, grid, conserved=conserved), grid, maps, tolerance=1e-7)


def test_neumann_walls_have_hidden_symmetries():
    grid = ac.Grid(64, (-1, 1), "neumann")
    u0 = torch.cos(math.pi * grid.points(0))
    assert_group(find(u0, grid), grid, [mirror, lambda u: -u.view(2, 32).flip(1).flatten()])


@pytest.mark.parametrize("conserved", [False, True])
@pytest.mark.parametrize("amplitude", [1, 1e-9])
def test_an_uneven_potential_keeps_only_the_unsigned_orbits(amplitude, conserved):
    u0 = amplitude * torch.cos(2 * math.pi * LINE.points(0))
    maps = [lambda u: u.flip(0).roll(1), lambda u: u.roll(32)]
    assert_group(find(u0, LINE, UNEVEN, conserved=conserved), LINE, maps)
    assert_group(find(u0, LINE, conserved=conserved), LINE, [*maps, lambda u: -u.flip(0).roll(17)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("profile", [torch.sign, lambda d: torch.tanh(d / 0.005)])
def test_plateaus_have_only_their_true_orbits(profile, dtype):
    x, y = SQUARE.coords()
    assert_group(find(profile(0.4 - x.hypot(y)).to(dtype), SQUARE), SQUARE, [mirror, lambda u: u.T])
    assert_group(find(profile(0.4 - x.hypot(y - 0.2)).to(dtype), SQUARE), SQUARE, [mirror])
    assert find(profile(0.4 - (x - 0.33).hypot(y - 0.2)).to(dtype), SQUARE) is None


def test_a_long_line_of_plateaus():
    grid = ac.Grid(8192, (-1, 1), "neumann")
    assert_group(find(grid.points(0).sign().float(), grid), grid, [odd])
    assert find((grid.points(0) - 0.001).sign().float(), grid) is None


def test_a_uniform_field_is_one_orbit_and_zero_is_held():
    u = noise(SQUARE)[None]
    assert (find(torch.full(SQUARE.shape, 0.3), SQUARE)(u) - u.mean()).abs().max() < 1e-15
    assert not find(torch.zeros(SQUARE.shape), SQUARE)(u).any()


def test_walls_and_sources_take_symmetries_away():
    grid = ac.Grid(33, (-1, 1), ac.Dirichlet(-1, 1))
    assert_group(find(torch.zeros(33), grid), grid, [odd])
    assert find(torch.zeros(33), ac.Grid(33, bc=ac.Dirichlet(0.5, 1))) is None
    x, y = SQUARE.coords()
    assert_group(find(torch.zeros(SQUARE.shape), SQUARE, source=x * x + y.exp()), SQUARE, [mirror])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fields_are_opposite_about_the_centre_of_the_potential(dtype):
    regular = ac.Potential(lambda c: c * c.log() + (1 - c) * (1 - c).log() + 3 * c * (1 - c))
    u0 = (0.5 + 0.7 * average(noise(SQUARE), [odd])).to(dtype)
    assert_group(find(u0, SQUARE, regular), SQUARE, [odd], 0.5, torch.finfo(dtype).eps * 4)


def test_a_faint_float32_start_keeps_its_mirror():
    u0 = (0.3 + 1e-5 * average(noise(SQUARE), [mirror])).float()
    assert_group(find(u0, SQUARE), SQUARE, [mirror])


def test_a_large_float32_start():
    grid = ac.Grid((256, 256), (-1, 1), "neumann")
    x, y = grid.coords()
    u0 = torch.tanh((0.5 - x.hypot(y)) / 0.05).float()
    assert_group(find(u0, grid, conserved=True), grid, [mirror, lambda u: u.T])


def test_a_start_that_is_slightly_off_has_no_symmetry():
    u0 = torch.cos(math.pi * LINE.points(0))
    state = torch.get_rng_state()
    assert find(u0 + 1e-12 * noise(LINE), LINE) is None
    assert find(u0 + 1e-12 * (torch.arange(64) == 5), LINE) is None
    assert torch.equal(state, torch.get_rng_state())


def test_noise_is_dismissed_without_a_probe():
    assert invariant_projection(noise(LINE)[None], None, None, 1e-7) is None
