"""What a potential says of itself, at any scale and offset, and the phases and widths that follow."""

import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import torch

import acfast as ac
from acfast import ops
from acfast.phases import interface_width, phases, resolving_shape, warn_if_coarse

INF, approx = math.inf, pytest.approx


def regular(chi, scale=1.0, tilt=0.0):
    return ac.Potential(
        lambda c: scale * (c * c.log() + (1 - c) * (1 - c).log() + chi * c * (1 - c) + tilt * c)
    )


def binodal(chi):
    logit = scipy.optimize.brentq(lambda w: w - chi * math.tanh(w / 2), 1e-3, 2 * chi, xtol=1e-14)
    return 1 / (1 + math.exp(logit))


@pytest.mark.parametrize("scale", [1, 1e9, 1e-21])
@pytest.mark.parametrize("chi", [1, 2.01, 3, 8, 20])
def test_the_regular_solution_at_any_scale_and_tilt(chi, scale):
    level, tilted = regular(chi, scale), regular(chi, scale, 1e3)
    for potential in (level, tilted):
        assert potential.domain == (0, 1)
        assert potential.concavity() / scale == approx(max(2 * chi - 4, 0))
        assert potential.crossings(3) == approx([0.5])
    assert phases(ac.AllenCahn(1, potential=tilted)) is None
    if chi < 2:
        assert (level.minima(), level.maxima()) == (approx([0.5]), [])
        assert phases(ac.CahnHilliard(1, 1, level)) is None
        assert interface_width(ac.CahnHilliard(1, 1, level)) == INF
        return
    c = binodal(chi)
    barrier = regular(chi)(0.5) - regular(chi)(c)
    assert level.maxima() == approx([0.5])
    for equation in (ac.AllenCahn(2, 1, level), ac.CahnHilliard(2, 1, level), ac.CahnHilliard(2, 1, tilted)):
        low, high = phases(equation)
        assert (low, 1 - high) == approx((c, c), rel=1e-6, abs=0)
        assert interface_width(equation) == approx((1 - 2 * c) / 2 / math.sqrt(barrier * scale), rel=1e-4)


@pytest.mark.parametrize(("low", "high"), [(999, 1001), (-1e-6, 1e-6), (0, 1e28), (-31, -29), (0.3, 0.7)])
def test_two_wells_anywhere(low, high):
    half, middle, built_in = (high - low) / 2, (high + low) / 2, ac.DoubleWell((low, high), 5.0)
    written = ac.Potential(lambda u: 5 * (((u - middle) / half) ** 2 - 1) ** 2)
    tilted = ac.Potential(lambda u: written.F(u) + 300 * u / half)
    close = {"rel": 0, "abs": 1e-5 * half}
    for potential in (built_in, ac.Polynomial(built_in.coefficients), written):
        assert potential.domain == (-INF, INF)
        assert potential.crossings(1) == approx([low, middle, high], **close)
        assert potential.concavity() * half**2 == approx(20, rel=1e-5)
        assert phases(ac.AllenCahn(1, 1, potential)) == approx((low, high), **close)
    for potential in (built_in, ac.Polynomial(built_in.coefficients), written, tilted):
        assert phases(ac.CahnHilliard(1, 1, potential)) == approx((low, high), **close)
        assert interface_width(ac.CahnHilliard(1, 1, potential)) / half == approx(20**-0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("F", "domain", "minima", "maxima", "concavity"),
    [
        (lambda u: (u * (u * u - 1)) ** 2, (-INF, INF), [-1, 0, 1], [-(3**-0.5), 3**-0.5], 2.8),
        (lambda u: (u - 7) ** 2, (-INF, INF), [7], [], 0),
        (lambda u: 3 * u, (-INF, INF), [], [], 0),
        (torch.zeros_like, (-INF, INF), [], [], 0),
        (torch.abs, (-INF, INF), [0], [], 0),
        (torch.sqrt, (0, INF), [], [], 0),
        (torch.cosh, (-INF, INF), [0], [], 0),
        (lambda u: (2 * u).exp() - 2 * u.exp(), (-INF, INF), [0], [], 0.25),
        (lambda u: 1 / (u - 2), (-INF, INF), [], [], 0),
        (lambda u: u**-2, (-INF, INF), [], [], 0),
        (lambda u: -(1 - u * u).log(), (-1, 1), [0], [], 0),
        (lambda u: -(1 / 3 - u).sqrt(), (-INF, 1 / 3), [], [], 0),
        (lambda u: u.xlogy(u) + (1 - u).xlogy(1 - u), (0, 1), [0.5], [], 0),
        (lambda u: (1 + u) * (1 + u).log() + (1 - u) * (1 - u).log() - 0.9 * u * u, (-1, 1), [0], [], 0),
        (lambda u: regular(1).F((1 + u) / 2), (-1, 1), [0], [], 0),
        (lambda u: regular(1).F(u / 1e28), (0, 1e28), [5e27], [], 0),
        (lambda u: regular(50).F(u), (0, 1), [0, 1], [0.5], 96),
    ],
)
def test_domains_wells_and_barriers(F, domain, minima, maxima, concavity):
    potential = ac.Potential(F)
    assert potential.domain == domain
    assert (potential.minima(), potential.maxima()) == (approx(minima), approx(maxima))
    assert potential.concavity() == approx(concavity)


