"""The semi-discrete equations as dense matrices, integrated by SciPy. Nothing here uses acfast's numerics."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
import oracle
import scipy.fft
import scipy.integrate
import scipy.linalg

import acfast as ac


def polynomial(*coefficients):
    """`F`, `F'` and `F''`, from the coefficients of `F`, lowest power first."""
    series = np.polynomial.Polynomial(coefficients)
    return tuple(functools.partial(np.polyval, series.deriv(order).coef[::-1]) for order in range(3))


DOUBLE_WELL = polynomial(0.25, 0, -0.5, 0, 0.25)


def flory_huggins(theta, theta_c):
    """`F`, `F'` and `F''`. Within 1e-8 of ±1, `F'` goes on as a straight line, for the integrator's trial steps."""

    def inside(u):
        return np.minimum(np.maximum(u, 1e-8 - 1), 1 - 1e-8)

    def value(u):
        v = inside(u)
        return theta / 2 * ((1 + v) * np.log1p(v) + (1 - v) * np.log1p(-v)) - theta_c / 2 * v * v

    def first(u):
        v = inside(u)
        return theta * (np.arctanh(v) + (u - v) * 5e7) - theta_c * u

    return value, first, lambda u: theta / (1 - inside(u) ** 2) - theta_c


def _second_derivative(n, dx, bc, spectral):
    """The matrix of one axis, and what its wall values add."""
    walls = bc if isinstance(bc, ac.Dirichlet) else ac.Dirichlet()
    if not spectral:
        line, linear = (
            ac.Grid(n, bc=b, spacing=dx) for b in (bc, bc if isinstance(bc, str) else "dirichlet")
        )
        return oracle.laplacian(np.eye(n), linear), oracle.laplacian(np.zeros(n), line)
    k = np.arange(n)
    name, half_waves = {"periodic": ("fft", 2 * np.minimum(k, n - k)), "neumann": ("dct", k)}.get(
        bc, ("dst", k + 1)
    )
    coefficients = getattr(scipy.fft, name)(np.eye(n)) * -((np.pi * half_waves / (n * dx)) ** 2)
    matrix = getattr(scipy.fft, "i" + name)(coefficients).real
    return matrix, -matrix @ (walls.low + (walls.high - walls.low) * (k + 0.5) / n)


def laplacian(grid, no_flux=False):
    """`L` and `b` of `Δu = L u + b`, for a flattened field. `no_flux` puts Neumann walls for Dirichlet ones."""
    matrix, walls = np.zeros((1, 1)), np.zeros(1)
    for n, dx, bc in zip(grid.shape, grid.spacing, grid.bc, strict=True):
        line, ends = _second_derivative(
            n, dx, "neumann" if no_flux and bc != "periodic" else bc, grid.spectral
        )
        matrix = np.kron(matrix, np.eye(n)) + np.kron(np.eye(len(matrix)), line)
        walls = np.add.outer(walls, ends).ravel()
    return matrix, walls


def coords(grid):
    """The positions on each axis, flattened."""
    axes = [
        low + (np.arange(n) + (bc != "periodic") / 2) * dx
        for n, dx, bc, (low, _) in zip(grid.shape, grid.spacing, grid.bc, grid.bounds, strict=True)
    ]
    return [x.ravel() for x in np.meshgrid(*axes, indexing="ij")]


@dataclasses.dataclass
class Problem:
    """`u_t = G (S - M μ)` with `μ = F'(u) - ε² Δu`, for one flattened field of order one.

    Attributes:
        kind: `"allen-cahn"`, `"conserved"` or `"cahn-hilliard"`, whose `G` is 1, 1 less the mean, and `-Δ`.
        potential: `F`, `F'` and `F''`.
        source: `S(t)`, a number or a flattened field.
        breaks: The times at which the source jumps, or between which it has a pulse.
    """

    kind: str
    grid: ac.Grid
    eps: float
    mobility: float = 1.0
    potential: tuple[Callable, Callable, Callable] = DOUBLE_WELL
    source: Callable = lambda t: 0.0
    breaks: tuple[float, ...] = ()

    def __post_init__(self):
        self._laplacian, self._walls = laplacian(self.grid)
        self._flux = -laplacian(self.grid, no_flux=True)[0] if self.kind == "cahn-hilliard" else None
        self._diffusion = self.mobility * self.eps**2 * self._g(self._laplacian)

    def _g(self, columns):
        if self.kind == "cahn-hilliard":
            return self._flux @ columns
        return columns - columns.sum(0) / len(columns) if self.kind == "conserved" else columns

    def rate(self, t, u):
        mu = self.potential[1](u) - self.eps**2 * (self._laplacian @ u + self._walls)
        return self._g(self.source(t) - self.mobility * mu)

    def jacobian(self, u):
        bulk = self.mobility * self.potential[2](u)
        return self._diffusion - (
            self._flux * bulk if self.kind == "cahn-hilliard" else self._g(np.diag(bulk))
        )

    def mean_energy(self, t, u):
        """The energy for each point, with the work of the source, and up to a constant that the walls add."""
        gradients = -(self.eps**2) * u * (self._laplacian @ u / 2 + self._walls)
        return np.mean(self.potential[0](u) + gradients - self.source(t) * u / self.mobility)

    def admissible(self, perturbations):
        """Perturbations, in columns, less what would change a conserved mean."""
        return perturbations if self.kind == "allen-cahn" else perturbations - perturbations.mean(0)

    def growth_rate(self, u):
        """That of the fastest growing perturbation of `u`. A conserved mean counts as one that decays."""
        decay = 0 if self.kind == "allen-cahn" else self.mobility / len(u)
        return scipy.linalg.eigvals(self.jacobian(u) - decay).real.max()

    def solve(self, u0, times, rtol=1e-8):
        """The field at `times`, of which the first is that of `u0`, in the shape `(times, *u0.shape)`."""
        times = np.asarray(times, float)
        return Path(self, oracle.array(u0).ravel(), times[0], times[-1], rtol)(times).reshape(-1, *u0.shape)


