"""Expressions as a graph in which equal subexpressions are one object.

A node stands for a field on a periodic grid. Walls are factors of 0 or 1, so the only stencil is `shift`.

The functions that make nodes simplify a little. Above all they move uniform factors outwards, where those meet and
are multiplied in float64, so that a kernel sees numbers of order 1 whatever the units. Nothing is ever expanded.
"""

import math
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

EVERY_AXIS = 0b111
REDUCTIONS = ("mean", "largest", "total")
OPAQUE = ("call", "linear")
"""The operations that torch carries out between two kernels."""

Offset = tuple[int, int, int]
HERE: Offset = (0, 0, 0)


class Node:
    """An operation `op` on `args`, of which `data` gives any particulars.

    Attributes:
        axes: A bit for each axis along which it may vary. A node without any is uniform.
        sides: A bit for each axis along which it holds a one-sided difference whose side is still open.
        is_slope: Whether it vanishes wherever the fields are flat.
        is_positive: Whether it is known to be above 0.
        rank: Orders the arguments of sums and products alike in every process.
    """

    __slots__ = ("__weakref__", "args", "axes", "data", "is_positive", "is_slope", "op", "rank", "sides")
    op: str
    args: tuple["Node", ...]
    data: Any
    axes: int
    sides: int
    is_slope: bool
    is_positive: bool
    rank: int

    def __add__(self, other: "Operand") -> "Node":
        return add(self, _as_node(other))

    def __sub__(self, other: "Operand") -> "Node":
        return add(self, -_as_node(other))

    def __rsub__(self, other: float) -> "Node":
        return add(constant(other), -self)

    def __mul__(self, other: "Operand") -> "Node":
        return multiply(self, _as_node(other))

    def __truediv__(self, other: "Operand") -> "Node":
        return multiply(self, _as_node(other) ** -1)

    def __rtruediv__(self, other: float) -> "Node":
        return multiply(constant(other), self**-1)

    def __pow__(self, other: "Operand") -> "Node":
        return power(self, _as_node(other))

    def __neg__(self) -> "Node":
        return multiply(MINUS_ONE, self)

    def __abs__(self) -> "Node":
        return apply("abs", self)

    def __lt__(self, other: "Operand") -> "Node":
        return apply("less", self, _as_node(other))

    def __le__(self, other: "Operand") -> "Node":
        return apply("less_equal", self, _as_node(other))

    def __gt__(self, other: "Operand") -> "Node":
        return _as_node(other) < self

    def __ge__(self, other: "Operand") -> "Node":
        return _as_node(other) <= self

    __radd__, __rmul__ = __add__, __mul__


Operand = Node | float

_NODES: "weakref.WeakValueDictionary[tuple[Any, ...], Node]" = weakref.WeakValueDictionary()
_MAKING = threading.RLock()


def node(op: str, args: Sequence[Node] = (), data: Any = None, axes: int = 0, positive: bool = False) -> Node:
    """That very node, with nothing simplified. It varies along `axes` and along those of its `args`."""
    key = op, (args := tuple(args)), data, axes, positive
    with _MAKING:
        if (known := _NODES.get(key)) is not None:
            return known
        new = _NODES[key] = Node()
        new.op, new.args, new.data, sides = op, args, data, 1 << data if op == "sided" else 0
        for arg in args:
            axes, sides = axes | arg.axes, sides | arg.sides
        new.axes, new.sides = 0 if op in REDUCTIONS else axes, sides
        new.is_slope = _SLOPES[op](new) if op in _SLOPES else False
        new.is_positive = positive or (
            op in ("add", "multiply", "power") and all(a.is_positive for a in args)
        )
        new.rank = hash((zlib.crc32(f"{op}{data}".encode()), *(arg.rank for arg in args)))
        return new


_SLOPES: dict[str, Callable[[Node], bool]] = {
    "difference": lambda _: True,
    "linear": lambda n: n.data.is_gradient,
    "where": lambda n: all(a.is_slope or a is ZERO for a in n.args[1:]),
    "multiply": lambda n: any(a.is_slope for a in n.args),
    "power": lambda n: n.args[0].is_slope and n.data > 0,
} | dict.fromkeys(("add", "sided", "shift", "abs"), lambda n: all(a.is_slope for a in n.args))


def constant(value: float) -> Node:
    return node("constant", data=float(value) + 0.0, positive=value > 0)


def symbol(name: str, index: int = 0, axes: int = 0, positive: bool = False) -> Node:
    """Entry `index` of the input `name`, which is a stack of arrays, or of numbers if it has no `axes`."""
    return node("symbol", (), (name, index), axes, positive)


