"""The kernels of the explicit steppers, called directly: what they refuse, and what they promise each member."""

import decimal
import math

import backends
import numpy as np
import oracle
import pytest
import torch

import acfast as ac
from acfast.ops.modes import TRANSFORM
from acfast.solvers.programs import program
from acfast.solvers.schemes import ARS443, ETDRK4, RKC2
from acfast.solvers.weights import exponential_weights

WELL = ac.DoubleWell()

# Cox and Matthews's ETDRK2 from vector 0. Its error is the gap to its first stage, which is exponential Euler.
EULER = (4, 1, 1), (3, 0, 1), (-1, 0, 1)
GAP = (5, 4, 1), (5, 1, -1)
STAGES = (-1, 4, EULER), (2, 3, (*GAP, *EULER))

# The two-stage Chebyshev step whose coefficients are these is Heun's method.
HEUN = np.zeros((3, 9))
HEUN[2, :5] = 1, 0, 0, 0.5, 1


def encode(stages=STAGES, estimates=(GAP, (), ((6, 3, 1),)), start=0, points=-1):
    code = [start, 0]
    for state, nonlinear, terms in (*stages, *((-1, -1, terms) for terms in estimates)):
        code += [state, nonlinear, points, len(terms), *np.ravel(terms)]
    return np.array(code, float)


def runge_kutta(u, grid, h, potential=WELL):
    """The arguments of a step of Allen-Cahn with ε² = 0.001."""
    vectors = torch.full((5, *u.shape), math.nan, dtype=u.dtype)
    vectors[0], vectors[1] = (TRANSFORM(x, grid.code, False) for x in (u, potential.derivative(u)))
    k2 = ac.ops.eigenvalues(grid, u.dtype, "cpu")[None]
    return {
        "measures": np.empty((len(u), 8)),
        "model": u,
        "vectors": vectors,
        "weights": u.new_empty(7, *u.shape),
        "rates": torch.stack([torch.ones_like(k2), 0.001 * k2]),
        "h": np.array(h, float),
        "made_for": np.full(len(h), math.nan),
        "forcing": None,
        "grid": grid.code,
        "potential": potential.code,
        "program": encode(),
    }


def rate(u, grid, potential, conserved):
    mu = oracle.array(potential.derivative(u.double())) - oracle.laplacian(oracle.array(u), grid)
    closed = grid.with_walls("neumann") if grid.has_fixed_walls else grid
    return torch.as_tensor(oracle.laplacian(mu, closed) if conserved else -mu)


def chebyshev(u, grid, h, potential=WELL, conserved=True):
    """The arguments of a step with M = ε = 1."""
    vectors = torch.full((6, *u.shape), math.nan, dtype=u.dtype)
    vectors[0], vectors[1] = u, rate(u, grid, potential, conserved)
    return {
        "measures": np.empty((len(u), 8)),
        "model": u,
        "vectors": vectors,
        "h": np.array(h, float),
        "stages": np.full(len(u), 2.0),
        "table": HEUN,
        "mobility": 1.0,
        "kappa": 1.0,
        "grid": grid.code,
        "potential": potential.code,
        "conserved": conserved,
        "state": 0,
    }


def take(arguments):
    """Returns the new pair of vectors of each member, and its measures."""
    module = ac.backend.kernels_for(arguments["model"])
    kernel = module.runge_kutta if "program" in arguments else module.chebyshev_step
    assert kernel(*arguments.values()) is None
    return arguments["vectors"][2:4].transpose(0, 1), arguments["measures"]


def measures_of(u, new, error):
    u, new, error = (oracle.array(x).reshape(len(x), -1) for x in (u, new, error))
    norm, drift = np.sqrt((error**2).mean(1)), abs((new - u).mean(1))
    return np.stack([norm, abs(error).max(1), new.std(1), np.ptp(new, 1), abs(new.mean(1)), drift], 1)


def noise(members, grid, dtype=torch.float64):
    return torch.rand(members, *grid.shape, dtype=dtype) - 0.4


@pytest.fixture(params=[*backends.CPU_KERNELS, *backends.EMULATED])
def backend(request):
    with backends.use(request.param):
        yield request.param


def unaligned(count):
    return np.zeros(8 * count + 1, np.uint8)[1:].view(np.float64)


def read_only(array):
    array.flags.writeable = False
    return array


