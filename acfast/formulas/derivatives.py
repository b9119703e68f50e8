"""The tangent and the transpose of a graph, as graphs.

Both treat every node as a field, even a uniform one. So the cotangent of a number is a density, whose sum over the
grid is the gradient, and `mean` is its own transpose.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from acfast.formulas.graph import (
    EVERY_AXIS,
    ONE,
    ZERO,
    Node,
    apply,
    dependents,
    in_order,
    is_gate,
    linear,
    mean,
    node,
    opposite,
    shift,
    split,
    total_of,
    where,
)

STEPS = ("less", "less_equal", "sign", "floor")
"""The operations that are constant but for jumps."""

_MOST_BRANCHES = 8  # of nested choices that are followed apart, since their number may double at each level

Share = tuple[tuple[Node, ...], Node]
"""A part of a cotangent: some tests, and its value where they all hold."""


class Derived(NamedTuple):
    """A derivative of the function `of`, which takes `count` arguments. The rest are the directions.

    Attributes:
        is_transposed: Whether it is the cotangent of the argument in `places`, and not the tangent from those.
    """

    of: "str | Derived"
    count_of_arguments: int
    places: tuple[int, ...]
    is_transposed: bool


def _choice(first: Node) -> tuple[Node, Node]:
    return where(first, ONE, ZERO), where(1 - first, ONE, ZERO)


# From the result and the arguments, the partial derivative by each argument.
_PARTIALS: dict[str, Callable[..., Sequence[Node]]] = {
    "add": lambda *_: (ONE, ONE),
    "difference": lambda *_: (ONE,),
    "multiply": lambda _, a, b: (b, a),
    "power": lambda result, a: (result.data * a ** (result.data - 1),),
    "pow": lambda result, a, b: (b * a ** (b - 1), where(a > 0, result * apply("log", a), ZERO)),
    "inverse": lambda result, _: (-(result**2),),
    "abs": lambda _, a: (apply("sign", a),),
    "exp": lambda result, _: (result,),
    "expm1": lambda result, _: (result + 1,),
    "log": lambda _, a: (1 / a,),
    "log1p": lambda _, a: (1 / (1 + a),),
    "sin": lambda _, a: (apply("cos", a),),
    "cos": lambda _, a: (-apply("sin", a),),
    "tanh": lambda result, _: (1 - result**2,),
    "erf": lambda _, a: (2 / math.sqrt(math.pi) * apply("exp", -(a**2)),),
    "atan2": lambda _, y, x: (x * (x**2 + y**2) ** -1, -y * (x**2 + y**2) ** -1),
    "minimum": lambda _, a, b: _choice(a < b),
    "maximum": lambda _, a, b: _choice(b < a),
    "where": lambda _, test, *__: (ZERO, where(test, ONE, ZERO), where(abs(test) <= 0, ONE, ZERO)),
}


def partials(of: Node) -> Iterator[tuple[Node, Node]]:
    """Each node on which a pointwise node depends, and the derivative by it."""
    if of.op == "root":  # by the implicit function theorem, and not through the iteration
        return of.args[0].data.partials(of)
    return iter(()) if of.op in STEPS else zip(of.args, _PARTIALS[of.op](of, *of.args), strict=True)


def linear_map(like: Node, a: Node, is_transposed: bool = False) -> Node:
    """The linear operation of the node `like`, or its transpose, on `a`."""
    if like.op == "shift":
        return shift(a, opposite(like.data) if is_transposed else like.data)
    if like.op == "linear":
        return linear(a, like.data.transposed if is_transposed else like.data)
    return mean(a) if like.op == "mean" else a if is_transposed else node("total", [a])


def tangents(
    outputs: Sequence[Node],
    directions: Mapping[Node, Node],
    through: Callable[[Node, Node], Node] = linear_map,
) -> list[Node]:
    """How the `outputs` change as some nodes change in those `directions`.

    A change passes `through` each operation that is not pointwise.
    """
    active, change = dependents(outputs, directions.__contains__), dict(directions)
    for each in in_order(outputs, lambda n: n in active and n not in directions):
        if each not in active or each in directions or each.op == "iterate":
            continue
        if each.op == "call":
            places = tuple(i for i, arg in enumerate(each.args) if arg in active)
            derived = Derived(each.data, len(each.args), places, False)
            change[each] = node(
                "call", [*each.args, *(change[each.args[i]] for i in places)], derived, EVERY_AXIS
            )
        elif each.op in ("shift", "linear", "mean", "total"):
            change[each] = through(each, change[each.args[0]])
        elif each.op == "where":
            change[each] = where(each.args[0], *(change.get(arg, ZERO) for arg in each.args[1:]))
        else:
            change[each] = total_of(change[arg] * by for arg, by in partials(each) if arg in change)
    return [change.get(output, ZERO) for output in outputs]


def cotangents(outputs: Sequence[Node], weights: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """The derivatives by each of the `inputs`, at each point, of the sum of the `outputs` times their `weights`."""
    wanted = set(inputs)
    active = dependents(outputs, wanted.__contains__)
    shares: dict[Node, list[Share]] = collections.defaultdict(list)

    def total(of: Node) -> Node:
        return total_of(map(_gated, _by_gate(shares[of])))

    for output, weight in zip(outputs, weights, strict=True):
        shares[output].append(((), weight))
    for each in reversed(in_order(outputs, lambda n: n in active and n not in wanted)):
        if each not in active or each in wanted or each not in shares:
            continue
        if each.op == "call":
            for i, arg in enumerate(each.args):
                derived = Derived(each.data, len(each.args), (i,), True)
                shares[arg].append(((), node("call", [*each.args, total(each)], derived, EVERY_AXIS)))
        elif each.op in ("shift", "linear", "mean", "total"):
            shares[each.args[0]].append(((), linear_map(each, total(each), True)))
        elif each.op == "where":
            test, yes, no = each.args
            for tests, part in _by_gate(shares[each]):
                for arg, own in ((yes, test), (no, abs(test) <= 0)):
                    shares[arg].append((tuple(dict.fromkeys((*tests, own))), part))
        else:
            parts = _by_gate(shares[each])
            for arg, by in partials(each):
                shares[arg] += [(tests, _times(part, by)) for tests, part in parts if arg in active]
    return [*map(total, inputs)]


def _times(part: Node, by: Node) -> Node:
    """The inverse of a slope goes in first, since both derivatives of an angle have it, and it often cancels."""
    factor, rest = split(by)
    for first, second in (rest.args, rest.args[::-1]) if rest.op == "multiply" else ():
        if first.op == "inverse":
            return part * first * second * factor
    return part * by


def _gated(share: Share) -> Node:
    return functools.reduce(lambda value, test: where(test, value, ZERO), reversed(share[0]), share[1])


def _by_gate(shares: list[Share]) -> list[Share]:
    """Their sums, apart for each branch of a `where`, so that no NaN leaves a branch that was not taken."""
    groups: dict[tuple[Node, ...], list[Node]] = collections.defaultdict(list)
    for tests, value in shares:
        factor, gate = split(value)
        if gate.axes and is_gate(gate):
            tests, value = tuple(dict.fromkeys((*tests, gate.args[0]))), factor * gate.args[1]
        groups[tests].append(value)
    if len(groups) > _MOST_BRANCHES:
        branches, groups = groups, collections.defaultdict(list)
        for tests, values in branches.items():
            groups[tests[:1]].append(_gated((tests[1:], total_of(values))))
    return [(tests, total_of(values)) for tests, values in groups.items()]
