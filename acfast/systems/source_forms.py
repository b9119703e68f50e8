"""How a traced source is evaluated in a step: as a sum of fixed fields with amplitudes, or else in compiled code."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values
from acfast.compiler import function as compiled
from acfast.formulas import tracing
from acfast.formulas.graph import EVERY_AXIS, ONE, ZERO, Node, dependents, frontier, in_order, node, symbol
from acfast.formulas.tracing import ARGUMENT, Trace, evaluated
from acfast.formulas.values import IN_NUMPY, IN_TORCH, tensor
from acfast.grid import Grid
from acfast.ops.modes import TRANSFORM

_MOST_TERMS = 8


def on_the_grid(values: Any, x: Tensor) -> Tensor:
    values = tensor(values).to(x)
    return values.expand(len(values) if values.ndim else 1, *x.shape)


def of_members(trace: Trace, members: Indices | None) -> Trace:
    if members is None:
        return trace
    return trace._replace(inputs=tuple(x if len(x) == 1 else x[members] for x in trace.inputs))


_Term = tuple[Node, Node]
"""A function of time, and the field that it multiplies."""


def _separated(root: Node) -> list[_Term] | None:
    """The source as a short sum of such terms."""
    timed, sums = dependents([root], lambda n: n is ARGUMENT), dict[Node, list[_Term] | None]()
    for n in in_order([root], lambda n: n.axes and n in timed):
        if not (n.axes and n in timed):
            sums[n] = [(ONE, n) if n.axes else (n, ONE)]
            continue
        parts: Any = [sums[arg] for arg in n.args]
        terms = None if None in parts else _combined(n, *parts)
        sums[n] = terms if terms and len(terms) <= _MOST_TERMS else None
    return sums[root]


def _combined(n: Node, *parts: list[_Term]) -> list[_Term] | None:
    def negated(terms: list[_Term]) -> list[_Term]:
        return [(node("negative", [a]), field) for a, field in terms]

    def joined(a: Node, b: Node) -> Node:
        return a if b is ONE else b if a is ONE and n.op == "*" else node(n.op, [a, b])

    match n.op, parts:
        case "positive", [terms]:
            return terms
        case "negative", [terms]:
            return negated(terms)
        case "+" | "-", [left, right]:
            return left + (right if n.op == "+" else negated(right))
        case ("*", [[_], _]) | ("*" | "/", [_, [_]]):
            return [(joined(a, b), joined(f, g)) for a, f in parts[0] for b, g in parts[1]]
        case "sin" | "cos", [terms]:
            return _wave(n.op, terms)
        case "where", [_, yes, no] if not (test := n.args[0]).axes:
            return [(node("where", [test, a, ZERO]), f) for a, f in yes] + [
                (node("where", [test, ZERO, a]), f) for a, f in no
            ]
    return None


def _wave(op: str, terms: list[_Term]) -> list[_Term] | None:
    """The sine or cosine of a function of time plus one of space, by the addition theorems."""
    timed = [term for term in terms if ARGUMENT in in_order([term[0]])]
    if any(field is not ONE for _, field in timed):
        return None
    parts = [a for a, _ in timed], [node("*", term) for term in terms if term not in timed]
    phase, place = (functools.reduce(lambda a, b: node("+", [a, b]), each, ZERO) for each in parts)
    sin, cos = node("sin", [phase]), node("cos", [phase])
    first, second = (sin, cos) if op == "sin" else (cos, node("negative", [sin]))
    return [(first, node("cos", [place])), (second, node("sin", [place]))]


class Form:
    """How the values of a `trace` are computed, without gradients. NumPy computes what depends on time alone.

    Attributes:
        terms: Those of the source, if it is a sum of them. Any other is compiled.
    """

    def __init__(self, trace: Trace, grid: Grid, x: Tensor, of: "tuple[Form, Indices] | None" = None) -> None:
        self.trace = trace._replace(inputs=tuple(values.detach() for values in trace.inputs))
        self._grid, self._x, self._of, self._modes = grid, x, of, dict[torch.dtype, Any]()
        self.terms, self._parts, self._marks = analysed(trace.root)
        order = in_order([*self._parts, *(self._marks or ())])
        numbers = (n for n in order if n.op == "constant" or (n.op == "symbol" and n is not ARGUMENT))
        self._numbers = {
            n: np.float64(n.data) if n.op == "constant" else trace.inputs[n.data[1]].numpy(force=True).ravel()
            for n in numbers
        }
        self._operations = [(n, IN_NUMPY[n.op]) for n in order if n.args]
        self._members = max(map(np.size, self._numbers.values()), default=1)

    def select(self, members: Indices | None) -> "Form":
        if members is None or all(len(x) == 1 for x in self.trace.inputs):
            return self
        return Form(of_members(self.trace, members), self._grid, self._x, (self, members))

    def in_time(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The amplitudes or other numbers at those `times`, and the marks, as `Terms` has them."""
        values, roots = {ARGUMENT: times, **self._numbers}, (*self._parts, *(self._marks or ()))
        with np.errstate(all="ignore"):
            for n, operation in self._operations:
                values[n] = operation(*[values[arg] for arg in n.args])
        table = np.empty((len(times), max(times.shape[1], self._members), len(roots)))
        count = len(self._parts)
        for k, root in enumerate(roots):
            table[..., k] = values[root]
        return table[..., :count], None if self._marks is None else table[..., count:]

    def modes(self, dtype: torch.dtype) -> tuple[list[Tensor], np.ndarray]:
        """Those of each term's field, in units that suit float32, and the units, for each member and term."""
        if dtype in self._modes:
            return self._modes[dtype]
        if self._of:
            (modes, units), members = self._of[0].modes(dtype), self._of[1]
            found = (
                [x if len(x) == 1 else x[members] for x in modes],
                units if len(units) == 1 else units[members],
            )
        else:
            given = {n: self.trace.inputs[n.data[1]] for n in tracing.inputs_in([self.trace.root])}
            fields = [
                on_the_grid(x, self._x) for x in evaluated([f for _, f in self.terms or ()], given, IN_TORCH)
            ]
            sizes = [x.abs().amax(tuple(range(1, x.ndim)), True).clamp(min=1e-300) for x in fields]
            modes = [
                TRANSFORM((x / size).to(dtype), self._grid.code, False)
                for x, size in zip(fields, sizes, strict=True)
            ]
            found = (
                modes,
                np.stack(np.broadcast_arrays(*(size.numpy(force=True).ravel() for size in sizes)), 1),
            )
        return self._modes.setdefault(dtype, found)

    def at_each(self, times: Sequence[Values]) -> Tensor:
        numbers, _ = self.in_time(np.stack(np.broadcast_arrays(*times)).reshape(len(times), -1))
        numbers = numbers.transpose(1, 0, 2).reshape(numbers.shape[1], -1)
        members = max([len(numbers), *map(len, self.trace.inputs)])
        inputs = {"#times": torch.from_numpy(numbers).to(self._x)}
        return _compiled(self.trace.root, len(times))(self._setting, members, inputs)[0].transpose(0, 1)

    @functools.cached_property
    def _setting(self) -> compiled.Setting:
        fields = {f"#field{k}": on_the_grid(x, self._x)[:, None] for k, x in enumerate(self.trace.inputs)}
        return compiled.Setting(self._grid, self._x.new_zeros(()), fields)


