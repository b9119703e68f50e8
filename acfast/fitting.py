"""Finds a model's parameters from frames, by the prediction error method."""

import dataclasses
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from acfast import _checks
from acfast._fit_filter import Filter
from acfast._fit_search import Search
from acfast._frames import as_array
from acfast.formulas.syntax import nearest
from acfast.model import Model
from acfast.solution import Solution
from acfast.solvers import DEFAULT_RTOL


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
    rtol: float = DEFAULT_RTOL,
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
        rtol: That of the run that decides the result. The search takes ten times as much.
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
        warnings.filterwarnings("ignore", "the grid is too coarse")  # a trial's interfaces may be thin
        frames = _filter(model, run, u0)
        search = Search(model, _starts(model, unknown), frames, rtol, options, steps)
        search.converge()
        found = search.estimate()
    values, errors = (dict(zip(search.names, x.tolist(), strict=True)) for x in (found.values, found.errors))
    noise = {name: math.sqrt(variance) for name, variance in frames.variances.items()}
    fitted = model.with_parameters(**values)
    result = Fit(values, errors, noise, found.misfit, found.undetermined, found.correlations, fitted)
    if not found.has_converged:
        last = ", ".join(f"{name} = {value:.6g}" for name, value in values.items())
        remedy = "raise max_steps" if search.steps <= 0 else "lower rtol"
        raise FitError(f"the fit did not converge, and stopped at {last}; start nearer, or {remedy}", result)
    for doubt in _doubts(result, found.growth):
        warnings.warn(doubt, FitWarning, stacklevel=3)  # past the wrapper of no_grad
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
