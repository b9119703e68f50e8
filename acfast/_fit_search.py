"""The least squares of a filter's residuals, and the errors of their solution."""

import contextlib
import math
import zlib
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse.csgraph

from acfast._fit_filter import Fields, Filter
from acfast._frames import as_array
from acfast.model import Model
from acfast.solvers import SolverError, simulate

_LINEAR = (
    1 / 30
)  # of its first guess: above this a parameter changes by factors, and below it may change its sign
_RESPONSE, _WIDEST = (
    3e-3,
    3e-2,
)  # of a finite difference: in the fields, relative to their variation, and in z
_ROUNDS = 8  # of tuning the filter and fitting again
_DRAWS = 32  # of the noise, for the uncertainties
_TILES = 32
_SOLVER = 1e-3  # the error that frames from a solver may have, relative to the field's variation
_VALUES = 2**23  # in the innovations of one batched run


class Estimate(NamedTuple):
    """As in `Fit`. `growth` is the size to which the noise grows between frames, relative to a field's variation."""

    values: np.ndarray
    errors: np.ndarray
    correlations: np.ndarray
    undetermined: tuple[tuple[str, ...], ...]
    misfit: float
    growth: float
    has_converged: bool


class _Arrived(Exception):
    """A further step would gain nothing that the noise does not hide."""


