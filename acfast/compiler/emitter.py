"""From the graph of one point to instructions. Every device shares this, and adds its own loop around it."""

import operator
from collections.abc import Callable, Sequence

from acfast.compiler import elementary
from acfast.compiler.code import Code, Kind, Value
from acfast.formulas.graph import FLAT, MINUS_ONE, REDUCTIONS, Node, in_order
from acfast.formulas.roots import MOST_ITERATIONS

_TESTS = {"less": operator.lt, "less_equal": operator.le}
_ELEMENTARY = "exp expm1 tanh log log1p log_of_ratio sin cos atan2 erf pow"
_POINTWISE: dict[str, Callable[..., Value]] = {
    name: getattr(elementary, name) for name in _ELEMENTARY.split()
} | {
    "add": operator.add,
    "multiply": operator.mul,
    "difference": lambda a: a,
    "abs": abs,
    "floor": lambda a: a.intrinsic("floor"),
    "sign": lambda a: a.like(1).where(a > 0, a.like(-1).where(a < 0, a)),
    # Each gives NaN if either argument is.
    "minimum": lambda a, b: a.where(a < b, b).where(a.equals(a), a),
    "maximum": lambda a, b: a.where(a > b, b).where(a.equals(a), a),
}


def is_number(n: Node) -> bool:
    """Whether a uniform node is read from a member's numbers, and not computed."""
    return n.op == "symbol" or n.op in REDUCTIONS


def is_literal(n: Node) -> bool:
    return n.op in ("constant", "by_precision")


class Emitter:
    """Computes nodes in values of one `kind`, each once.

    Args:
        is_given: Whether `leaf` gives the value of a node. That must hold for all symbols and loads.
        is_double: Whether the fields are in float64, even if these values are numbers beside them.
        is_real: The lanes that hold points of the grid, if some may not.
    """

    def __init__(
        self,
        code: Code,
        kind: Kind,
        is_given: Callable[[Node], object],
        leaf: Callable[[Node], Value],
        is_double: bool,
        is_real: Callable[[], Value] | None = None,
    ) -> None:
        self._code, self._kind, self._is_given, self._leaf = code, kind, is_given, leaf
        self._is_double, self._is_real = is_double, is_real
        self._values: dict[Node, Value] = {}
        self._truths: dict[Node, Value] = {}
        self._results: dict[Node, list[Value]] = {}
        self._powers: dict[tuple[str, float], Value] = {}

    def __call__(self, root: Node) -> Value:
        for each in in_order([root], lambda n: n not in self._values and not self._is_given(n)):
            if each in self._values:
                continue
            if is_literal(each):
                number = each.data if each.op == "constant" else each.data[self._is_double]
                self._values[each] = self._code.constant(self._kind, number)
            elif self._is_given(each):
                self._values[each] = self._leaf(each)
            else:
                self._values[each] = self._computed(each, [self._values[arg] for arg in each.args])
        return self._values[root]

    def _computed(self, n: Node, args: list[Value]) -> Value:
        match n.op:
            case "multiply" if n.args[0] is MINUS_ONE:
                return -args[1]
            case "less" | "less_equal":
                self._truths[n] = _TESTS[n.op](*args)
                return args[0].like(1).where(self._truths[n], 0)
            case "where":
                return args[1].where(self._truth(n.args[0]), args[2])
            case "power":
                return self._power(args[0], n.data)
            case "inverse":
                is_square = n.args[0].op == "add" and all(
                    a.op == "power" and a.data == 2 for a in n.args[0].args
                )
                return (
                    args[0]
                    .like(0)
                    .where(
                        (args[0] if is_square else abs(args[0])) <= FLAT.data[self._is_double], 1 / args[0]
                    )
                )
            case "iterate":
                self._results[n] = self._iterated(n, args)
                return args[0]
            case "root":
                return self._results[n.args[0]][n.data]
        return _POINTWISE[n.op](*args)

    def _truth(self, n: Node) -> Value:
        return self._truths.get(n) or self._values[n].compared("une", "ne", 0)

    def _power(self, x: Value, p: float) -> Value:
        if (x.text, p) not in self._powers:
            if p in (1, -1, 0.5):
                value = x if p == 1 else 1 / x if p == -1 else x.intrinsic("sqrt")
            elif not (2 * p).is_integer() or abs(p) > 2**20:
                value = elementary.pow(x, x.like(p))
            elif p < 0:
                value = self._power(self._power(x, -1), -p)
            else:
                part = p % 1 or p // 2
                value = self._power(x, part) * self._power(x, p - part)
            self._powers[x.text, p] = value
        return self._powers[x.text, p]

    def _iterated(self, n: Node, args: Sequence[Value]) -> list[Value]:
        inputs, state, following, is_done, results, _ = n.data
        is_real = self._is_real and self._is_real()
        loop, (*carried, rounds) = self._code.open_loop(
            [*args[len(inputs) :], self._code.constant(Kind("i32"), 0)]
        )
        given = dict(zip((*inputs, *state), (*args[: len(inputs)], *carried), strict=True))
        body = Emitter(self._code, self._kind, given.__contains__, given.__getitem__, self._is_double)
        values, new, is_open = [*map(body, results)], [*map(body, following)], body(is_done).equals(0)
        goes_on = (is_open & is_real if is_real else is_open).in_any_lane() & (rounds < MOST_ITERATIONS)
        self._code.close_loop(loop, [*new, rounds + 1], goes_on)
        return values