LINE = ac.Grid(16, spacing=1.0)
EITHER_STEP = [
    ({"measures": np.empty((3, 7))}, r"shape \(members, 8\)"),
    ({"measures": np.empty((2, 8))}, r"shape \(members, 8\)"),
    ({"measures": np.empty((3, 8), np.float32)}, "measures must be a writable"),
    ({"measures": np.empty((8, 3)).T}, "measures must be a writable"),
    ({"measures": read_only(np.empty((3, 8)))}, "measures must be a writable"),
    ({"h": [0.1, 0.1, 0.1]}, "h must be a C-contiguous float64"),
    ({"h": unaligned(3)}, "h must be a C-contiguous float64"),
    ({"h": np.ones(2)}, "one for each member"),
    *(({"h": np.array([0.1, h, 0.1])}, "finite and at least 0") for h in (-1, math.inf, math.nan)),
    ({"vectors": torch.zeros(6, 3, 16)}, "size, dtype or layout"),
    ({"vectors": torch.zeros(6, 2, 16).double()}, "size, dtype or layout"),
    ({"vectors": torch.zeros(6, 3, 32).double()[..., ::2]}, "size, dtype or layout"),
    ({"vectors": torch.zeros(6, 3, 16).double().to("meta")}, "plain tensors"),
    ({"vectors": torch.zeros(6, 3, 16).double().requires_grad_()}, "need no gradient"),
]
RUNGE_KUTTA = [
    ({"h": None}, "rates need h"),
    ({"made_for": None}, "made_for of the same shape"),
    ({"made_for": np.ones(1)}, "made_for of the same shape"),
    ({"weights": torch.zeros(7, 1, 16).double()}, "a row for each member"),
    ({"weights": torch.zeros(8, 3, 16).double()}, "seven exponential weights"),
    ({"weights": torch.zeros(7, 3, 9).double()}, "cover an axis"),
    ({"rates": torch.zeros(1, 1, 16).double()}, "two rates"),
    ({"rates": torch.zeros(2, 1, 8).double()}, "size, dtype or layout"),
    ({"forcing": torch.zeros(3, 1, 16).double()}, "one for each stage"),
    ({"program": None}, "does not fit"),
    ({"program": encode()[:-1]}, "does not fit"),
    ({"program": encode(estimates=[GAP])}, "does not fit"),
    ({"program": encode(estimates=[GAP] * 4)}, "ends with its three estimates"),
    ({"program": encode([])}, "1 to 10 stages"),
    ({"program": encode(STAGES * 6)}, "1 to 10 stages"),
    ({"program": encode([(5, 3, EULER)])}, "does not fit"),
    ({"program": encode([(2, 3, [(7, 0, 1)])])}, "does not fit"),
    ({"program": encode([(2, 3, [(0, math.nan, 1)])])}, "does not fit"),
    ({"program": encode([(2, 3, EULER * 5)])}, "does not fit"),
    ({"program": encode([(-1, 3, EULER)])}, "keep its last stage"),
    ({"program": encode(start=4)}, "can rest only"),
    ({"program": encode(points=4)}, "can rest only"),
]
CHEBYSHEV = [
    ({"h": None}, "one for each member"),
    ({"state": 1}, "vector 0 or 2"),
    ({"vectors": torch.zeros(5, 3, 16).double()}, "six vectors"),
    ({"stages": np.full(1, 2.0)}, r"stages must be of the shape \(members,\)"),
    *(({"stages": np.full(3, s)}, "whole numbers") for s in (1.0, 3.0, 1e300, math.nan)),
    ({"stages": np.full(3, 2.5), "table": np.zeros((4, 13))}, "whole numbers"),
    *(({"table": table}, "table must have") for table in (None, np.zeros((3, 8)), np.zeros((514, 2053)))),
    ({"kappa": torch.ones(2)}, "size or dtype"),
]


@pytest.mark.parametrize(("step", "cases"), [(runge_kutta, RUNGE_KUTTA), (chebyshev, CHEBYSHEV)])
def test_bad_arguments_are_refused(step, cases):
    for change, message in EITHER_STEP + cases:
        with pytest.raises(ValueError, match=message):
            take(step(noise(3, LINE), LINE, [0.1, 0, 0.1]) | change)


@pytest.mark.parametrize(
    ("weights", "rates", "steps"),
    [
        ((6, 1, 4), (2, 1, 4), 1),
        ((7, 1, 4), (2, 3, 4), 1),
        ((7, 1, 4), (2, 1, 4), 3),
        ((7, 1, 4), (2, 1, 3), 1),
    ],
)
def test_exponentials_need_room(weights, rates, steps):
    weights, rates = torch.zeros(weights), torch.zeros(rates)
    with pytest.raises(ValueError, match=r"two rates|size, dtype|one step"):
        ac.backend.kernels_for(weights).exponentials(weights, weights[0], rates, np.ones(steps))


