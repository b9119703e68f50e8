"""The CPU's direct solves and implicit steps on lines, against dense linear algebra."""

import itertools

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
import torch

import acfast as ac
from acfast import backend

pytestmark = pytest.mark.usefixtures("kernels")

PERIODIC, NEUMANN, DIRICHLET = range(3)
every_wall = pytest.mark.parametrize("wall", range(3), ids=["periodic", "neumann", "dirichlet"])
every_kind = pytest.mark.parametrize("kind", range(3), ids=["allen-cahn", "conserved", "cahn-hilliard"])

EULER = np.array([[1.0], [1.0]])
SDIRK4 = np.array(  # Hairer and Wanner, Table IV.6.5
    [
        [1 / 4, 0, 0, 0, 0],
        [1 / 2, 1 / 4, 0, 0, 0],
        [17 / 50, -1 / 25, 1 / 4, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, 1 / 4, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12, 1 / 4],
        [25 / 24 - 59 / 48, -49 / 48 + 17 / 96, 125 / 16 - 225 / 32, 0, 1 / 4],
    ]
)


class Quartic:
    code = ac.potentials.DoubleWell().code

    def first(self, u):
        return u**3 - u

    def second(self, u):
        return 3 * u**2 - 1


class Sextic:
    code = ac.potentials.Polynomial((0, 0.1, -0.5, 0, 0, 0, 1 / 6)).code

    def first(self, u):
        return 0.1 - u + u**5

    def second(self, u):
        return 5 * u**4 - 1


class Logarithmic:
    def __init__(self, theta):
        self.theta, self.code = theta, ac.potentials.FloryHuggins(theta, 1).code

    def first(self, u):
        return self.theta * np.arctanh(u) - u

    def second(self, u):
        return self.theta / ((1 - u) * (1 + u)) - 1


QUARTIC = Quartic()


def second_difference(n, wall):
    """Minus the second difference, with zero on Dirichlet walls."""
    matrix = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    for edge, other in [(0, -1), (-1, 0)]:
        matrix[edge, other if wall == PERIODIC else edge] += 1 if wall == DIRICHLET else -1
    return matrix