def test_a_periodic_potential_has_the_wells_near_the_field():
    potential = ac.Potential(lambda u: torch.cos(3 * u))
    assert np.diff(potential.minima()) == approx(2 * math.pi / 3)
    assert potential.concavity() == approx(9)
    for kind in (ac.AllenCahn, ac.CahnHilliard):
        assert phases(kind(1, 1, potential)) == approx((-math.pi / 3, math.pi / 3))
        assert interface_width(kind(1, 1, potential)) == approx(math.pi / 6 / math.sqrt(2), rel=1e-2)
    far = potential.suited_to(torch.tensor([200 * math.pi]))
    assert far.phases(False) == approx((599 * math.pi / 3, 601 * math.pi / 3))


@pytest.mark.parametrize(
    ("F", "expected"),
    [
        (lambda c: torch.minimum((c - 0.2) ** 2, (c - 0.9) ** 2) + 5 * c, (0.2, 0.9)),
        (lambda u: torch.where(u.abs() < 1, 1 - u * u, 50 * (u.abs() - 1) ** 2) + u, (-1, 1)),
        (lambda u: -(-9 * (u - 1) ** 2).exp() - (-9 * (u + 1) ** 2).exp(), (-1, 1)),
        (regular(50).F, (0, 1)),
    ],
)
def test_common_tangents_with_kinks_flat_tails_and_wells_at_the_ends(F, expected):
    assert phases(ac.CahnHilliard(1, 1, ac.Potential(F))) == approx(expected, abs=1e-4)