class Search:
    """It works in `z`, where each unknown is its unit times `sinh(z)`.

    Attributes:
        steps: How many more it may try.
    """

    def __init__(
        self,
        model: Model,
        guess: dict[str, float],
        frames: Filter,
        rtol: float,
        options: dict[str, Any],
        steps: int,
    ) -> None:
        self._model, self._filter, self._rtol, self._options = model, frames, rtol, options
        self.names, self.steps, start = list(guess), steps, np.array(list(guess.values()))
        self._units = np.where(start == 0, 1.0, abs(start) * _LINEAR)
        self._z, self._probes = np.arcsinh(start / self._units), _WIDEST / 3 * np.eye(len(start))
        self._last: tuple[bytes, Fields] | None = None
        for index in np.flatnonzero(start == 0).tolist():
            self._find_unit(index)

    def converge(self) -> None:
        self._descend(is_rough=True)
        for _ in range(_ROUNDS):
            self._filter.tune(self._innovations_at(self._z))
            self._last = None
            if not self._descend() and not self._finds_first_frame_exact():
                break

    def estimate(self) -> Estimate:
        z, r, frames = self._z, self._r, self._filter
        innovations, probes = self._innovations_at(z), self._probes
        ahead, behind = np.split(self._residuals(z + np.vstack([probes, -probes])), 2)
        inverse, null = _pseudoinverse(np.linalg.solve(2 * probes, ahead - behind).T, self._jacobian)

        # The noise reaches a residual directly and through the restarts, so fresh noise is sent the same way.
        rng = np.random.default_rng([zlib.crc32(y[-1].tobytes()) for y in frames.frames.values()])
        shifts, expected = [], np.array(_SOLVER**2)
        for part in self._parts(np.tile(z, (_DRAWS, 1))):
            changes = {f: each - innovations[f] for f, each in self._innovations(part, rng).items()}
            shifts.append(frames.residuals(changes) @ inverse.T)
            expected = expected + frames.squares(changes) * len(part) / _DRAWS
        draws = np.concatenate(shifts)
        by_noise = np.atleast_2d(np.cov(draws.T))
        # The scatter among tiles also shows errors that are not white noise (a cluster-robust sandwich).
        tiles = frames.tiles(_TILES)
        scores = np.array([np.bincount(tiles, row * r) for row in inverse])[:, np.unique(tiles)]
        by_tiles = scores.var(1, ddof=int(scores.shape[1] > 1)) * scores.shape[1]
        # The search's tolerance shifts the result, and so does noise through the model's nonlinearity. Both are taken
        # out, but only to first order, so they also count as errors.
        finer = frames.residuals(self._innovations(z[None], is_fine=True))[0]
        remaining, solver, bias = inverse @ r, inverse @ (finer - r), draws.mean(0)
        spread = np.sqrt(
            np.maximum(by_noise.diagonal(), by_tiles) + bias**2 + solver**2 + (self._rtol / 4) ** 2
        )
        has_converged = bool((abs(remaining) < 2 * spread + 10 * self._rtol).all())
        z = z - (remaining + solver + bias) * has_converged

        links = abs(null @ null.T) > 1e-2
        is_free, labels = links.any(1), scipy.sparse.csgraph.connected_components(links)[1]
        groups = (np.array(self.names)[labels == label].tolist() for label in np.unique(labels[is_free]))
        with np.errstate(invalid="ignore"):
            correlations = by_noise / np.sqrt(np.outer(by_noise.diagonal(), by_noise.diagonal()))
        return Estimate(
            self._units * np.sinh(z),
            np.where(is_free, np.inf, spread * self._units * np.cosh(z)),
            correlations,
            tuple(map(tuple, groups)),
            math.sqrt(max(frames.squares(innovations) / expected)),
            math.sqrt(max(0, *(expected - 1.2 * frames.noise_squares()))),
            has_converged,
        )

    def _descend(self, is_rough: bool = False) -> bool:
        """Takes Gauss-Newton steps in a trust region, and tells whether they went well beyond the noise."""
        origin = self._z
        first = self._filter.residuals(self._innovations_at(origin))[0]

        def residuals(step: np.ndarray) -> np.ndarray:
            self.steps -= bool(step.any())
            try:
                return self._filter.residuals(self._innovations_at(origin + step))[0]
            except (SolverError, ValueError):  # the model does not run there, so the trust region shrinks
                return np.full_like(first, np.inf)

        def jacobian(step: np.ndarray) -> np.ndarray:
            self._linearise(origin + step)
            further = np.linalg.lstsq(self._jacobian, self._r, 1e-6)[0]
            gain = np.sum((self._jacobian @ further) ** 2) / (self._r @ self._r or 1)
            is_slight = gain <= (0.01 if is_rough else 0.25 / len(first)) or abs(further).max() < self._rtol
            if is_slight or self.steps <= 0:
                raise _Arrived
            return self._jacobian

        limits = {"ftol": None, "xtol": 1e-2, "gtol": None, "max_nfev": max(self.steps, 1) + 1}
        with contextlib.suppress(_Arrived):
            scipy.optimize.least_squares(residuals, np.zeros_like(origin), jacobian, **limits)
        moved = self._jacobian @ (self._z - origin)
        return bool(moved @ moved > 9 * np.mean(self._r**2) and abs(self._z - origin).max() > 10 * self._rtol)

    def _linearise(self, z: np.ndarray) -> None:
        """The next differences follow the singular vectors, so that no strong direction's error hides a weak one."""
        innovations = self._innovations_at(z)
        self._z, self._r = z, self._filter.residuals(innovations)[0]
        self._jacobian = np.linalg.solve(self._probes, self._residuals(z + self._probes) - self._r).T
        squares, directions = np.linalg.eigh(self._jacobian.T @ self._jacobian)
        if (unweighted := self._filter.squares(innovations).sum()) > 0:
            wanted = _RESPONSE**2 * (self._r @ self._r) / unweighted
            sizes = np.sqrt(wanted / squares.clip(wanted / _WIDEST**2))
            self._probes = sizes.clip(1e-8)[:, None] * directions.T

    def _finds_first_frame_exact(self) -> bool:
        """Whether it predicts clearly better as it stands than without its supposed noise. Then it stays so."""
        if self._filter.is_first_exact:
            return False
        self._filter.is_first_exact, r, other = True, self._r, self._r
        with contextlib.suppress(SolverError, ValueError):
            other = self._residuals(self._z[None])[0]
            other -= self._jacobian @ np.linalg.lstsq(self._jacobian, other, 1e-6)[0]
        is_better = bool(r @ r - other @ other > max(np.sum((r - other) ** 2) / 2, 25 * np.mean(r**2)))
        self._filter.is_first_exact, self._last = is_better, None if is_better else self._last
        return is_better

    def _find_unit(self, index: int) -> None:
        """A guess of 0 tells no scale, so take the least that has an effect."""
        z = self._z.copy()
        before, z[index] = self._residuals(self._z[None]), math.asinh(1)
        for unit in np.logspace(-40, 40, 41):
            self._units[index] = unit
            if (change := np.sqrt(np.mean((self._residuals(z[None]) - before) ** 2))) > 1e-4:
                self._units[index] *= 1e-2 / change
                return
        self._units[index] = 1

    def _residuals(self, z: np.ndarray) -> np.ndarray:
        return np.concatenate([self._filter.residuals(self._innovations(part)) for part in self._parts(z)])

    def _parts(self, z: np.ndarray) -> list[np.ndarray]:
        size = sum(y.size for y in self._filter.frames.values())
        return np.array_split(z, min(len(z), math.ceil(len(z) * size / _VALUES)))

    def _innovations_at(self, z: np.ndarray) -> Fields:
        if self._last is None or self._last[0] != z.tobytes():
            self._last = z.tobytes(), self._innovations(z[None])
        return self._last[1]

    def _innovations(
        self, z: np.ndarray, rng: np.random.Generator | None = None, is_fine: bool = False
    ) -> Fields:
        """Each row of `z` is a copy of the run, on a new first batch axis."""
        model, grid, batch = self._model, self._filter.grid, (len(z), *self._filter.batch)
        columns = (self._units * np.sinh(z)).T.reshape(-1, len(z), *[1] * (len(batch) - 1))
        values = {name: as_array(value) for name, value in model.parameters.items() if np.ndim(value)}
        values |= dict(zip(self.names, columns, strict=True))
        model = model.with_parameters(**{name: np.broadcast_to(v, batch) for name, v in values.items()})
        if batched := {name: as_array(c) for name, c in model.coefficients.items() if np.ndim(c) > grid.ndim}:
            copied = {name: np.broadcast_to(c, (*batch, *grid.shape)) for name, c in batched.items()}
            model = model.replace(coefficients={**model.coefficients, **copied})
        options = {"rtol": self._rtol * (1 if is_fine else 10), **self._options}

        def advance(state: Fields, start: float, end: float) -> Fields:
            run = simulate(model, grid, state, end, t_start=start, **options)
            return {name: run[name].take(-1, len(batch)) for name in model.fields}

        return self._filter.innovations(advance, len(z), rng)


def _pseudoinverse(jacobian: np.ndarray, cruder: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the null space, as columns. That has each direction whose effect a `cruder` Jacobian does not confirm."""
    left, values, right = np.linalg.svd(jacobian, full_matrices=False)
    errors = (cruder - jacobian) @ right.T
    is_real = np.zeros(len(values), bool)
    for k, value in enumerate(values):  # an error that stronger directions can make up for hides nothing
        error = errors[:, k] - left[:, is_real] @ (left[:, is_real].T @ errors[:, k])
        is_real[k] = value > max(2 * np.linalg.norm(error), 1e-7 * values[0])
    return (right[is_real] / values[is_real, None]).T @ left[:, is_real].T, right[~is_real].T