class Line:
    def __init__(self, n, wall, kind, potential=QUARTIC, kappa=0.7, spacing=0.5, values=(0.3, -0.2)):
        self.n, self.wall, self.kind, self.potential = n, wall, kind, potential
        self.kappa, self.spacing = kappa, spacing
        self.values = values if wall == DIRICHLET else (0.0, 0.0)
        self.code = (n, wall, spacing, *self.values)
        self.x = (np.arange(n) + 0.5 - n / 2) * spacing
        self.stiffness = kappa / spacing**2 * second_difference(n, wall)
        flux = second_difference(n, min(wall, NEUMANN)) / spacing**2
        self.G = [np.eye(n), np.eye(n) - 1 / n, flux][kind]

    def mu(self, u):
        walls = np.zeros(self.n)
        np.add.at(walls, [0, -1], self.values)
        return self.potential.first(u) + self.stiffness @ u - 2 * self.kappa / self.spacing**2 * walls

    def rate(self, u):
        return -self.G @ self.mu(u)

    def jacobian(self, u):
        return -self.G @ (np.diag(self.potential.second(u)) + self.stiffness)

    def solve_densely(self, force, second_derivative, tau):
        """Also the eigenvalues on the subspace."""
        basis = scipy.linalg.null_space(np.ones((1, self.n))) if self.kind else np.eye(self.n)
        matrix = basis.T @ (np.diag(second_derivative) + self.stiffness) @ basis
        matrix += np.linalg.inv(basis.T @ self.G @ basis) / tau
        return basis @ np.linalg.solve(matrix, basis.T @ force), np.linalg.eigvalsh(matrix)

    def solve(self, force, second_derivative, tau):
        force, second_derivative = (torch.tensor(np.atleast_2d(a)) for a in (force, second_derivative))
        x, unstable = torch.empty_like(force), np.empty(len(force))
        taus = np.full(len(force), tau, dtype=float)
        backend.kernels_for(torch.zeros(1)).solve_lines(
            x, unstable, force, second_derivative, taus, self.kappa, self.code, self.kind
        )
        return x.numpy(), unstable

    def step(self, u, h, tolerance=1e-11, tableau=SDIRK4, rate=None, mobility=1.0):
        """The new state, the new rate and the measures, for one member or several."""
        state = torch.tensor(np.atleast_2d(u))
        hint = torch.zeros_like(state) if rate is None else torch.tensor(np.atleast_2d(rate))
        new = torch.empty_like(state), torch.empty_like(state)
        measures = np.empty((len(state), 8))
        numbers = (np.full(len(state), a, dtype=float) for a in (h, tolerance))
        problem = mobility, self.kappa, self.code, self.potential.code, self.kind
        backend.kernels_for(torch.zeros(1)).implicit_step(
            measures, state, hint, *new, *numbers, tableau, *problem
        )
        return [a if np.ndim(u) == 2 else a[0] for a in (new[0].numpy(), new[1].numpy(), measures)]

    def step_by_scipy(self, u, h):
        """The new state, the new rate and the error estimate."""
        rates, tau, stage = np.zeros((5, self.n)), h / 4, u

        def matrix(v, *_):
            return np.eye(self.n) - tau * self.jacobian(v)

        for i, row in enumerate(SDIRK4[:-1]):
            anchor = u + h * row @ rates
            stage = scipy.optimize.root(
                lambda v, a: v - a - tau * self.rate(v), stage, (anchor,), jac=matrix, tol=1e-14
            ).x
            rates[i] = (stage - anchor) / tau
        return stage, rates[-1], np.linalg.solve(matrix(stage), h * SDIRK4[-1] @ rates)

    def run(self, u, t_end, error):
        """With the elementary controller. Returns the last state and rate."""
        t, h, rate = 0.0, 1e-3, None
        for _ in range(3000):
            h = min(h, t_end - t)
            new, new_rate, measures = self.step(u, h, error / 100, rate=rate)
            if measures[0] <= error:
                t, u, rate = t + h, new, new_rate
            if t >= t_end:
                return u, rate
            h *= 0.25 if np.isnan(measures[0]) else min(0.8 * (error / (measures[0] + 1e-300)) ** 0.25, 4)
        raise AssertionError(f"stuck at t = {t}")

    def fronts(self):
        """Two interfaces on a periodic line, and otherwise one."""
        distance = self.n * self.spacing / 4 - abs(self.x) if self.wall == PERIODIC else self.x
        return np.tanh(distance / np.sqrt(2 * self.kappa))


def rms(a):
    return np.sqrt(np.mean(a**2))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@every_wall
@every_kind
def test_indefinite_solves_of_every_length(wall, kind, rng):
    for n in [*range(1, 36), 63, 64, 65, 100]:
        line = Line(n, wall, kind)
        for tau in [1e-30, 1e-3, 1, 1e6, 1e300, np.inf]:
            force, second_derivative = rng.normal(size=n), rng.uniform(-2, 2, n)
            expected, eigenvalues = line.solve_densely(force, second_derivative, tau)
            x, unstable = line.solve(force, second_derivative, tau)
            assert rms(x - expected) <= 1e-10 * rms(expected), (n, tau)
            assert unstable == (eigenvalues < 0).sum(), (n, tau)


@every_wall
@every_kind
def test_solves_whose_pivots_vanish(wall, kind, rng):
    for n, value, kappa in itertools.product(range(2, 20), [-3.0, -2.0, -1.0, 0.0], [0.0, 1.0]):
        line = Line(n, wall, kind, kappa=kappa, spacing=1.0)
        force, second_derivative = rng.normal(size=n), np.full(n, value)
        second_derivative[0] += 0.37
        try:
            expected, eigenvalues = line.solve_densely(force, second_derivative, np.inf)
        except np.linalg.LinAlgError:
            continue
        if abs(eigenvalues).min() > 1e-6:
            x, unstable = line.solve(force, second_derivative, np.inf)
            assert rms(x - expected) <= 1e-10 * rms(expected), (n, value, kappa)
            assert unstable == (eigenvalues < 0).sum(), (n, value, kappa)


