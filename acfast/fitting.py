"""Finds a model's parameters from frames, by the prediction error method."""

import contextlib
import dataclasses
import math
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse.csgraph
import torch

from acfast import _checks
from acfast._filter import Fields, Filter
from acfast._frames import as_array
from acfast.formulas.syntax import nearest
from acfast.model import Model
from acfast.solution import Solution
from acfast.solvers import SolverError, simulate

_LINEAR = 1 / 30  # of its start: above this a parameter changes by factors, and below it may change its sign
_ROUNDS = 8  # of tuning the filter and fitting again
_DRAWS = 32  # of the noise, for the uncertainties
_TILES = 32
_SOLVER = 1e-3  # the error that frames from a solver may have, relative to the field's variation
_VALUES = 2**23  # in the innovations of one batched run


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """What `fit` has found.

    Attributes:
        parameters: The value of each unknown.
        uncertainties: Their standard errors, which are infinite for those that are `undetermined`.
        noise: The standard deviation of the noise in each measured field.
        misfit: How far the frames are from their predictions, over what that noise and the solver's error explain.
            It is near 1 or below for a good fit.
        undetermined: Groups of unknowns that the frames cannot tell apart. One that is alone has no effect on them.
        correlations: Those of the errors, in the order of `parameters`.
        model: The model with these values.
    """

    parameters: dict[str, float]
    uncertainties: dict[str, float]
    noise: dict[str, float]
    misfit: float
    undetermined: tuple[tuple[str, ...], ...]
    correlations: np.ndarray = dataclasses.field(repr=False)
    model: Model = dataclasses.field(repr=False)


class FitError(RuntimeError):
    """A fit did not converge. Its `fit` holds the last values."""

    def __init__(self, message: str, fit: Fit | None = None) -> None:
        super().__init__(message)
        self.fit = fit


class FitWarning(UserWarning):
    """The frames do not determine an unknown, or the model does not explain them."""


@torch.no_grad()
def fit(
    model: Model,
    run: Solution,
    unknown: str | Sequence[str],
    *,
    u0: Any = None,
    rtol: float = 1e-5,
    max_steps: int = 100,
    **options: Any,
) -> Fit:
    """The values of the parameters `unknown` with which `model` best predicts each frame from those before it.

    Args:
        model: Its values are the first guess, and set each unknown's scale.
        run: The frames, their times and their grid. They may be noisy, hold NaN where nothing was measured, and lack
            whole fields. All members of a batch share the unknowns.
        unknown: Names of parameters.
        u0: The fields that are known exactly at the first time, as `simulate` takes them. A field that `run` lacks
            needs this. The others start from the first frame, which is taken to be as noisy as the rest.
        rtol: That of the runs.
        max_steps: The most Gauss-Newton steps to try.
        options: More for `simulate`, such as `device`, or the `scheme` and `dt` that made the frames.

    Raises:
        FitError: If it does not converge.

    Warns:
        FitWarning: If the frames do not determine an unknown, or the model does not explain them.
    """
    if not isinstance(model, Model) or not isinstance(run, Solution):
        raise TypeError(
            f"fit takes a Model and a Solution, not {type(model).__name__} and {type(run).__name__}"
        )
    rtol, steps = _checks.positive("rtol", rtol), _checks.integer("max_steps", max_steps, least=1)
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "the grid is too coarse"
        )  # for a trial, or as it was for the frames
        problem = _Problem(model, _starts(model, unknown), _filter(model, run, u0), options, steps)
        problem.descend(10 * rtol, is_rough=True)
        for _ in range(_ROUNDS):
            problem.tune(rtol)
            if not problem.descend(rtol) and not problem.finds_first_frame_exact(rtol):
                break
        result, remaining, growth = problem.result(rtol)
    if remaining > 1:
        values = ", ".join(f"{name} = {value:.6g}" for name, value in result.parameters.items())
        remedy = "raise max_steps" if problem.steps <= 0 else "lower rtol"
        raise FitError(
            f"the fit did not converge, and stopped at {values}; start nearer, or {remedy}", result
        )
    for doubt in _doubts(result, growth):
        warnings.warn(doubt, FitWarning, stacklevel=3)
    return result