@pytest.mark.parametrize("leading", [1e-6, 1e-17, 1e-40])
def test_a_negligible_leading_term_hides_no_well(leading):
    assert ac.Polynomial([0, 0, -0.5, 0, 0.25, leading]).minima() == approx([-1, 1], abs=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_phases_are_the_ends_of_the_convex_envelope(seed):
    rng = np.random.default_rng(seed)
    wells = np.cumsum(rng.uniform(0.5, 1, rng.integers(2, 4))) - 1
    shape = np.polynomial.Polynomial.fromroots([*wells, *wells]) + np.polynomial.Polynomial(
        rng.normal(0, 0.003, 4)
    )
    x = np.linspace(-3, 4, 70001)
    envelope = scipy.optimize.isotonic_regression(shape.deriv()(x)).blocks
    straight = np.flatnonzero(np.diff(envelope) > 1)
    expected = x[envelope[straight[0]]], x[envelope[straight[-1] + 1]]
    unit, scale = 10 ** rng.uniform(-9, 20), 10 ** rng.uniform(-21, 9)
    centre, tilt = unit * rng.choice([0, 3, -1000]), rng.normal(0, 10)
    polynomial = ac.Polynomial((shape + np.polynomial.Polynomial([0, tilt])).coef)
    moved = ac.Potential(lambda u: scale * polynomial((u - centre) / unit))
    assert polynomial.phases(True) == approx(expected, abs=2e-4)
    assert (np.array(moved.phases(True)) - centre) / unit == approx(expected, abs=2e-4)


def test_the_domain_is_that_about_the_field():
    potential = ac.Potential(lambda u: regular(3).F(u - 1234) + 0 * u)
    assert potential.suited_to(torch.tensor([1234.0, 1235.0])).domain == (1234, 1235)
    split = ac.Potential(lambda u: (u * u - 4).sqrt())
    assert [split.suited_to(torch.tensor([u])).domain for u in (-3.0, 3.0)] == [(-INF, -2), (2, INF)]


@pytest.mark.parametrize(
    "potential",
    [
        regular(3),
        regular(3, 1e9),
        ac.FloryHuggins(0.3, 1),
        ac.Potential(torch.sqrt),
        ac.Potential(lambda u: regular(3).F((1 + u) / 2)),
        ac.Potential(lambda u: regular(3).F(u / 0.7)),
    ],
)
def test_values_at_the_ends_move_to_where_the_derivatives_are_finite(potential, dtype):
    low, high = potential.domain
    u = torch.tensor([low - 1, low, 0.25, min(high, 9), min(high + 1, 9)], dtype=dtype)
    moved = potential.suited_to(u).inside(u)
    assert moved.dtype == dtype
    assert all(potential.derivative(moved, order).isfinite().all() for order in range(3))
    assert (moved - u)[1:4].abs().max() <= 4 * torch.finfo(dtype).eps
    assert low or moved[0] >= torch.finfo(dtype).eps ** 2 / 2
    assert ac.Potential(torch.cos).inside(u) is u


SPLINE = scipy.interpolate.CubicSpline(np.linspace(-2, 2, 41), (np.linspace(-2, 2, 41) ** 2 - 1) ** 2)


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize(
    ("F", "cause"),
    [
        (lambda u: torch.as_tensor(SPLINE(u.detach().numpy())), "NumPy"),
        (lambda u: u**4 + 0.01 * torch.from_numpy(np.cos(u.detach().numpy())), "NumPy"),
        (lambda u: u * u.detach(), "detach"),
        (lambda u: torch.tensor([math.cos(float(x)) for x in u.flatten()]).view_as(u), "float"),
        (lambda u: torch.as_tensor(SPLINE(u)), "array or a number"),
        (lambda u: u * math.cos(float(u)), "array or a number"),
        (lambda u: (u - u.mean()) ** 2, "each value alone"),
        (lambda u: u * u.roll(1), "each value alone"),
    ],
)
def test_a_function_that_autograd_cannot_follow_is_refused(F, cause, dtype):
    grid, u = ac.Grid(8, spacing=1), torch.zeros(8, dtype=dtype)
    for call in (
        lambda potential: ops.chemical_potential(u, grid, 1.0, potential),
        lambda potential: ops.energy(u.clone().requires_grad_(), grid, 1.0, potential),
        lambda potential: ac.simulate(ac.AllenCahn(1, 1, potential), grid, u, 1),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            call(ac.Potential(F))


def test_a_narrow_term_through_numpy_is_found_at_the_field_s_values():
    potential = ac.Potential(lambda u: u * u + torch.from_numpy(np.exp(-((u.detach().numpy() - 100) ** 2))))
    with pytest.raises(ValueError, match="NumPy"):
        potential.derivative(torch.full((4,), 100.0))


def test_a_spline_that_gives_its_own_derivative_is_taken():
    class Spline(torch.autograd.Function):
        @staticmethod
        def forward(ctx, u, order):
            ctx.save_for_backward(u)
            ctx.order = order
            return torch.as_tensor(SPLINE(u.detach().numpy(), order)).to(u)

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * Spline.apply(*ctx.saved_tensors, ctx.order + 1), None

    potential, u = ac.Potential(lambda u: Spline.apply(u, 0)), np.linspace(-1, 1, 9)
    assert potential.derivative(u) == approx(SPLINE(u, 1))
    assert potential.minima() == approx([-1, 1], abs=1e-3)
    for centre in np.linspace(-1.9, 1.9, 20):  # its round-off in float32 is no missing force
        ac.Potential(lambda u: u * u + Spline.apply(u.float(), 0)).suited_to(
            torch.tensor([centre, centre + 1e-5])
        )
    kinked = ac.Potential(lambda u: (u - u.detach().round()).abs())
    assert kinked.derivative(u + 0.1) == approx(np.sign(u + 0.1 - np.round(u + 0.1)))


@pytest.mark.parametrize(
    "potential",
    [
        ac.Polynomial(ac.DoubleWell((99, 101)).coefficients),
        ac.Polynomial(np.polynomial.polynomial.polyfromroots([99, 99, 101, 101, -4000]) / 4096),
        ac.Polynomial(ac.DoubleWell((0, 1e-8), 1e9).coefficients),
        ac.DoubleWell((99, 101)),
        ac.DoubleWell((0, 1e-6), 1e9),
        ac.DoubleWell((0, 1e-9), 1e9),
        ac.DoubleWell((0, 1e8), 1e-12),
        ac.DoubleWell((0, 1e15), 1e9),
    ],
    ids=str,
)
def test_polynomials_keep_float32_s_precision_at_any_offset_and_scale(backend, potential):
    low, high = potential.minima()[-2:]
    u = torch.linspace(low, high, 33)[:, None].requires_grad_()
    first = ops.chemical_potential(u, ac.Grid(1), 0.0, potential)
    results = ops.energy(u, ac.Grid(1), 0.0, potential), first, torch.autograd.grad(first.sum(), u)[0]
    for order, result in enumerate(results):
        terms = [(i - order, Fraction(c) * math.perm(i, order)) for i, c in enumerate(potential.coefficients)]
        exact = np.array(
            [float(sum(c * Fraction(x) ** i for i, c in terms[order:])) for x in u.flatten().tolist()]
        )
        for values in (result, potential.derivative(u, order)):
            assert abs(values.detach().flatten().numpy() - exact).max() < 2e-6 * abs(exact).max()


def test_a_polynomial_can_be_made_within_a_compiled_function():
    def energy(u):
        return ops.energy(u, ac.Grid(3), 0.0, ac.Polynomial([1e4, -200, 1]))

    compiled = torch.compile(energy, fullgraph=True, backend="eager")
    assert float(compiled(torch.full((3,), 100.125))) == approx(1 / 64)


def test_the_width_is_eps_for_the_default_potential_and_is_given_for_each_member():
    assert interface_width(ac.AllenCahn(0.03)) == 0.03
    assert interface_width(ac.AllenCahn([1, 2], 1, ac.DoubleWell((0, 1), 625))) == approx([0.01, 0.02])
    assert interface_width(ac.AllenCahn(torch.ones(2), 1, ac.Polynomial([0, 0, 1]))).tolist() == [INF, INF]
    written = ac.Potential(ac.FloryHuggins(0.3, 1))
    assert written.width() == approx(ac.FloryHuggins(0.3, 1).width())
    assert written.minima() == approx(ac.FloryHuggins(0.3, 1).minima())


def test_a_logarithmic_potential_asks_for_a_sensible_grid():
    equation = ac.CahnHilliard(1, 1, regular(3))
    assert resolving_shape(equation, [32]) == (80,)
    with warnings.catch_warnings(action="error"):
        warn_if_coarse(equation, ac.Grid(64, spacing=0.5), 1)
    with pytest.warns(UserWarning, match=r"too coarse.*\(80,\)") as caught:
        warn_if_coarse(equation, ac.Grid(32, spacing=1), 1)
    assert caught[0].filename == __file__