@every_wall
@every_kind
@pytest.mark.parametrize("tau", [1e-8, 1, np.inf])
def test_solves_with_points_that_are_held_fast(wall, kind, tau, rng):
    line, free = Line(45, wall, kind), rng.random(45) < 0.6
    force, second_derivative = rng.normal(size=45), np.where(free, rng.uniform(-1, 2, 45), 1e16)
    matrix = np.diag(second_derivative) + line.stiffness + np.linalg.pinv(line.G, 1e-10) / tau
    basis = np.eye(45)[:, free]
    basis = basis @ scipy.linalg.null_space(np.ones((1, free.sum()))) if kind else basis
    expected = basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ force)
    x = line.solve(force, second_derivative, tau)[0]
    assert rms(x - expected) <= (1e-12 + 1e-15 / tau) * rms(expected)


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.parametrize("n", [200, 256, 257])
def test_an_interface_that_only_the_mean_holds(kind, n, rng):
    line = Line(n, NEUMANN, kind, kappa=1.0)
    second_derivative = QUARTIC.second(line.run(line.fronts(), 1e3, 1e-6)[0])
    force = 1 + rng.normal(size=n)
    expected = line.solve_densely(force, second_derivative, np.inf)[0]
    assert rms(line.solve(force, second_derivative, np.inf)[0] - expected) <= 1e-12 * rms(expected)


@every_wall
@every_kind
@pytest.mark.parametrize("potential", [QUARTIC, Sextic(), Logarithmic(0.5)], ids=["well", "sextic", "log"])
def test_steps_of_every_length(wall, kind, potential, rng):
    for n in [*range(1, 20), 33]:
        line, u = Line(n, wall, kind, potential), rng.uniform(-0.6, 0.6, n)
        expected, expected_rate, error = line.step_by_scipy(u, 0.3)
        new, rate, measures = line.step(u, 0.15, mobility=2.0, rate=rng.normal(size=n))
        np.testing.assert_allclose(new, expected, rtol=0, atol=1e-9)
        np.testing.assert_allclose(rate, 2 * expected_rate, rtol=0, atol=1e-8)
        # The estimate's Jacobian is that of an iterate, and not of the solution.
        np.testing.assert_allclose(measures[:2], [rms(error), abs(error).max()], rtol=0.1, atol=1e-9)
        statistics = [new.std(), np.ptp(new), abs(new.mean()), abs((new - u).mean())]
        np.testing.assert_allclose(measures[2:6], statistics, rtol=0, atol=1e-14)
        assert measures[6] >= 6
        assert measures[7] == 0


@every_wall
@every_kind
def test_a_run_agrees_with_radau(wall, kind, rng):
    line, u = Line(24, wall, kind, Logarithmic(0.3)), rng.uniform(-0.5, 0.5, 24)
    with np.errstate(invalid="ignore"):
        expected = scipy.integrate.solve_ivp(
            lambda _, v: line.rate(v),
            (0, 20),
            u,
            "Radau",
            jac=lambda _, v: line.jacobian(v),
            rtol=1e-7,
            atol=1e-9,
        ).y[:, -1]
    assert rms(line.run(u, 20, 1e-7)[0] - expected) < 1e-5


@every_wall
@every_kind
@pytest.mark.parametrize("theta", [0.3, 0.093])
def test_a_deep_quench_ends_inside_at_an_equilibrium(wall, kind, theta, rng):
    line, start = Line(40, wall, kind, Logarithmic(theta)), 0.1 + rng.uniform(-0.1, 0.1, 40)
    u = line.run(start, 1e12, 1e-4)[0]
    mu = line.mu(u)
    assert 0 < 1 - abs(u).max() < 100 * np.exp(-2 / theta)
    assert (np.ptp(mu) if kind else abs(mu).max()) < 1e-5
    assert not kind or abs(u.mean() - start.mean()) < 1e-15