def test_exponential_weights_are_right_to_round_off(backend, dtype):
    stiffness = torch.cat([torch.logspace(-12, 12, 97), torch.linspace(0.01, 90, 200)]).to(dtype)
    weights = stiffness.new_empty(7, 2, len(stiffness))
    rates = torch.stack([torch.ones_like(stiffness), stiffness])[:, None]
    ac.backend.kernels_for(weights).exponentials(weights, weights[0], rates, np.array([1.0, 0.0]))

    def exact(z):
        first = (z.exp() - 1) / z
        second = (first - 1) / z
        return [z * first, -first, -second, (decimal.Decimal("0.5") - second) / z]

    with decimal.localcontext(prec=80):
        expected = [exact(z / 2)[:3] + exact(z) for z in map(decimal.Decimal, (-stiffness).tolist())]
    np.testing.assert_allclose(weights[:, 0].T, np.array(expected, float), 8 * torch.finfo(dtype).eps)
    assert not weights[:, 1].any()


GRIDS = [
    ac.Grid(64, spacing=1.0),
    ac.Grid(37, bc="dirichlet", spacing=1.0),
    ac.Grid((9, 20), bc=("dirichlet", "neumann"), spacing=1.0),
    ac.Grid((3, 4, 5), bc=("periodic", "dirichlet", "dirichlet"), spacing=1.0),
]


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_modal_measures_are_those_of_the_points(backend, dtype, grid):
    u = noise(5, grid, dtype)
    whole, euler = (runge_kutta(u, grid, [0.1, 0.2, 0.2, 0.3, 0.4]) for _ in range(2))
    euler |= {"program": encode([(2, 3, EULER)], [(), (), ()])}
    new, first = (TRANSFORM(take(step)[0][:, 0], grid.code, True) for step in (whole, euler))
    expected, tolerance = measures_of(u, new, new - first), 8 * torch.finfo(dtype).eps
    np.testing.assert_allclose(whole["measures"][:, :6], expected, 0, tolerance)

    # A caller who takes F' itself has the inner stage's N, and ends with a piece that only measures.
    whole["vectors"][4] = euler["vectors"][3]
    _, measures = take(whole | {"program": encode([(2, -1, [(-1, 2, 1)])]), "potential": ()})
    np.testing.assert_allclose(measures[:, :6], expected, 0, tolerance)


@pytest.mark.parametrize("grid", [*GRIDS, ac.Grid(40, bc=ac.Dirichlet(0.5, -0.2), spacing=1.0)], ids=str)
def test_a_chebyshev_step_follows_its_coefficients(backend, dtype, grid):
    u, h = noise(2, grid, dtype), torch.tensor([0.001, 0.03]).double().view(-1, *[1] * grid.ndim)
    for potential in WELL, ac.FloryHuggins(0.3, 1), ac.Polynomial([0, 0.1, -0.5, 0.2, 0.25]):
        for conserved, length in (False, h), (True, h / grid.ndim**2):
            problem = grid, potential, conserved
            old = rate(u, *problem)
            new = u + length / 2 * (old + rate(u + length * old, *problem))
            new_rate = rate(new, *problem)
            error = 0.4 * length * (old + new_rate) - 0.8 * (new - u)
            pairs, measures = take(chebyshev(u, grid, length.ravel().tolist(), potential, conserved))
            oracle.assert_close(pairs[:, 0], new.numpy())
            oracle.assert_close(pairs[:, 1], new_rate.numpy())
            np.testing.assert_allclose(
                measures[:, :6], measures_of(u, new, error), 0, 8 * torch.finfo(dtype).eps
            )


@pytest.mark.parametrize("step", [runge_kutta, chebyshev])
@pytest.mark.parametrize("potential", [WELL, ac.FloryHuggins(0.3, 1)], ids=["well", "logarithm"])
def test_members_that_rest_or_blow_up_leave_the_others_alone(kernels, dtype, step, potential):
    u, h = noise(40, LINE, dtype), np.linspace(0.01, 0.02, 40)
    u[8] *= 1e-12
    h[[2, 3, 30]], h[[5, 12, 21, 39]] = 0, (1e30, 1e3, 30, 1e200)
    arguments = step(u, LINE, h, potential)
    pairs, measures = take(arguments)
    assert pairs[h == 0].equal(arguments["vectors"][:2, h == 0].transpose(0, 1))
    assert not measures[h == 0].any()
    failed = ~pairs.isfinite().flatten(1).all(1).numpy()
    assert failed[39]
    assert np.isnan(measures[failed]).all()
    for m in np.flatnonzero((h > 0) & (h < 1)):
        alone, own = take(step(u[m : m + 1], LINE, h[m : m + 1], potential))
        oracle.assert_close(pairs[m], alone[0].numpy(), 64)
        oracle.assert_close(torch.tensor(measures[m], dtype=dtype), own[0], 64)