def by_precision(single: float, double: float) -> Node:
    """A number that depends on the dtype of the fields."""
    return node("by_precision", data=(single, double), positive=True)


ZERO: Node = constant(0)
ONE, MINUS_ONE = constant(1), constant(-1)

FLAT = by_precision(1e-9, 1e-70)
"""The `inverse` of a slope is 0 up to this size, above which its fourth power does not overflow."""


def _as_node(value: Operand) -> Node:
    return value if isinstance(value, Node) else constant(value)


def split(a: Node) -> tuple[Node, Node]:
    """`a` as a coefficient and the rest. That of a field is uniform, and that of a uniform node a constant."""
    if a.op == "constant":
        return a, ONE
    if a.op == "multiply" and (a.args[0].op == "constant" or (a.axes and not a.args[0].axes)):
        return a.args[0], a.args[1]
    return ONE, a


def _ordered(op: str, a: Node, b: Node) -> Node:
    return node(op, (a, b) if a.rank < b.rank else (b, a))


def is_gate(a: Node) -> bool:
    """Whether `a` is 0 where a test fails, even if its value there would be NaN."""
    return a.op == "where" and a.args[2] is ZERO


def add(a: Node, b: Node) -> Node:
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    if a.op == b.op == "constant":
        return constant(a.data + b.data)
    (j, x), (k, y) = split(a), split(b)
    if x is y:
        return (j + k) * x
    if ONE not in (j, k, x, y) and bool(a.axes) == bool(b.axes):
        if j is k:
            return j * (x + y)
        if j is -k:
            return j * (x - y)
    if j is k is ONE and is_gate(a) and is_gate(b) and a.args[0] is b.args[0]:
        return where(a.args[0], a.args[1] + b.args[1], ZERO)
    if j is k is ONE and a.op == b.op == "multiply":
        for common, rest in (a.args, a.args[::-1]):
            if common in b.args:
                return common * (rest + b.args[b.args[0] is common])
    return _ordered("add", a, b)


def total_of(terms: Iterable[Node]) -> Node:
    """Their sum, in pairs, which keeps the chains of additions short."""
    parts = list(terms) or [ZERO]
    while len(parts) > 1:
        parts = [*map(add, parts[::2], parts[1::2]), *parts[len(parts) & ~1 :]]
    return parts[0]


def multiply(a: Node, b: Node) -> Node:
    if a is ZERO or b is ZERO:
        return ZERO
    if a is ONE or b is ONE:
        return b if a is ONE else a
    if a.op == b.op == "constant":
        return constant(a.data * b.data)
    if bool(a.axes) != bool(b.axes):
        factor, (k, x) = (b, split(a)) if a.axes else (a, split(b))
        return x if (k := factor * k) is ONE else ZERO if k is ZERO else node("multiply", (k, x))
    (j, x), (k, y) = split(a), split(b)
    if ONE in (x, y):
        return x * y if (k := j * k) is ONE else ZERO if k is ZERO else node("multiply", (k, x * y))
    if j is not ONE or k is not ONE:
        return (j * k) * (x * y)
    for gate, other in ((a, b), (b, a)):
        if is_gate(gate):
            return where(gate.args[0], gate.args[1] * other, ZERO)
    (x, m), (y, n) = ((c.args[0], c.data) if c.op == "power" else (c, 1) for c in (a, b))
    return x ** (m + n) if x is y else _ordered("multiply", a, b)


def power(a: Node, exponent: Node) -> Node:
    """A negative power of a slope is 0 where the fields are flat, so that a direction stays finite there."""
    if exponent.op != "constant":
        return node("pow", (a, exponent))
    if (p := exponent.data) in (0, 1):
        return a if p else ONE
    if a.op == "constant":
        try:
            return constant(math.pow(a.data, p))
        except (ValueError, OverflowError):
            return constant(math.nan if a.data < 0 else math.inf)
    (k, x), is_whole = split(a), p.is_integer()
    if k is not ONE and (is_whole or k.is_positive):
        return k**p * x**p
    if a.op == "power" and is_whole:
        return a.args[0] ** (a.data * p)
    if a.is_slope and p < 0:
        return node("inverse", [a]) ** -p
    return node("power", [a], p)


def where(test: Node, yes: Node, no: Node) -> Node:
    if test.op == "constant" or yes is no:
        return no if test is ZERO else yes
    if no is ZERO and yes.axes and (parts := split(yes))[0].op == "constant" and parts[0] is not ONE:
        return parts[0] * where(test, parts[1], ZERO)
    return node("where", (test, yes, no))