@every_kind
@pytest.mark.parametrize("gap", [1e-9, 1e-13, 2e-16])
def test_a_small_update_beside_a_pole_is_not_taken_for_convergence(kind, gap):
    line = Line(2, NEUMANN, kind, Logarithmic(1.5))
    u = np.array([1 - gap, gap - 1])
    expected = scipy.optimize.brentq(lambda v: v - u[0] - line.rate(np.array([v, -v]))[0], 0, u[0])
    np.testing.assert_allclose(line.step(u, 1, 1e-5, EULER)[0], [expected, -expected], atol=1e-5)


@every_wall
@every_kind
@pytest.mark.parametrize(
    "potential", [QUARTIC, Logarithmic(0.093), Logarithmic(1.5)], ids=["well", "deep", "hot"]
)
def test_random_convex_stages_meet_their_tolerance(wall, kind, potential, rng):
    for _ in range(30):
        line = Line(int(rng.choice([2, 3, 7, 50])), wall, kind, potential, 10 ** rng.uniform(-2, 2))
        h = 10 ** rng.uniform(-10, 0) * (3.5 * line.kappa if kind == 2 else 0.9)
        u = (1 - 1e-12) * np.tanh(rng.normal(size=line.n) * 10 ** rng.uniform(-1, 1))
        tolerance, hint = 10 ** rng.uniform(-8, -3), rng.normal(size=line.n)
        expected = line.step(u, h, 1e-11, EULER)[0]
        new, _, measures = line.step(u, h, tolerance, EULER, hint)
        assert np.isfinite(measures).all()
        assert rms(new - expected) <= tolerance
        assert potential is QUARTIC or abs(new).max() < 1


@every_wall
@every_kind
@pytest.mark.parametrize("potential", [QUARTIC, Logarithmic(0.3)], ids=["well", "log"])
def test_an_equilibrium_stays_at_any_step(wall, kind, potential):
    line = Line(256, wall, kind, potential, kappa=1.0, values=(-0.9, 0.9))
    u, rate = line.run(0.99 * line.fronts(), 1e4, 1e-8)
    u = line.step(u, 1e4, 0, EULER)[0]
    for h, tolerance in itertools.product([1e-300, 1e-30, 1, 1e8, 1e16, 1e30, 1e300], [0, 1e-7]):
        new, _, measures = line.step(u, h, tolerance, rate=rate)
        assert measures[0] < 1e-6, (h, tolerance)
        assert rms(new - u) < 1e-6, (h, tolerance)
        assert not kind or measures[5] < 1e-17


@every_wall
@pytest.mark.parametrize("kind", [1, 2])
def test_the_mean_does_not_drift(wall, kind, rng):
    line, start = Line(101, wall, kind), 0.3 + rng.uniform(-0.5, 0.5, 101)
    u, rate = start, None
    for _ in range(1000):
        u, rate, _ = line.step(u, 0.5, 1e-4, rate=rate)
    assert abs((u - start).mean()) < 2e-16


@every_kind
def test_members_rest_or_fail_alone_on_any_number_of_threads(kind, threads, rng):
    line, u = Line(301, PERIODIC, kind), rng.uniform(-1, 1, (9, 301))
    h, mobility, rate = rng.uniform(0.1, 1, 9), torch.rand(9) + 0.5, rng.normal(size=(9, 301))
    h[2], u[5, 7] = 0, np.nan
    apart = [line.step(u[m], h[m], rate=rate[m], mobility=float(mobility[m])) for m in range(9)]
    for count in [1, 2]:
        threads(count)
        new, new_rate, measures = together = line.step(u, h, rate=rate, mobility=mobility)
        for result, expected in zip(together, zip(*apart, strict=True), strict=True):
            np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal([new[2], new_rate[2]], [u[2], rate[2]])
    np.testing.assert_allclose(measures[2], [0, 0, u[2].std(), np.ptp(u[2]), abs(u[2].mean()), 0, 0, 0])
    assert np.isnan(measures[5]).all()
    assert np.isfinite(np.delete(measures, 5, 0)).all()


