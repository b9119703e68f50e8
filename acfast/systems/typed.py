"""An equation as a typed model, in which the traces of its potential and its source are terms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from acfast import _traced_potential
from acfast._arrays import as_tensor
from acfast.equations import AllenCahn, Equation
from acfast.formulas import tracing
from acfast.formulas.graph import in_order
from acfast.formulas.tracing import ARGUMENT, Trace
from acfast.grid import Grid, require_grid
from acfast.model import Model
from acfast.potentials import Potential
from acfast.systems import traced_source
from acfast.systems.sources import Function


def as_typed(equation: Equation, grid: Grid, u0: Any, span: tuple[float, float]) -> Model:
    """For one run. A potential without a trace stays a function."""
    start, ndim = as_tensor("u0", u0), require_grid(grid).ndim
    parts: dict[str, Any] = {
        name: dict(getattr(equation, name))
        for name in ("rates", "terms", "parameters", "coefficients", "functions")
    }
    if trace := _traced_potential.checked_trace(equation.potential, start):
        _include(parts, trace, "F", "u", lambda x, _: x.reshape(()))
        parts["energy"] = str(equation.energy).replace("F(u)", "F")
    if isinstance(equation, AllenCahn) and equation.source:
        with torch.device("cpu"):
            coords = [x if start.is_mps else x.to(start.device) for x in grid.coords()]
        function = Function(equation.source, coords, batch := tuple(start.shape[:-ndim]))
        function(span[0])  # raises its own errors
        if not (trace := traced_source.checked_trace(function, *span)):
            raise TypeError(
                "beside a mobility that is a formula, a source must be a Formula, or take t only through arithmetic "
                "and torch's or NumPy's elementary functions, without if, math.*, random numbers or a memory"
            )

        def shaped(x: Tensor, varies: int) -> Tensor:
            return x.reshape((*(batch if len(x) > 1 else ()), *(x.shape[1:] if varies else ())))

        _include(parts, trace, "source", "t", shaped)
        parts["rates"] = {"u": equation.rate_with("source")}
    return equation if parts["terms"] == equation.terms else equation.replace(**parts)


def watching(model: Model, grid: Grid) -> Callable[[], bool]:
    """Says at each call whether a function that a run traces only at its start has changed since the last."""
    calls: list[tuple[Any, ...]] = []
    if isinstance(model, Equation) and isinstance(model.potential, Potential):
        calls.append((model.potential.F,))
    if isinstance(model, AllenCahn) and model.source and isinstance(model.mobility, str):
        calls.append((model.source, *grid.coords()))
    traces = [None if getattr(call[0], "is_pure", False) else tracing.trace(*call) for call in calls]

    def has_changed() -> bool:
        before = traces.copy()
        traces[:] = (old and tracing.trace(*call) for old, call in zip(before, calls, strict=True))
        return any(old and not old.is_like(new) for old, new in zip(before, traces, strict=True))

    return has_changed


def _include(
    parts: dict[str, Any], trace: Trace, name: str, argument: str, shaped: Callable[[Tensor, int], Tensor]
) -> None:
    """As the term `name`, in the place of that function. Its numbers are parameters, so that others compile nothing."""
    names = {ARGUMENT: argument}
    leaves = [n for n in in_order([trace.root]) if not n.args and n is not ARGUMENT]
    for k, leaf in enumerate(tracing.variables_among(leaves, trace.root)):
        value = leaf.data if leaf.op == "constant" else shaped(trace.inputs[leaf.data[1]], leaf.axes)
        names[leaf] = f"{name}_input{k}"
        parts["coefficients" if leaf.axes else "parameters"][names[leaf]] = value
    parts["terms"] |= tracing.as_terms(trace.root, name, names)
    del parts["functions"][name]