class Path:
    """A solution by LSODA, which starts afresh at each break of the source.

    The unknowns are the mean and the deviation from it, so that a faint pattern is followed as closely as a strong one.

    Attributes:
        accuracy: The absolute error that round-off and the tolerance may leave in a field that has all but vanished.
        steps: The times that the integrator stepped to.
    """

    def __init__(self, problem, u0, start, end, rtol=1e-8):
        self.problem, self._rtol = problem, rtol
        self._atol = 0.1 * rtol * max(u0.std(), 1e-4)
        self.accuracy = 10 * self._atol
        self._edges = [start, *sorted(t for t in problem.breaks if start < t < end), end]
        self._pieces, steps, y = [], [], _split(u0)
        for a, b in itertools.pairwise(self._edges):
            piece = self._integrate(y, a, b)
            self._pieces.append(piece.sol)
            steps.append(a + piece.t)
            y = piece.y[:, -1]
        self.steps = np.concatenate(steps)

    def _integrate(self, y, a, b):
        margin = 1e-9 * (b - a)  # keeps the source on this side of a jump

        def rate(s, y):
            return _split(self.problem.rate(min(max(a + s, a + margin), b - margin), y[0] + y[1:]))

        def jacobian(s, y):
            matrix = self.problem.jacobian(y[0] + y[1:])
            return _split(np.column_stack([matrix.sum(1), matrix]))

        first_step = min(1e-6 * (b - a), 1e-2 / np.abs(jacobian(0, y)).max())
        options = {"rtol": self._rtol, "atol": self._atol, "jac": jacobian, "first_step": first_step}
        piece = scipy.integrate.solve_ivp(rate, (0, b - a), y, "LSODA", dense_output=True, **options)
        assert piece.success, piece.message
        return piece

    def __call__(self, times):
        numbers = np.searchsorted(self._edges[1:-1], times)
        y = np.concatenate(
            [self._pieces[k](times[numbers == k] - self._edges[k]).T for k in np.unique(numbers)]
        )
        return y[:, :1] + y[:, 1:]


def _split(u):
    mean = u.sum(0, keepdims=True) / len(u)
    return np.concatenate([mean, u - mean])


def magnification(problem, times, fields, sizes):
    """How much the tangent equation magnifies a perturbation, relative to each of several sizes of the field.

    This is the largest `‖Φ(t, s)‖ size(s) / size(t)` over all `s ≤ t`, for the propagator `Φ`. Noise that is added all
    the way finds the directions in which `Φ(t, ·)` is largest, and the transpose takes those back to each `s`. That is
    one step of the power method, so the result errs on the low side.

    Args:
        problem: What `fields` solve.
        times: Rising times, between which the field changes little.
        fields: The field at those times.
        sizes: Positive numbers of the shape `(measures, times)`, which the result has too.
    """
    rng, (measures, count), n = np.random.default_rng(0), sizes.shape, fields.shape[1]
    steps = [
        _tangent_step(problem.jacobian((u + v) / 2), h)
        for u, v, h in zip(fields, fields[1:], np.diff(times), strict=False)
    ]
    probes = np.zeros((n, count, measures))
    for k, step in enumerate(steps):
        noise = rng.standard_normal((n, measures)) * sizes[:, k]
        probes[:, k + 1] = step(problem.admissible(probes[:, k] + noise))
    probes /= np.linalg.norm(probes, axis=0) + 1e-300
    largest = sizes.copy()
    for k in reversed(range(count - 1)):
        later = problem.admissible(steps[k](probes[:, k + 1 :].reshape(n, -1), transposed=True))
        probes[:, k + 1 :] = later.reshape(n, -1, measures)
        growth = np.linalg.norm(probes[:, k + 1 :], axis=0).max(1)
        largest[:, k + 1 :] = np.maximum(largest[:, k + 1 :], growth * sizes[:, k, None])
    return largest / sizes


def _tangent_step(jacobian, h):
    """`exp(h J)`, by two steps of the L-stable SDIRK scheme of order two."""
    gamma = 1 - math.sqrt(0.5)
    factors = scipy.linalg.lu_factor(np.eye(len(jacobian)) - gamma * h / 2 * jacobian, check_finite=False)

    def step(v, transposed=False):
        solve = functools.partial(scipy.linalg.lu_solve, factors, trans=int(transposed), check_finite=False)
        for _ in range(2):
            v = solve(v + (1 - gamma) / gamma * (solve(v) - v))
        return v

    return step
