"""Rewrites that make a graph cheaper to evaluate, but harder to differentiate. So they come last."""

import collections
from collections.abc import Callable, Sequence

from acfast.formulas.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    constant,
    in_order,
    remade,
    rewritten,
    split,
    total_of,
    where,
)

Terms = dict[Node, Node]
"""A sum, as the uniform coefficient of each term. The term `ONE` has the uniform part."""


def optimised(roots: Sequence[Node]) -> list[Node]:
    return _collected(rewritten(roots, _without_the_angle))


def _terms(a: Node, opens: Callable[[Node], bool]) -> Terms:
    """Of `a`, and of each sum or multiple within it that `opens`."""
    terms: Terms = {}
    stack = [(a, ONE)]
    while stack:
        part, factor = stack.pop()
        coefficient, rest = split(part) if part.axes else (part, ONE)
        if part.axes and part.op == "add" and (part is a or opens(part)):
            stack += [(arg, factor) for arg in reversed(part.args)]
        elif coefficient is not ONE and rest is not ONE and opens(part):
            stack.append((rest, factor * coefficient))
        else:
            terms[rest] = terms.get(rest, ZERO) + factor * coefficient
    return {term: coefficient for term, coefficient in terms.items() if coefficient is not ZERO}


def _without_the_angle(a: Node) -> Node | None:
    """The cosine or sine of a multiple of a gradient's direction is algebraic in the gradient."""
    if a.op not in ("cos", "sin"):
        return None
    terms = _terms(a.args[0], lambda _: True)
    for angle, m in terms.items():
        if angle.op == "atan2" and m.op == "constant" and m.data.is_integer() and abs(m.data) <= 24:
            if not all(arg.is_slope for arg in angle.args):
                continue
            c, s = _multiple(*angle.args, abs(int(m.data)))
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


def _collected(roots: Sequence[Node]) -> list[Node]:
    """With like terms joined in each sum, as far as its parts serve nothing else."""
    order = in_order(roots)
    users = collections.Counter([*roots, *(arg for each in order for arg in each.args)])
    new: dict[Node, Node] = {}
    inner: set[Node] = set()
    for each in reversed(order):
        if each.axes and (each.op == "add" or (each in inner and split(each)[0] is not ONE)):
            inner.update(arg for arg in each.args if users[arg] == 1)
    for each in order:
        if each.axes and each.op == "add" and each not in inner:
            terms: Terms = {}
            for old, coefficient in _terms(each, inner.__contains__).items():
                factor, term = split(new.get(old, old))
                terms[term] = terms.get(term, ZERO) + _renewed(coefficient, new) * factor
            new[each] = _sum_of(terms)
        else:
            new[each] = remade(each, [new[arg] for arg in each.args])
    return [new[root] for root in roots]


def _renewed(coefficient: Node, new: dict[Node, Node]) -> Node:
    """It may hold a mean, whose argument has been rewritten."""
    for each in in_order([coefficient], lambda n: n not in new):
        if each not in new:
            new[each] = remade(each, [new[arg] for arg in each.args])
    return new[coefficient]


def _sum_of(terms: Terms) -> Node:
    """Terms that share a coefficient are added first. Then each multiple joins the sum in one fused operation."""
    groups: dict[Node, list[Node]] = collections.defaultdict(list)
    for term, coefficient in _joined_logarithms(terms).items():
        if term is ONE:
            groups[ONE].append(coefficient)
        elif -coefficient in groups or coefficient is constant(-1):
            groups[-coefficient].append(-term)
        else:
            groups[coefficient].append(term)
    result = total_of(groups.pop(ONE, []))
    for coefficient, group in groups.items():
        result += coefficient * total_of(group)
    return result


def _joined_logarithms(terms: Terms) -> Terms:
    """`log a - log b` costs no more than one logarithm."""
    terms = dict(terms)
    for first in [term for term in terms if term.op == "log"]:
        opposite = (
            term for term in terms if term.op == "log" and first in terms and terms[term] is -terms[first]
        )
        if (second := next(opposite, None)) is not None and second is not first:
            (a,), (b,), coefficient = first.args, second.args, terms.pop(first)
            del terms[second]
            terms[apply("log_of_ratio", a, b)] = coefficient
    return terms