@pytest.mark.parametrize("tableau", [ETDRK4, ARS443], ids=["exponential", "imex"])
@pytest.mark.parametrize("seed", range(12))
def test_a_batch_of_lines_follows_its_program(backend, dtype, tableau, seed):
    """With any length, any number of members, and rates, steps and forcing that are shared or their own."""
    rng = np.random.default_rng(seed)
    members, size = int(rng.integers(2, 40)), [2, 3, 7, 16, 33, 50][seed % 6]
    grid = ac.Grid(size, bc=["periodic", "neumann", "dirichlet"][seed // 4], spacing=1.0)

    def random(items):
        return torch.tensor(rng.random((items, rng.choice([1, members]), size)), dtype=dtype)

    h = rng.uniform(0.1, 0.4, members) * (rng.random(members) < 0.7)
    step, arguments = program(tableau, True, True, 0), runge_kutta(noise(members, grid, dtype), grid, h)
    forcing, rates = 0.1 * random(rng.choice([1, 4])), arguments["rates"] * random(2)[..., :1]
    rates[1] *= 9000
    vectors = torch.cat([arguments["vectors"], arguments["vectors"]])
    weights = exponential_weights(-torch.tensor(h)[:, None] * rates[0], rates[1].double())
    expected = vectors.double().clone()

    def add_up(terms):
        return sum(c * expected[vector] * (1 if w < 0 else weights[w]) for w, vector, c in terms)

    def points(modes):
        return TRANSFORM(modes, grid.code, True)

    arguments |= {"vectors": vectors, "rates": rates, "forcing": forcing, "program": step.code}
    if tableau is ARS443:
        weights = -0.1 * random(2)
        arguments |= {"weights": weights, "rates": None}
    for i, stage in enumerate(step.stages):
        expected[stage.result] = add_up(stage.terms)
        nonlinear = WELL.derivative(points(expected[stage.result]))
        expected[stage.nonlinear] = TRANSFORM(nonlinear, grid.code, False) + forcing[i % len(forcing)]
    pairs, measures = take(arguments)
    oracle.assert_close(pairs[h > 0], expected[2:4].transpose(0, 1)[h > 0].numpy())
    differences = [add_up(terms).square().mean(1).sqrt() for terms in step.differences] or [0 * h] * 2
    at_points = measures_of(*map(points, (expected[0], expected[2], add_up(step.error))))
    all_measures = np.column_stack([at_points, *differences]) * (h > 0)[:, None]
    np.testing.assert_allclose(measures, all_measures, 0, 16 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("step", [runge_kutta, chebyshev])
@pytest.mark.parametrize(("dtype", "mean", "size"), [(torch.float32, 0, 1e-30), (torch.float64, 1, 1e-11)])
def test_a_faint_variation_is_measured(backend, step, dtype, mean, size):
    u = mean + size * noise(1, LINE, dtype)
    _, measures = take(step(u, LINE, [1e-6]))
    assert measures[0, 2] == pytest.approx(oracle.array(u).std(), rel=1e-3, abs=0)


def test_weights_are_made_again_only_for_another_step(backend):
    grid = GRIDS[2]
    arguments = runge_kutta(noise(3, grid), grid, [0.1, 0.2, 0.3])
    before = take(arguments)[0].clone()
    arguments["weights"].zero_()
    arguments["made_for"] *= 1 + 1e-14, 1 + 1e-12, math.nan
    pairs, _ = take(arguments)
    assert pairs[0, 0].equal(arguments["vectors"][0, 0])
    assert pairs[1:].equal(before[1:])
    assert list(arguments["made_for"][1:]) == [0.2, 0.3]


@pytest.mark.parametrize("step", [runge_kutta, chebyshev])
@pytest.mark.parametrize(("members", "shape"), [(300, (128,)), (2, (200, 170))])
def test_results_do_not_depend_on_the_threads(threads, step, members, shape):
    grid = ac.Grid(shape, bc="dirichlet", spacing=1.0)
    u, h, results = noise(members, grid, torch.float32), np.linspace(0, 0.01, members), []
    for count in 1, 3:
        threads(count)
        arguments = step(u, grid, h)
        if step is chebyshev:  # threads share these by their stages
            arguments |= {"stages": np.linspace(2, 9, members).round(), "table": RKC2.coefficients()}
        results.append(take(arguments))
    assert results[0][0].equal(results[1][0])
    np.testing.assert_array_equal(results[0][1], results[1][1])


def test_a_conserved_mean_does_not_drift():
    """Where the field moves slowly, float32 loses the changes at large values, and keeps those at small ones."""
    grid = ac.Grid(64, bc=ac.Dirichlet(0.9, -0.3), spacing=1.0)
    u = (0.3 + 0.7 * torch.linspace(0, 7, 64).sin())[None]
    arguments = chebyshev(u, grid, [1e-5])
    for i in range(100_000):
        arguments["state"] = 2 * (i % 2)
        ac.backend.kernels_for(u).chebyshev_step(*arguments.values())
    new = arguments["vectors"][0]
    assert (new - u).abs().max() > 0.01
    assert abs((new.double() - u).mean()) < 4 * torch.finfo(torch.float32).eps