def _doubts(result: Fit, growth: float) -> Iterator[str]:
    for *others, last in result.undetermined:
        if others:
            yield f"the frames cannot tell {', '.join(others)} and {last} apart; fix one of them"
        else:
            yield f"the frames do not depend on {last}"
    if result.misfit > 2:
        yield (
            f"the frames are {result.misfit:.3g} times as far from the fit as their noise explains; the model may be "
            "wrong, the first guess too far off, the gaps too wide, or the noise not independent from point to point"
        )
    elif growth > 0.2:
        yield (
            f"between frames, the noise grows to {growth:.0%} of a field's variation, so the values may be biased; "
            "give closer frames, or an exact start as u0"
        )


def _starts(model: Model, unknown: str | Sequence[str]) -> dict[str, float]:
    starts = {}
    for name in [unknown] if isinstance(unknown, str) else unknown:
        if name not in model.parameters:
            raise ValueError(f"the model has no parameter {name!r}; {nearest(str(name), model.parameters)}")
        if len(values := np.unique(as_array(model.parameters[name]))) != 1:
            raise ValueError(f"all members share an unknown, so {name} must start as one number")
        starts[name] = float(values[0])
    if not starts:
        raise ValueError("unknown must name at least one parameter")
    return starts


def _filter(model: Model, run: Solution, u0: Any) -> Filter:
    times, shape = as_array(run.t).astype(float), (*run.batch, *run.grid.shape)
    if len(times) < 2 or not (np.diff(times) > 0).all():
        raise ValueError(f"a fit needs two or more frames at rising times, not those at {times}")
    given = dict(run.fields)
    if len(given) == len(model.fields) == 1:
        given = dict(zip(model.fields, given.values(), strict=True))
    if u0 is not None and not isinstance(u0, Mapping):
        if len(model.evolving) > 1:
            raise TypeError(f"u0 must be a dict of some of the fields {', '.join(model.evolving)}")
        u0 = {model.evolving[0]: u0}
    for source, names in ("run", given), ("u0", u0 or {}):
        if strange := [name for name in names if name not in model.fields]:
            raise ValueError(
                f"{source} has the field {strange[0]}, but the model has {', '.join(model.fields)}"
            )
    frames, known = {}, {}
    for name, values in given.items():
        array: np.ndarray = np.ma.filled(
            np.ma.asarray(values if np.ma.isMA(values) else as_array(values), float), np.nan
        )
        if array.shape != (expected := (*run.batch, len(times), *run.grid.shape)):
            raise ValueError(f"the frames of {name} must have the shape {expected}, not {array.shape}")
        if np.isinf(array).any():
            raise ValueError(
                f"the frames of {name} hold infinite values; write NaN for what was not measured"
            )
        if np.isfinite(array).any():
            frames[name] = np.moveaxis(array, len(run.batch), 0)
    if not any(np.isfinite(y[1:]).any() for y in frames.values()):
        raise ValueError("the run holds no measured value after its first frame")
    for name, values in (u0 or {}).items():
        try:
            known[name] = np.broadcast_to(as_array(values).astype(float), shape)
        except ValueError:
            raise ValueError(f"u0's {name} must fit the shape {shape}, not {np.shape(values)}") from None
    for name in model.evolving:
        if name not in known and not (
            name in frames and np.isfinite(frames[name][0]).reshape(-1, run.grid.size).any(1).all()
        ):
            raise ValueError(
                f"the first frame does not show {name}, so give its start, as in u0={{{name!r}: ...}}"
            )
    return Filter(run.grid, times, frames, known, model.evolving)


class _Arrived(Exception):
    """A further step would gain nothing that the noise does not hide."""


