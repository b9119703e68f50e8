"""The formula that a pure Python function computes, from a call with a stand-in for its first argument.

A trace holds the operations by their names in a formula, with nothing simplified, so that it rounds as the function
does. Whatever does not depend on the stand-in is computed by the function itself, and is an input of the trace.
"""

import collections
import math
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from acfast._closures import generator_states
from acfast._state import state_of
from acfast._tracing import is_intercepted
from acfast.formulas import functions
from acfast.formulas.graph import EVERY_AXIS, Node, constant, in_order, node, symbol

ARGUMENT, INPUT = symbol("#argument"), "#input"
MOST_OPERATIONS = 5000

_TESTS = ("<", "<=", ">", ">=", "&", "|")
STEPS = (*_TESTS, "sign", "floor", "ceil")
"""The operations that are constant but for jumps."""


class Trace(NamedTuple):
    """`root` is a formula of `ARGUMENT`, of constants, and of the `inputs`, which are entries of `INPUT`.

    An input is in float64, and has gradients if what the function read does. Its symbol has `axes` if it is no number.
    """

    root: Node
    inputs: tuple[Tensor, ...]

    def is_like(self, other: "Trace | None") -> bool:
        return (
            other is not None and self.root is other.root and all(map(_are_equal, self.inputs, other.inputs))
        )

    def at(self, argument: Any, table: Mapping[str, Callable[..., Any]]) -> Any:
        given = {ARGUMENT: argument} | {n: self.inputs[n.data[1]] for n in inputs_in([self.root])}
        return evaluated([self.root], given, table)[0]


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (torch.equal(a, b) or torch.allclose(a, b, 0, 0, equal_nan=True))


def inputs_in(roots: Sequence[Node]) -> list[Node]:
    return [n for n in in_order(roots) if n.op == "symbol" and n.data[0] == INPUT]


def evaluated(
    roots: Sequence[Node],
    given: Mapping[Node, Any],
    table: Mapping[str, Callable[..., Any]],
    number: Callable[[float], Any] = float,
) -> list[Any]:
    """Parts of a trace, from the values of some nodes, with a `table` of the operations."""
    values = dict(given)
    for each in in_order(roots, lambda n: n not in given):
        if each not in values:
            args = [values[arg] for arg in each.args]
            values[each] = table[each.op](*args) if args else number(each.data)
    return [values[root] for root in roots]


def as_graph(root: Node, given: Mapping[Node, Node]) -> Node:
    """A part of a trace, as a graph that can be differentiated and compiled."""
    return evaluated([root], given, functions.FUNCTIONS | functions.OPERATORS, constant)[0]


def as_terms(root: Node, name: str, given: Mapping[Node, str]) -> dict[str, str]:
    """A trace as the terms of a model. `name` is that of the whole, and `given` has the names of some nodes."""
    users = collections.Counter(arg for each in in_order([root]) for arg in each.args)
    texts, terms = dict(given), dict[str, str]()
    for each in in_order([root], lambda n: n not in given):
        if each in given:
            continue
        args = [texts[arg] for arg in each.args]
        if each.op in functions.FUNCTIONS:
            text = f"{each.op}({', '.join(args)})"
        elif len(args) == 1:
            text = f"({'-' * (each.op == 'negative')}{args[0]})"
        else:
            text = f"({f' {each.op} '.join(args) or repr(each.data)})"
        if args and (users[each] > 1 or text.count("(") > 40):
            part = f"{name}_term{len(terms)}"
            terms[part], text = text, part
        texts[each] = text
    return terms | {name: texts[root]}


def variables_among(parts: Sequence[Node], root: Node) -> list[Node]:
    """Those that compiled code should read as numbers, so that other values need no new code."""
    exponents = {n.args[1] for n in in_order([root]) if n.op == "^"}
    return [n for n in parts if n.op != "constant" or not (n in exponents or n.data in (-1, 0, 0.5, 1, 2))]


def agree(a: Tensor, b: Tensor) -> bool:
    """Whether a trace gives what its function does. That may have worked in float32."""
    a, b = torch.broadcast_tensors(a.detach(), b.detach().to(a))
    if torch.equal(a, b):
        return True
    size = float(a.abs().nan_to_num(0, 0).max()) if a.numel() else 0.0
    return torch.allclose(a, b, 1e-5, 1e-6 * size, equal_nan=True)


