"""Rewrites that make a graph cheaper to evaluate, but harder to differentiate. So they come last."""

from collections.abc import Sequence

from acfast.compiler.sums import collected
from acfast.formulas.graph import ONE, ZERO, Node, apply, in_order, rewritten, split, total_of, where


def optimised(roots: Sequence[Node], tries_hard: bool = False) -> list[Node]:
    roots = rewritten(roots, _without_the_angle)
    return min(
        (collected(roots, distributes) for distributes in (False, True)[: 1 + tries_hard]), key=_operations
    )


def _operations(roots: Sequence[Node]) -> int:
    """A product that only a sum uses is fused with that."""
    order = [each for each in in_order(roots) if each.axes]
    products = {each for each in order if each.op == "multiply"}
    return len(order) - sum(each.op == "add" and not products.isdisjoint(each.args) for each in order)


def _terms(a: Node) -> dict[Node, Node]:
    """The uniform coefficient of each term of a sum."""
    terms: dict[Node, Node] = {}
    stack = [(a, ONE)]
    while stack:
        part, factor = stack.pop()
        coefficient, rest = split(part) if part.axes else (part, ONE)
        if rest.op == "add":
            stack += [(arg, factor * coefficient) for arg in rest.args]
        else:
            terms[rest] = terms.get(rest, ZERO) + factor * coefficient
    return terms


def _without_the_angle(a: Node) -> Node | None:
    """The cosine or sine of a multiple of a gradient's direction is algebraic in the gradient."""
    if a.op not in ("cos", "sin"):
        return None
    terms = _terms(a.args[0])
    for angle, m in terms.items():
        if angle.op == "atan2" and m.op == "constant" and m.data.is_integer() and abs(m.data) <= 24:
            if not all(arg.is_slope for arg in angle.args):
                continue
            c, s = _multiple(angle.args[0], angle.args[1], abs(int(m.data)))
            rest = total_of(k * term for term, k in terms.items() if term is not angle)
            turn = (ONE, ZERO) if rest is ZERO else (apply("cos", rest), apply("sin", rest))
            return _turned((c, s if m.data > 0 else -s), turn)[a.op == "sin"]
    return None


def _turned(a: tuple[Node, Node], b: tuple[Node, Node]) -> tuple[Node, Node]:
    return a[0] * b[0] - a[1] * b[1], a[1] * b[0] + a[0] * b[1]


def _multiple(y: Node, x: Node, m: int) -> tuple[Node, Node]:
    """The cosine and sine of `m atan2(y, x)`, which is 0 where the field is flat."""
    inverse = (x**2 + y**2) ** -1
    if m == 1:
        return where(inverse > 0, x * inverse**0.5, ONE), y * inverse**0.5
    if m == 2:
        return 1 - 2 * y * (y * inverse), 2 * x * (y * inverse)
    if m % 2:
        return _turned(_multiple(y, x, m - 1), _multiple(y, x, 1))
    c, s = _multiple(y, x, m // 2)
    return 1 - 2 * s**2, 2 * s * c