@every_kind
@pytest.mark.parametrize(("length", "energy"), [(1e-9, 1e9), (1e6, 1e-20)])
def test_units_do_not_matter(kind, length, energy, rng):
    u, potential = rng.uniform(-1, 1, 50), Quartic()
    potential.code = ac.potentials.DoubleWell((-1, 1), energy / 4).code
    scaled = Line(50, DIRICHLET, kind, potential, 0.7 * energy * length**2, 0.5 * length)
    new = scaled.step(u, 1e30, mobility=1e-30 / energy * (length**2 if kind == 2 else 1))[0]
    np.testing.assert_allclose(new, Line(50, DIRICHLET, kind).step(u, 1)[0], rtol=0, atol=1e-9)


def test_axes_of_one_point_are_ignored(rng):
    line, u = Line(9, DIRICHLET, 2), rng.uniform(-1, 1, 9)
    expected = line.step(u, 0.1)[0]
    line.code = (1, PERIODIC, 3.0, 0, 0, *line.code, 1, NEUMANN, 0.1, 0, 0)
    np.testing.assert_array_equal(line.step(u, 0.1)[0], expected)


def fields(*shape, dtype=torch.float64):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("measures", np.zeros((2, 7)), r"measures must be of the shape \(members, 8\)"),
        ("measures", np.frombuffer(bytes(128)).reshape(2, 8), "measures must be a writable"),
        ("state", fields(2, 4, dtype=torch.float32), "state must be float64"),
        ("state", fields(9), "state must be whole fields"),
        ("rate", np.zeros((2, 4)), "rate must be a tensor on the CPU"),
        ("rate", fields(1, 4), "size or dtype"),
        ("new_state", fields(4, 2).T, "new_state must be contiguous"),
        ("new_rate", fields(2, 4).to("meta"), "new_rate must be a tensor on the CPU"),
        ("h", np.ones(3), r"h must be of the shape \(members,\)"),
        ("h", np.ones(4)[::2], "h must be a C-contiguous"),
        ("h", np.ones(2, dtype=np.int64), "h must be .* float64"),
        ("h", np.array([1, -1.0]), "h must be finite and at least 0"),
        ("tolerance", 1e-3, "tolerance must be .* NumPy array"),
        ("tableau", np.ones((8, 7)), "1 to 6 stages"),
        ("tableau", np.ones((3, 2)), "lower triangular"),
        ("mobility", torch.ones(3), "size or dtype"),
        ("kappa", float("nan"), "kappa must be finite"),
        ("grid", (1, DIRICHLET, 1.0, 0, 0, 4, NEUMANN, 1.0, 0, 0), "must be a line"),
        ("kind", 3, "kind must be 0, 1 or 2"),
    ],
)
def test_bad_arguments_of_a_step(name, value, message):
    arguments = {
        "measures": np.zeros((2, 8)),
        **{field: fields(2, 4) for field in ["state", "rate", "new_state", "new_rate"]},
        "h": np.ones(2),
        "tolerance": np.ones(2),
        "tableau": EULER,
        "mobility": 1.0,
        "kappa": 1.0,
        "grid": (4, NEUMANN, 1.0, 0, 0),
        "potential": QUARTIC.code,
        "kind": 0,
    }
    with pytest.raises(ValueError, match=message):
        backend.kernels_for(torch.zeros(1)).implicit_step(*(arguments | {name: value}).values())


def test_bad_arguments_of_a_solve():
    def solve(unstable, tau, members=2):
        x, force = fields(2, members, 4)
        backend.kernels_for(torch.zeros(1)).solve_lines(
            x, unstable, force, force + 1, tau, 1.0, (4, NEUMANN, 1.0, 0, 0), 0
        )

    solve(None, np.ones(2))
    solve(np.ones(0), np.ones(0), members=0)
    with pytest.raises(ValueError, match="unstable must be of the shape"):
        solve(np.ones(1), np.ones(2))
    with pytest.raises(ValueError, match="tau must be at least"):
        solve(None, np.zeros(2))
