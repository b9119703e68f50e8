"""Evaluates a graph in plain torch, on any device."""

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from acfast.compiler.opaque import Functions, called, differentiated
from acfast.formulas.graph import FLAT, REDUCTIONS, Node, in_order
from acfast.formulas.roots import MOST_ITERATIONS
from acfast.grid import Grid


def _as_number(test: Callable[..., Any]) -> Callable[..., Any]:
    """What is no tensor, such as an interval of time, has a truth of its own kind."""
    return lambda a, b: truth.to(a.dtype) if isinstance(truth := test(a, b), Tensor) else truth


_SAME = "abs floor exp expm1 log log1p sin cos tanh erf minimum maximum pow"
_POINTWISE: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _SAME.split()} | {
    "add": operator.add,
    "multiply": operator.mul,
    "difference": lambda a: a,
    "sign": lambda a: a.where(a.isnan(), a.sign()) if isinstance(a, Tensor) else torch.sign(a),
    "less": _as_number(torch.lt),
    "less_equal": _as_number(torch.le),
    "where": lambda test, yes, no: torch.where(test != 0, yes, no),
    "log_of_ratio": lambda a, b: a.log() - b.log(),
    "atan2": lambda y, x: torch.atan2(y, x + 0.0),  # a flat field's slope may be -0
}


class Interpreter:
    """Fields have the shape `(members, *grid.shape)` and the dtype of `zero`, or broadcast to that.

    Uniform nodes are computed in the widest precision.
    """

    def __init__(self, grid: Grid, zero: Tensor, members: int, functions: Functions) -> None:
        self._grid, self._zero, self._shape, self._functions = grid, zero, (members, *grid.shape), functions
        self._wide = zero if zero.is_mps else zero.double()

    def __call__(self, roots: Sequence[Node], leaf: Callable[[Node], Any]) -> list[Any]:
        """`leaf` gives the value of each symbol."""
        order, values = in_order(roots), dict[Node, Any]()
        users = collections.Counter([*roots, *(arg for each in order for arg in each.args)])
        for each in order:
            args = [values[arg] for arg in each.args]
            if each.op == "symbol":
                values[each] = self._in_precision(leaf(each), each)
            elif each.op in ("root", *REDUCTIONS):
                values[each] = args[0][each.data] if each.op == "root" else self._reduced(each.op, args[0])
            else:
                values[each] = self.apply(each, [self._in_precision(arg, each) for arg in args])
            for arg in each.args:
                users[arg] -= 1
                if not users[arg]:
                    del values[arg]
        return [values[root] for root in roots]

    def apply(self, like: Node, args: Sequence[Any]) -> Any:
        """The operation of the node `like`."""
        is_double = self._zero.dtype is torch.float64
        match like.op:
            case "constant" | "by_precision":
                return self._wide.new_tensor(like.data if like.op == "constant" else like.data[is_double])
            case "power":
                return args[0] ** like.data
            case "inverse":
                is_flat = args[0].abs() <= FLAT.data[is_double]
                return args[0].masked_fill(is_flat, 1).reciprocal().masked_fill(is_flat, 0)
            case "shift":
                axes = [axis for axis in range(self._grid.ndim) if like.data[axis]]
                return args[0].roll([-like.data[axis] for axis in axes], [1 + axis for axis in axes])
            case "linear":
                return differentiated(args[0].expand(self._shape), like.data, self._grid)
            case "call":
                whole = [
                    arg.expand(self._shape).contiguous() if isinstance(arg, Tensor) else arg for arg in args
                ]
                return called(like.data, self._functions, whole)
            case "iterate":
                return self._iterated(like, args)
        return _POINTWISE[like.op](*args)

    def _in_precision(self, value: Any, of: Node) -> Any:
        return value.to((self._zero if of.axes else self._wide).dtype) if isinstance(value, Tensor) else value

    def _reduced(self, op: str, field: Tensor) -> Tensor:
        reduce: Any = {"mean": torch.mean, "total": torch.sum, "largest": torch.amax}[op]
        return reduce(field.to(self._wide.dtype).expand(self._shape), tuple(range(1, len(self._shape))), True)

    def _iterated(self, loop: Node, args: Sequence[Tensor]) -> list[Tensor]:
        """All rounds but the last are no part of the derivative, and the last is a Newton step at the root."""
        inputs, state, following, is_done, results, _ = loop.data
        values = dict(zip((*inputs, *state), args, strict=True))
        run = functools.partial(self, leaf=values.__getitem__)
        with torch.no_grad():
            for _ in range(MOST_ITERATIONS):
                done, *new = run([is_done, *following])
                if bool(done.all()):
                    break
                values.update(zip(state, new, strict=True))
        values.update({each: values[each].detach() for each in state})
        return run(results)