def apply(op: str, *args: Node) -> Node:
    """A pointwise function."""
    if op == "atan2" and (k := split(args[0])[0]).is_positive and k is split(args[1])[0]:
        args = tuple(split(a)[1] for a in args)
    if op == "abs" and args[0].op == "constant":
        return constant(abs(args[0].data))
    return node(op, args)


def along(axis: int, step: int) -> Offset:
    return step * (axis == 0), step * (axis == 1), step * (axis == 2)


def opposite(offset: Offset) -> Offset:
    return -offset[0], -offset[1], -offset[2]


def moved(offset: Offset, by: Offset, axes: int = EVERY_AXIS) -> Offset:
    """The sum of two offsets, along those `axes` only."""
    x, y, z = ((a + b) * (axes >> axis & 1) for axis, (a, b) in enumerate(zip(offset, by, strict=True)))
    return x, y, z


def shift(a: Node, offset: Offset) -> Node:
    """`a` at a neighbouring point, which is at most one away along each axis."""
    if (offset := moved(HERE, offset, a.axes)) == HERE:
        return a
    if a.op == "multiply" and (split(a)[0] is not ONE or _comes_back(a, offset)):
        return shift(a.args[0], offset) * shift(a.args[1], offset)
    if a.op == "shift" and max(map(abs, both := moved(a.data, offset))) <= 1:
        return shift(a.args[0], both)
    return node("shift", [a], offset)


def _comes_back(a: Node, offset: Offset, depth: int = 4) -> bool:
    """Whether `offset` undoes the shift of a factor of `a`."""
    if a.op == "multiply" and depth:
        return any(_comes_back(factor, offset, depth - 1) for factor in a.args)
    return a.op == "shift" and moved(a.data, offset) == HERE


def mean(a: Node) -> Node:
    return node("mean", [a]) if a.axes else a


def linear(a: Node, operator: Any) -> Node:
    """A linear `operator` on whole fields, which has a `transposed` and may come `after` another as one."""
    k, x = split(a) if a.axes else (ONE, a)
    if x.op == "linear" and (both := operator.after(x.data)):
        operator, x = both, x.args[0]
    return ZERO if a is ZERO else k * node("linear", [x], operator, EVERY_AXIS)


_MAKERS: dict[str, Callable[..., Node]] = {"add": add, "multiply": multiply, "where": where, "mean": mean}
_MAKERS_WITH_DATA: dict[str, Callable[..., Node]] = {"power": Node.__pow__, "shift": shift, "linear": linear}


def remade(old: Node, args: Sequence[Node]) -> Node:
    """The operation of `old` on other `args`."""
    if all(a is b for a, b in zip(args, old.args, strict=True)):
        return old
    if old.op in _MAKERS:
        return _MAKERS[old.op](*args)
    if old.op in _MAKERS_WITH_DATA:
        return _MAKERS_WITH_DATA[old.op](*args, old.data)
    if old.data is None:
        return apply(old.op, *args)
    return node(old.op, args, old.data, EVERY_AXIS * (old.op in ("call", "iterate")))


def in_order(roots: Iterable[Node], descends: Callable[[Node], object] = lambda _: True) -> list[Node]:
    """All nodes under the `roots`, each after its arguments, but none under a node that no one `descends` into."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        top, is_ready = stack.pop()
        if is_ready:
            order[top] = None
        elif top not in order:
            stack.append((top, True))
            if top.args and descends(top):
                stack.extend((arg, False) for arg in reversed(top.args))
    return list(order)


def rewritten(roots: Sequence[Node], rule: Callable[[Node], Node | None]) -> list[Node]:
    """The `roots` with `rule` applied from the leaves up. It gives None for a node that stays."""
    new: dict[Node, Node] = {}
    for old in in_order(roots):
        made = remade(old, [new[arg] for arg in old.args])
        new[old] = rule(made) or made
    return [new[root] for root in roots]


def substituted(roots: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    new = dict(values)
    for old in in_order(roots, lambda n: n not in values):
        if old not in values:
            new[old] = remade(old, [new[arg] for arg in old.args])
    return [new[root] for root in roots]


def dependents(roots: Iterable[Node], is_source: Callable[[Node], object]) -> set[Node]:
    """Those of the nodes under the `roots` that are sources, or have one under them."""
    found: set[Node] = set()
    for each in in_order(roots):
        if is_source(each) or not found.isdisjoint(each.args):
            found.add(each)
    return found


def frontier(roots: Sequence[Node], is_source: Callable[[Node], object]) -> list[Node]:
    """The largest parts of the `roots` that hold no source."""
    tainted = dependents(roots, is_source)
    return [part for part in in_order(roots, tainted.__contains__) if part not in tainted]