def trace(function: Callable[..., Any], *others: Tensor, ndim: int | None = None) -> Trace | None:
    """That of `function(argument, *others)`. There is none if it is random, changes anything that it can reach, or
    does more with the argument than a formula can.

    Args:
        ndim: An input counts as a number unless it varies along so many last axes, or along any.
    """
    if is_intercepted():
        return None
    device = others[0].device if others else torch.device("cpu")
    is_pure, tape = getattr(function, "is_pure", False), _Tape(ndim)
    before = is_pure or ((state := state_of(function)) and (state, generator_states(device)))
    if not before:
        return None
    try:
        # Autograd is off within a `torch.autograd.Function`, whose own derivative a trace would miss.
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            root = tape.node_of(function(_StandIn(tape, ARGUMENT), *(x.clone() for x in others)))
    except Exception:
        return None
    if tape.has_failed or not (is_pure or before == (state_of(function), generator_states(device))):
        return None
    return Trace(root, tuple(tape.inputs))


class _Tape:
    """`has_failed` stays, even if the function catches the exception."""

    def __init__(self, ndim: int | None) -> None:
        self.inputs: list[Tensor] = []
        self.has_failed, self._ndim, self._count = False, ndim, 0

    def fail(self) -> NoReturn:
        self.has_failed = True
        raise TypeError("this is no part of a formula")

    def node_of(self, x: Any) -> Node:
        if isinstance(x, _StandIn) and x._tape is self:
            return x._node
        if isinstance(x, numbers.Real):
            return constant(float(x))
        if type(x) in (np.ndarray, np.bool_):
            x = torch.from_numpy(np.array(x))
        if type(x) not in (Tensor, torch.nn.Parameter) or x.is_complex():
            self.fail()
        self.inputs.append(x.to(torch.float64, copy=True))
        varies = math.prod(x.shape[-self._ndim :] if self._ndim else x.shape) != 1
        return symbol(INPUT, len(self.inputs) - 1, EVERY_AXIS * varies)

    def apply(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """The function that has that name in Python, torch or NumPy."""
        self._count += 1
        if self._count > MOST_OPERATIONS or not torch.is_grad_enabled():
            self.fail()
        try:
            if name in _COMPOSITES:
                return _COMPOSITES[name](self.apply, *args, **kwargs)
            op, count = _OPERATIONS[name]
        except (KeyError, TypeError):
            self.fail()
        truths = list(map(_is_truth, args))
        # Booleans add up in Python, but not in torch or NumPy. Integers have bits, and may be axes.
        if kwargs or len(args) != count or (op == "+" and all(truths)):
            self.fail()
        if name in ("and", "or", "bitwise_and", "bitwise_or") and not all(truths):
            self.fail()
        if name in ("min", "max") and isinstance(args[1], int):
            self.fail()
        is_truth = op in _TESTS or (op in ("*", "min", "max", "where") and all(truths))
        return _StandIn(self, node(op, [self.node_of(arg) for arg in args]), is_truth)


class _StandIn:
    """It has no value, so `if`, `math.sin` and NumPy's conversions fail."""

    def __init__(self, tape: _Tape, of: Node, is_truth: bool = False) -> None:
        self._tape, self._node, self._is_truth = tape, of, is_truth

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in _OPERATIONS and name not in _COMPOSITES:
            self._tape.fail()
        return lambda *args, **kwargs: self.__torch_function__(
            getattr(Tensor, name), (), (self, *args), kwargs
        )

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.where:
            args = args[1], args[0], *args[2:]
        operands = (*args, *(kwargs or {}).values())
        first = next(
            x
            for each in operands
            for x in (each if type(each) in (list, tuple) else [each])
            if isinstance(x, cls)
        )
        name = function.__name__.removeprefix("special_")
        return first._tape.apply(name.strip("_") if name.startswith("__") else name, *args, **kwargs or {})

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        is_reduction = function.__name__ in ("min", "max")
        return self._tape.fail() if is_reduction else self._tape.apply(function.__name__, *args, **kwargs)

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._tape.apply(function.__name__ if method == "__call__" else method, *args, **kwargs)


def _is_truth(x: Any) -> bool:
    if isinstance(x, _StandIn):
        return x._is_truth
    return isinstance(x, bool) or str(getattr(x, "dtype", "")).endswith("bool")


def _method(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda self, *args, **_: self._tape.apply(name, *(self, *args)[:: -1 if is_reflected else 1])


_ARITHMETIC = "add sub mul truediv mod pow and or"
_OTHER_OPERATORS = "pos neg abs invert lt le gt ge eq ne"
_CONVERSIONS = (
    "bool float int index complex round floor ceil trunc hash len floordiv getitem array repr format"
)
for _name in f"{_ARITHMETIC} {_OTHER_OPERATORS} {_CONVERSIONS}".split():
    setattr(_StandIn, f"__{_name}__", _method("a conversion" if _name in _CONVERSIONS.split() else _name))
for _name in _ARITHMETIC.split():
    setattr(_StandIn, f"__r{_name}__", _method(_name, is_reflected=True))

_SAME = "sin cos tan sinh cosh tanh exp log log10 log1p sqrt erf sign floor ceil"
_UNARY = {
    "negative": "neg negative",
    "positive": "pos positive clone contiguous double float",
    "abs": "abs absolute fabs",
    **{name: f"{name} arc{name[1:]}" for name in ("asin", "acos", "atan", "atanh")},
    **{name: name for name in _SAME.split()},
}
_BINARY = {
    "+": "add",
    "-": "sub subtract",
    "*": "mul multiply",
    "/": "truediv div divide true_divide",
    "%": "mod remainder",
    "^": "pow power",
    "<": "lt less",
    "<=": "le less_equal",
    ">": "gt greater",
    ">=": "ge greater_equal",
    "&": "and bitwise_and logical_and",
    "|": "or bitwise_or logical_or",
    "min": "minimum min",
    "max": "maximum max",
    "atan2": "atan2 arctan2",
    "hypot": "hypot",
}
_OPERATIONS = {
    name: (op, count)
    for count, table in enumerate((_UNARY, _BINARY, {"where": "where"}), 1)
    for op, names in table.items()
    for name in names.split()
}
"""By each of its names, an operation of a formula and the count of its arguments."""

_Apply = Callable[..., Any]


def _clamp(apply: _Apply, a: Any, min: Any = None, max: Any = None) -> Any:
    raised = a if min is None else apply("maximum", a, min)
    return raised if max is None else apply("minimum", raised, max)


def _sigmoid(apply: _Apply, a: Any) -> Any:
    """Nothing overflows. At a tie `minimum` takes its second argument, so the derivatives are right at 0 too."""
    top, rest = apply("minimum", a, 0.0).exp(), apply("minimum", 0.0, -a).exp()
    return top / (top + rest)


def _softplus(apply: _Apply, a: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """Torch's is the identity from a threshold on."""
    below = _clamp(apply, a * beta, None, threshold).exp().log1p() / beta
    return apply("where", a * beta > threshold, a, below)


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "square": lambda _, a: a**2,
    "reciprocal": lambda _, a: 1 / a,
    "rsqrt": lambda _, a: a**-0.5,
    "log2": lambda _, a: a.log() / math.log(2),
    "expm1": lambda _, a: (a / 2).tanh() * (a.exp() + 1),
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "xlogy": lambda apply, a, b: apply("where", apply("ne", a, 0), a * apply("log", b), 0 * b),
    "relu": lambda apply, a, inplace=False: apply("", a) if inplace else _clamp(apply, a, 0),
    "ne": lambda apply, a, b: apply("lt", a, b) | apply("gt", a, b),
    "eq": lambda apply, a, b: apply("le", a, b) & apply("ge", a, b),
    "logical_not": lambda _, a: a == 0,
    "invert": lambda apply, a: a == 0 if a._is_truth else apply("", a),
    "heaviside": lambda apply, a, at_zero: apply("where", apply("eq", a, 0), at_zero, apply("gt", a, 0)),
    "zeros_like": lambda _, a: 0.0,
    "ones_like": lambda _, a: 1.0,
    "clamp": _clamp,
    "clip": _clamp,
}