class _Analysis(NamedTuple):
    """
    Attributes:
        parts: The amplitudes of the `terms`, or without those the numbers that compiled code reads.
        marks: The steps in time alone, unless the source may jump in other ways too.
    """

    terms: list[_Term] | None
    parts: list[Node]
    marks: list[Node] | None


@functools.lru_cache(maxsize=64)
def analysed(root: Node) -> _Analysis:
    timed = dependents([root], lambda n: n is ARGUMENT)
    marks = [n for n in timed if n.op in tracing.STEPS]
    is_marked = not any(n.axes for n in marks) and not any(n.op in ("%", "atan2") for n in timed)
    if terms := _separated(root):
        parts = [amplitude for amplitude, _ in terms]
    else:
        parts = tracing.variables_among(frontier([root], lambda n: n.axes), root)
    return _Analysis(terms, parts, marks if is_marked else None)


@functools.lru_cache(maxsize=64)
def _compiled(root: Node, count: int) -> compiled.Function:
    """It gives the source at so many times."""
    parts = analysed(root).parts
    fields = {n: symbol(f"#field{n.data[1]}", 0, EVERY_AXIS) for n in tracing.inputs_in([root]) if n.axes}
    each = ({n: symbol("#times", k) for k, n in enumerate(parts, i * len(parts))} for i in range(count))
    return _function(tuple(tracing.as_graph(root, fields | numbers) for numbers in each))


_function = functools.lru_cache(maxsize=64)(lambda stack: compiled.Function([stack]))
