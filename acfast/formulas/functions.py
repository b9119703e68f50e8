"""The pointwise functions and operators of a formula, in terms of the few operations that a graph has."""

import functools
import math
import operator
from collections.abc import Callable

from acfast.formulas.graph import ONE, Node, apply, split, where


def _plain(op: str) -> Callable[[Node], Node]:
    return lambda a: apply(op, a)


def _atan(a: Node) -> Node:
    """Of a ratio of slopes, it stays an angle where the denominator vanishes."""
    factor, rest = split(a)
    for top, bottom in (rest.args, rest.args[::-1]) if rest.op == "multiply" else ():
        if bottom.op == "inverse":
            run = bottom.args[0]
            return apply("atan2", factor * where(run < 0, -top, top), abs(run))
    return apply("atan2", a, ONE)


def _cosh(a: Node) -> Node:
    return (apply("exp", a) + apply("exp", -a)) / 2


def _sech(a: Node) -> Node:
    """From the side on which nothing overflows. Unlike `abs`, the `where` has the right derivatives at 0."""
    small = apply("exp", where(a < 0, a, -a))
    return 2 * small / (1 + small**2)


def _other_side(a: Node) -> Node:
    return ((1 - a) * (1 + a)) ** 0.5


def _truth(a: Node) -> Node:
    return a if a.op in ("less", "less_equal") else abs(a) > 0


def _extreme(op: str) -> Callable[..., Node]:
    return lambda first, *rest: functools.reduce(functools.partial(apply, op), rest, first)


FUNCTIONS: dict[str, Callable[..., Node]] = {
    name: _plain(name)
    for name in ("sin", "cos", "tanh", "exp", "log", "log1p", "erf", "abs", "sign", "floor")
} | {
    "tan": lambda a: apply("sin", a) / apply("cos", a),
    "asin": lambda a: apply("atan2", a, _other_side(a)),
    "acos": lambda a: apply("atan2", _other_side(a), a),
    "atan": _atan,
    "atan2": lambda y, x: apply("atan2", y, x),
    "sinh": lambda a: (apply("expm1", a) - apply("expm1", -a)) / 2,
    "cosh": _cosh,
    "sech": _sech,
    "atanh": lambda a: (apply("log1p", a) - apply("log1p", -a)) / 2,
    "log10": lambda a: apply("log", a) / math.log(10),
    "sqrt": lambda a: a**0.5,
    "hypot": lambda a, b: (a**2 + b**2) ** 0.5,
    "ceil": lambda a: -apply("floor", -a),
    "min": _extreme("minimum"),
    "max": _extreme("maximum"),
    "where": where,
}

OPERATORS: dict[str, Callable[..., Node]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": lambda a, b: a - b * apply("floor", a / b),
    "^": operator.pow,
    "negative": operator.neg,
    "positive": lambda a: a,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": lambda a, b: _truth(a) * _truth(b),
    "|": lambda a, b: apply("maximum", _truth(a), _truth(b)),
}