class _Problem:
    """The least squares in `z`, where each unknown is its unit times `sinh(z)`."""

    def __init__(
        self, model: Model, starts: dict[str, float], filter: Filter, options: dict[str, Any], steps: int
    ) -> None:
        self._model, self._names, self._filter, self._options = model, list(starts), filter, options
        self.steps, start = steps, np.array(list(starts.values()))
        self._units = np.where(start == 0, 1.0, abs(start) * _LINEAR)
        self._z = np.arcsinh(start / self._units)
        self._last: tuple[tuple[bytes, float], Fields] | None = None
        for index in np.flatnonzero(start == 0).tolist():
            self._find_unit(index)

    def tune(self, rtol: float) -> None:
        self._filter.tune(self._innovations_at(self._z, rtol))
        self._last = None

    def finds_first_frame_exact(self, rtol: float) -> bool:
        """Whether it predicts clearly better as it stands than without its supposed noise. Then it stays so."""
        if self._filter.is_first_exact:
            return False
        self._filter.is_first_exact, other = True, self._r
        with contextlib.suppress(SolverError, ValueError):
            other = self._residuals(self._z[None], rtol)[0]
            other -= self._jacobian @ np.linalg.lstsq(self._jacobian, other, 1e-6)[0]
        gain = self._r @ self._r - other @ other
        self._filter.is_first_exact = bool(
            gain > max(np.sum((self._r - other) ** 2) / 2, 25 * np.mean(self._r**2))
        )
        self._last = None if self._filter.is_first_exact else self._last
        return self._filter.is_first_exact

    def descend(self, rtol: float, is_rough: bool = False) -> bool:
        """Takes Gauss-Newton steps in a trust region, and tells whether they went further than the noise."""
        origin = self._z
        first = self._filter.residuals(self._innovations_at(origin, rtol))[0]

        def residuals(step: np.ndarray) -> np.ndarray:
            self.steps -= bool(step.any())
            try:
                return self._filter.residuals(self._innovations_at(origin + step, rtol))[0]
            except (SolverError, ValueError):  # the model does not run there, so the trust region shrinks
                return np.full_like(first, np.inf)

        def jacobian(step: np.ndarray) -> np.ndarray:
            self._z, h = origin + step, math.sqrt(rtol)
            self._r = r = self._filter.residuals(self._innovations_at(self._z, rtol))[0]
            self._jacobian = (self._residuals(self._z + h * np.eye(len(step)), rtol) - r).T / h
            further = np.linalg.lstsq(self._jacobian, r, 1e-6)[0]
            gain = np.sum((self._jacobian @ further) ** 2)
            if (
                gain <= (0.01 if is_rough else 0.05 / len(r)) * (r @ r)
                or abs(further).max() < rtol
                or self.steps <= 0
            ):
                raise _Arrived
            return self._jacobian

        with contextlib.suppress(_Arrived):
            scipy.optimize.least_squares(
                residuals,
                np.zeros_like(origin),
                jacobian,
                ftol=None,
                xtol=1e-2,
                gtol=None,
                max_nfev=max(self.steps, 1) + 1,
            )
        moved = self._jacobian @ (self._z - origin)
        return bool(moved @ moved > np.mean(self._r**2) and abs(self._z - origin).max() > 10 * rtol)

    def result(self, rtol: float) -> tuple[Fit, float, float]:
        """With the step that remains to be taken, in standard errors, and the size to which the noise grows."""
        z, r, h = self._z, self._r, 3 * math.sqrt(rtol)
        innovations = self._innovations_at(z, rtol)
        ahead, behind = np.split(
            self._residuals(z + h * np.vstack([np.eye(len(z)), -np.eye(len(z))]), rtol), 2
        )
        inverse, null = _pseudoinverse((ahead - behind).T / (2 * h), self._jacobian)

        # The noise reaches a residual directly and through the restarts, so fresh noise is sent the same way.
        rng = np.random.default_rng([zlib.crc32(y[-1].tobytes()) for y in self._filter.frames.values()])
        shifts, expected = [], np.array(_SOLVER**2)
        for part in self._parts(np.tile(z, (_DRAWS, 1))):
            changes = {f: each - innovations[f] for f, each in self._innovations(part, rtol, rng).items()}
            shifts.append(self._filter.residuals(changes) @ inverse.T)
            expected = expected + self._filter.squares(changes) * len(part) / _DRAWS
        misfit = max(self._filter.squares(innovations) / expected)
        draws = np.concatenate(shifts)
        by_noise = np.atleast_2d(np.cov(draws.T))
        # The scatter among tiles also shows errors that are not white noise (a cluster-robust sandwich).
        tiles = self._filter.tiles(_TILES)
        scores = np.array([np.bincount(tiles, row * r) for row in inverse])[:, np.unique(tiles)]
        by_tiles = np.atleast_2d(np.cov(scores, bias=scores.shape[1] < 2)) * scores.shape[1]
        solver = self._residuals(z[None], 10 * rtol)[0] - r
        # Through the model's nonlinearity, noise also shifts the mean. That is taken out, but only to first order.
        bias = draws.mean(0)
        systematic = bias**2 + (inverse @ solver) ** 2 + rtol**2
        spread = np.sqrt(np.maximum(by_noise.diagonal(), by_tiles.diagonal()) + systematic)

        links = abs(null @ null.T) > 1e-2
        is_free, labels = links.diagonal(), scipy.sparse.csgraph.connected_components(links)[1]
        groups = [
            tuple(n for n, own in zip(self._names, labels, strict=True) if own == label)
            for label in np.unique(labels[is_free])
        ]
        values = dict(zip(self._names, (self._units * np.sinh(z - bias)).tolist(), strict=True))
        errors = np.where(is_free, np.inf, spread * self._units * np.cosh(z))
        sizes = np.sqrt(by_noise.diagonal())
        with np.errstate(invalid="ignore"):
            correlations = by_noise / np.outer(sizes, sizes)
        result = Fit(
            values,
            dict(zip(self._names, errors.tolist(), strict=True)),
            {name: math.sqrt(variance) for name, variance in self._filter.variances.items()},
            math.sqrt(misfit),
            tuple(groups),
            correlations,
            self._model.with_parameters(**values),
        )
        growth = max(expected - 1.2 * self._filter.noise_squares())
        return result, float(np.max(abs(inverse @ r) / spread)), math.sqrt(max(growth, 0))

    def _find_unit(self, index: int) -> None:
        """A start of 0 tells no scale, so take the least power of ten that has an effect."""
        z, rtol = self._z.copy(), 1e-4
        before, z[index] = self._residuals(self._z[None], rtol), math.asinh(1)
        for unit in np.logspace(-40, 40, 41):
            self._units[index] = unit
            if (change := np.sqrt(np.mean((self._residuals(z[None], rtol) - before) ** 2))) > 3e-5:
                self._units[index] *= min(1e-2 / change, 100)
                return
        self._units[index] = 1

    def _residuals(self, z: np.ndarray, rtol: float) -> np.ndarray:
        return np.concatenate(
            [self._filter.residuals(self._innovations(part, rtol)) for part in self._parts(z)]
        )

    def _parts(self, z: np.ndarray) -> list[np.ndarray]:
        size = sum(y.size for y in self._filter.frames.values())
        return np.array_split(z, min(len(z), math.ceil(len(z) * size / _VALUES)))

    def _innovations_at(self, z: np.ndarray, rtol: float) -> Fields:
        key = z.tobytes(), rtol
        if self._last is None or self._last[0] != key:
            self._last = key, self._innovations(z[None], rtol)
        return self._last[1]

    def _innovations(self, z: np.ndarray, rtol: float, rng: np.random.Generator | None = None) -> Fields:
        """Each row of `z` is a copy of the run, on a new first batch axis."""
        model, grid, batch = self._model, self._filter.grid, (len(z), *self._filter.batch)
        columns = (self._units * np.sinh(z)).T.reshape(-1, len(z), *[1] * (len(batch) - 1))
        values = {name: as_array(value) for name, value in model.parameters.items() if np.ndim(value)}
        values |= dict(zip(self._names, columns, strict=True))
        model = model.with_parameters(**{name: np.broadcast_to(v, batch) for name, v in values.items()})
        if batched := {name: c for name, c in model.coefficients.items() if np.ndim(c) > grid.ndim}:
            copied = {
                name: np.broadcast_to(as_array(c), (*batch, *grid.shape)) for name, c in batched.items()
            }
            model = model.replace(coefficients={**model.coefficients, **copied})

        def advance(state: Fields, start: float, end: float) -> Fields:
            run = simulate(model, grid, state, end, t_start=start, rtol=rtol, **self._options)
            return {name: run[name].take(-1, len(batch)) for name in model.fields}

        return self._filter.innovations(advance, len(z), rng)


def _pseudoinverse(jacobian: np.ndarray, cruder: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the null space, as columns. That has each direction whose effect a `cruder` Jacobian does not confirm."""
    norms = np.linalg.norm(jacobian, axis=0)
    norms[norms == 0] = 1
    left, values, right = np.linalg.svd(jacobian / norms, full_matrices=False)
    errors = np.linalg.norm((cruder - jacobian) / norms @ right.T, axis=0)
    is_real = values > np.maximum(2 * errors, 1e-6)
    return (right[is_real] / values[is_real, None] / norms).T @ left[:, is_real].T, right[~is_real].T
