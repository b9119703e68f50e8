"""From a model, a grid and the fields that a user starts with, to a system and its first state."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._arrays import aligned, as_field, as_tensor
from acfast._closures import Closure
from acfast._members import on_host
from acfast.compiler.function import Setting, symbols_in
from acfast.formulas.calculus import GEOMETRY, Space, coordinate, geometry, interior
from acfast.formulas.discretisation import Discretisation, discretised
from acfast.formulas.graph import in_order
from acfast.formulas.syntax import nearest
from acfast.formulas.translation import GUESS
from acfast.grid import Grid, require_grid
from acfast.model import Model
from acfast.ops.modes import along
from acfast.systems.compiled import ModelSystem
from acfast.systems.domain import first_failure

_GUESSES = (0.5, 0.0, 1.0, 1e-3, -0.5)


def starts_of(model: Model, u0: Any) -> dict[str, Any]:
    """By field, as they were given. One for a group serves each of its fields."""
    if not isinstance(u0, Mapping):
        if len(model.evolving) > 1:
            raise TypeError(
                f"u0 must be a dict with a start for each of the fields {', '.join(model.evolving)}"
            )
        return {model.evolving[0]: u0}
    for name in u0.keys() - {*model.fields, *model.groups}:
        raise ValueError(
            f"u0 has a start for {name!r}, which is no field; {nearest(str(name), model.fields)}"
        )
    starts = {
        field: u0[name] for name, group in model.groups.items() if name in u0 for field in group
    } | dict(u0)
    for field in (field for field in model.evolving if field not in starts):
        key = next(
            (key for key in model.rates if field in model.groups.get(key.partition("[")[0], ())), field
        )
        raise ValueError(f"u0 has no start for the field {field!r}, whose rate is {model.rates[key]!r}")
    return {field: starts[field] for field in model.fields if field in starts}


def bound(
    model: Model, grid: Grid, given: Mapping[str, Any], device: Any, t: float
) -> tuple[ModelSystem, Tensor, tuple[int, ...]]:
    """The system, its state at the time `t`, and the shape of the batch."""
    graphs = discretised(model.definition, Space.of(require_grid(grid)))
    starts, batch = _fields(given, grid, device)
    if not batch and (batch := _batch_of(model, grid)):
        starts = {name: x.expand(math.prod(batch), *grid.shape) for name, x in starts.items()}
    u = torch.stack([starts[field] for field in model.evolving], 1)
    zero, wide = u.new_zeros(()), torch.float32 if u.is_mps else torch.float64
    inputs = _of_the_grid(grid)
    inputs |= {name: _per_member(f"parameter {name}", x, batch, ()) for name, x in model.parameters.items()}
    inputs |= {
        name: _per_member(f"coefficient {name}", x, batch, grid.shape)
        for name, x in model.coefficients.items()
    }
    inputs = {name: x.to(u.device, wide, copy=True) for name, x in inputs.items()}
    inputs |= _statics(graphs, Setting(grid, zero.to(wide), inputs))
    functions = {name: _adapted(name, function, u.dtype) for name, function in model.functions.items()}
    system = ModelSystem(model, graphs, grid, zero, inputs, functions, _fits_float32(graphs, inputs, len(u)))
    if not u.numel():
        return system.with_inputs({GUESS: u.new_zeros(0, len(graphs.equilibria), *grid.shape)}), u, batch
    if graphs.edges:
        system.domain.require_within(u, model.evolving)
    u = system.inside(u)
    with torch.no_grad():
        state = u.detach().to(wide)
        guesses = {GUESS: _guesses(system.to(wide), state, t, starts)} if graphs.equilibria else {}
        system = system.with_inputs(guesses)
        if failure := first_failure(system.to(wide), state, t):
            raise ValueError(f"at the start, {failure}")
    return system, u, batch


def _fields(starts: Mapping[str, Any], grid: Grid, device: Any) -> tuple[dict[str, Tensor], tuple[int, ...]]:
    """Each of the shape `(members, *grid.shape)`, in the widest of their dtypes. A number is a uniform field."""
    is_number = {name: getattr(x, "ndim", _checks.is_sequence(x)) == 0 for name, x in starts.items()}
    given = {
        name: as_tensor(f"the start of {name}", x)
        if is_number[name]
        else as_field(x, grid, f"the start of {name}")
        for name, x in starts.items()
    }
    arrays = [x for name, x in given.items() if not is_number[name]] or list(given.values())
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in arrays))
    where = arrays[0].device if device is None else _checks.device("device", device)
    try:
        shape = torch.broadcast_shapes(grid.shape, *(x.shape for x in arrays))
    except RuntimeError:
        shapes = ", ".join(f"{tuple(x.shape)} for {name}" for name, x in given.items())
        raise ValueError(f"the starts must have one batch shape, but their shapes are {shapes}") from None
    for name, x in given.items():
        if x.numel() and not all(map(math.isfinite, x.detach().aminmax())):
            raise ValueError(f"the start of {name} must be finite, but it holds NaN or infinite values")
    fields = {name: x.to(where, dtype).expand(shape).reshape(-1, *grid.shape) for name, x in given.items()}
    return fields, tuple(shape[: -grid.ndim])


def _batch_of(model: Model, grid: Grid) -> tuple[int, ...]:
    """The longest batch shape among the parameters and coefficients, for starts that have none."""
    shapes = {name: tuple(getattr(x, "shape", ())) for name, x in model.parameters.items()}
    for name in (name for name, shape in shapes.items() if shape == grid.shape != (1,)):
        raise ValueError(
            f"the parameter {name} has the shape of the grid; if it varies in space it is one of the coefficients, "
            "and if it is one number for each member, give u0 that batch shape too"
        )
    batches = [
        *shapes.values(),
        *(tuple(getattr(x, "shape", ()))[: -grid.ndim] for x in model.coefficients.values()),
    ]
    return max((shape for shape in batches if math.prod(shape) != 1), key=len, default=())


def _of_the_grid(grid: Grid) -> dict[str, Tensor]:
    with torch.device("cpu"):
        inputs = {GEOMETRY: torch.tensor([geometry(grid)], dtype=torch.float64)}
        for axis, n in enumerate(grid.shape):
            for each, values in ((coordinate, grid.points(axis)), (interior, torch.arange(n) < n - 1)):
                inputs[each(axis).data[0]] = along(values, 2 + axis, 2 + grid.ndim)[(None,) * (2 + axis)]
    return inputs


def _per_member(what: str, value: Any, batch: tuple[int, ...], core: tuple[int, ...]) -> Tensor:
    """As an input of the shape `(members or 1, 1, *core)`."""
    values = as_tensor(f"the {what}", value)
    if not bool(values.detach().isfinite().all()):
        raise ValueError(f"the {what} must be finite, but it holds NaN or infinite values")
    shape, own = tuple(values.shape), max(values.ndim - len(core), 0)
    try:
        if core and values.ndim and (values.ndim < len(core)):
            raise RuntimeError
        if math.prod(shape[:own]) == 1:
            return values.reshape(shape[own:]).expand(core)[None, None]
        return aligned(f"the {what}", values, batch, len(core)).expand((*batch, *core)).reshape(-1, 1, *core)
    except RuntimeError:
        expected = f"the shape {core} of the grid, with or without" if core else "no axes, or"
        raise ValueError(
            f"the {what} must have {expected} the batch shape {batch} of u0, not {shape}"
        ) from None


def _statics(graphs: Discretisation, setting: Setting) -> dict[str, Tensor]:
    grid, members = setting.grid, max(map(len, setting.inputs.values()))
    leaf, statics = functools.partial(setting.entry, setting.inputs), graphs.statics
    values = setting.interpreter(members)(list(statics.values()), leaf)
    return {
        name: x.expand(len(x), *(n if part.axes >> axis & 1 else 1 for axis, n in enumerate(grid.shape)))[
            :, None
        ]
        for (name, part), x in zip(statics.items(), values, strict=True)
    }


def _fits_float32(graphs: Discretisation, inputs: Mapping[str, Tensor], members: int) -> np.ndarray:
    """The largest magnitude of each number and array must be 0 or moderate, so that no product of a few overflows."""
    sizes = [
        np.array([abs(n.data)])
        for n in in_order(graphs.rates)
        if n.op == "constant" and math.isfinite(n.data)
    ]
    for name, symbols in symbols_in(graphs.rates).items():
        for index in (each.data[1] for each in symbols if name in inputs and len(inputs[name])):
            sizes.append(
                on_host(inputs[name][:, index].detach().abs().reshape(len(inputs[name]), -1).amax(1))
            )
    fits = ((size == 0) | ((size > 1e-6) & (size < 1e6)) for size in sizes)
    return functools.reduce(np.logical_and, fits, np.ones(members, bool))


def _guesses(system: ModelSystem, u: Tensor, t: float, starts: Mapping[str, Tensor]) -> Tensor:
    """The equilibria at the start. Where the user's guesses lead to none, the fields and some numbers are tried."""
    names = system.model.fields[u.shape[1] :]
    trials = [*u.unbind(1), *(torch.full_like(u[:, 0], number) for number in _GUESSES)]
    found = u.new_full((len(u), len(names), *u.shape[2:]), math.nan)
    for k, trial in enumerate([trials[0], *trials]):
        guess = torch.stack([starts[name].to(u) if name in starts and not k else trial for name in names], 1)
        fields = replace(system, inputs={**system.inputs, GUESS: guess}).named(u[:, None], [t])
        found = found.where(found.isfinite(), torch.cat([fields[name] for name in names], 1))
        if bool(found.isfinite().all()):
            break
    return found


def _adapted(name: str, function: Callable[..., Any], dtype: torch.dtype) -> Closure:
    """The solver may work in float64, while a network takes only the dtype of the fields."""
    takes: list[torch.dtype | None] = [None]

    def call(*args: Tensor) -> Tensor:
        try:
            result = function(*(arg.to(takes[0] or arg.dtype, copy=True) for arg in args))
        except RuntimeError:
            if takes[0] or args[0].dtype is dtype is torch.float32:
                raise
            takes[0] = torch.float32 if args[0].dtype is torch.float64 else torch.float64
            return call(*args)
        if not isinstance(result, Tensor) or result.shape != args[0].shape:
            got = f"the shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            raise TypeError(
                f"the function {name} must return a tensor of its arguments' shape {tuple(args[0].shape)}, not {got}"
            )
        return result.to(args[0].dtype)

    return Closure(f"the function {name}", call)
