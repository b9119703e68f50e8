"""A model's equations before they are discretised, in SymPy, for a reader. Nothing is computed from them.

SymPy only collects sums and products here. To it a vector is one more factor, and every function is undefined, so it
evaluates nothing that could take long.
"""

import ast
import collections
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import sympy
from sympy import Add, Mul, S, Symbol
from sympy.core.function import AppliedUndef

from acfast.formulas import syntax
from acfast.formulas.translation import AXES, Definition, members_of

Expression = Any

LARGEST = 1500
"""The most nodes of an expression that is worth showing."""

LINEAR = ("grad", "div", "laplace", "dx", "dy", "dz", "mean")
_PARTIALS = {  # by the arguments a, b and c
    "sin": ["cos(a)"],
    "cos": ["-sin(a)"],
    "tan": ["1/cos(a)^2"],
    "asin": ["1/sqrt(1 - a^2)"],
    "acos": ["-1/sqrt(1 - a^2)"],
    "atan": ["1/(1 + a^2)"],
    "atan2": ["b/(a^2 + b^2)", "-a/(a^2 + b^2)"],
    "sinh": ["cosh(a)"],
    "cosh": ["sinh(a)"],
    "tanh": ["sech(a)^2"],
    "sech": ["-sech(a)*tanh(a)"],
    "atanh": ["1/(1 - a^2)"],
    "exp": ["exp(a)"],
    "log": ["1/a"],
    "log10": ["1/(a*log(10))"],
    "erf": ["2*exp(-a^2)/sqrt(pi)"],
    "abs": ["sign(a)"],
    "min": ["a < b", "b <= a"],
    "max": ["a > b", "b >= a"],
    "%": ["1", "-floor(a/b)"],
}
_STEPS = ("sign", "floor", "ceil", "<", "<=", ">", ">=", "&", "|")


class TooLongError(Exception):
    """An expression is too large to show."""


class Traits(NamedTuple):
    """Those of an expression, with its terms written out, but for its `size`.

    Attributes:
        is_indexed: Whether it differs among the fields of a group.
        is_local: Whether it holds no derivative or mean of a field.
    """

    size: int = 1
    fields: frozenset[Symbol] = frozenset()
    varies: bool = False
    is_vector: bool = False
    is_indexed: bool = False
    is_local: bool = True


def call(name: str, *args: Expression) -> Expression:
    return sympy.Function(name)(*args)


def name_of(e: Expression) -> str | None:
    """That of the function that `e` calls. A user's function has a `#` before it, and a `'k` for each derivative."""
    return e.func.__name__ if isinstance(e, AppliedUndef) else None


def _power(base: Expression, exponent: Expression) -> Expression:
    """SymPy would work out every digit of `9^9^9`."""
    long = {n: sympy.Float(n) for n in base.atoms(sympy.Rational) if max(abs(n.p), n.q) > 10**6}
    large = {n: call("number", n) for n in exponent.atoms(sympy.Number) if abs(n) > 64}
    return base.xreplace(long) ** exponent.xreplace(large)


def _number(value: float) -> Expression:
    return sympy.Integer(value) if value.is_integer() and abs(value) < 1e6 else sympy.Float(value)


_OPERATORS: dict[str, Callable[..., Expression]] = {
    sign: functools.partial(call, sign) for sign in syntax.OPERATORS.values()
} | {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": _power,
    "negative": operator.neg,
    "positive": operator.pos,
}


class Continuum:
    """Terms stay names. The symbol of a group stands for its field `i`, and `partial(h, c)` for `∂h/∂c`."""

    def __init__(self, model: Definition) -> None:
        def spelled(names: Any) -> set[str]:
            return set(map(syntax.normal_name, names))

        keys = [syntax.normal_name(key) for key, _ in (*model.rates, *model.equilibria)]
        self.groups = {Symbol(n): [*map(Symbol, of)] for n, of in map(members_of, keys) if n not in keys}
        self._fields = {Symbol(members_of(key)[0]) for key in keys}.union(*self.groups.values())
        self._terms = {Symbol(syntax.normal_name(name)): text for name, text in model.terms}
        self._functions, self._in_space = spelled(model.functions), spelled((*model.coefficients, *AXES))
        self.expression, self.traits = functools.cache(self._expression), functools.cache(self._traits)

    def _expression(self, text: str, *args: Expression) -> Expression:
        """With `args`, it is one of `_PARTIALS`."""
        if len(text) > 2 * LARGEST:
            raise TooLongError
        given = dict(zip("abc", args, strict=False))

        def leaf(name: str | float) -> Expression:
            return _number(name) if isinstance(name, float) else given.get(name, Symbol(name))

        def called(name: str, trees: list[ast.expr]) -> Expression:
            values = [syntax.evaluate(tree, leaf, called, _OPERATORS) for tree in trees]
            is_users = name in self._functions and not args
            return call(f"#{name}", *values) if is_users else self.applied(name, *values)

        return syntax.evaluate(syntax.parse(text), leaf, called, _OPERATORS)

    def term(self, e: Expression) -> Expression | None:
        return self.expression(self._terms[e]) if e in self._terms else None

    def _traits(self, e: Expression) -> Traits:
        if (term := self.term(e)) is not None:
            return self.traits(term)._replace(size=1)
        if e in self._fields:
            return Traits(fields=frozenset([e]), varies=True, is_indexed=e in self.groups)
        if not e.args:
            return Traits(varies=e.is_Symbol and e.name in self._in_space)
        name, (sizes, fields, varies, vectors, indexed, local) = (
            name_of(e),
            zip(*map(self.traits, e.args), strict=True),
        )
        if sum(sizes) > LARGEST:
            raise TooLongError
        return Traits(
            1 + sum(sizes),
            frozenset().union(*fields),
            name != "mean" and (any(varies) or str(name).startswith("#")),
            name in ("grad", "vector") or (name in (None, "sum", "where") and any(vectors)),
            name != "sum" and any(indexed),
            all(local) and not (name in LINEAR and any(fields)),
        )

    def _parted(self, e: Expression, stays: Callable[[Traits], bool]) -> tuple[Expression, Expression]:
        """`e` as a factor, and the product of all that `stays`."""
        factors = Mul.make_args(e)
        outside, inside = (Mul(*(f for f in factors if stays(self.traits(f)) == k)) for k in (False, True))
        return outside, inside

    def applied(self, name: str, *args: Expression) -> Expression:
        """A call, with whatever can be moved out of a linear operator before it."""
        match name, *args:
            case "sqrt", a:
                return _power(a, S.Half)
            case "hypot", a, b:
                return _power(_power(a, S(2)) + _power(b, S(2)), S.Half)
            case "log1p", a:
                return call("log", Add(1, a))
            case "min" | "max", first, *rest:
                return functools.reduce(functools.partial(call, name), rest, first)
            case "dot", *_:
                (j, v), (k, w) = (self._parted(a, lambda t: t.is_vector) for a in args)
                if name_of(v) == name_of(w) == "vector":
                    return j * k * Add(*map(operator.mul, v.args, w.args))
                return j * k * call(name, *sorted((v, w), key=sympy.default_sort_key))
            case "sum", a:
                factor, a = self._parted(a, lambda t: t.is_indexed)
                return factor * call(name, a)
            case _, a if name in LINEAR:
                factor, a = self._parted(a, lambda t: t.varies)
                if a is S.One:
                    return factor * (1 if name == "mean" else 0)
                return factor * (
                    call("laplace", *a.args) if (name, name_of(a)) == ("div", "grad") else call(name, a)
                )
        return call(name, *args)

    def variations(self, energy: Expression) -> dict[Symbol, Expression]:
        """`δ/δc` of the integral of `energy` for each field and group, by the chain rule from the outside in.

        The derivatives of a local term stay names.
        """

        def parts(e: Expression) -> tuple[Expression, ...]:
            term = self.term(e)
            return e.args if term is None else () if self._is_named(e) else (term,)

        order: dict[Expression, None] = {}

        def visit(e: Expression) -> None:
            if e not in order and self.traits(e).fields:
                for part in parts(e):
                    visit(part)
                order[e] = None
                if len(order) > LARGEST:
                    raise TooLongError

        visit(energy)
        shares: dict[Expression, list[Expression]] = collections.defaultdict(list, {energy: [S.One]})
        for e in (e for e in reversed(order) if e not in self._fields):
            if (weight := self._total(shares[e])) is S.Zero:
                continue
            for part, share in self._pulled(e, weight):
                leaves_sum = self.traits(e).is_indexed and not self.traits(part).is_indexed
                shares[part].append(self.applied("sum", share) if leaves_sum else share)
        for group, fields in self.groups.items():
            shares[group] += [
                call("delta", group, S(k)) * Add(*shares.pop(f, [])) for k, f in enumerate(fields, 1)
            ]
        return {field: self._total(shares[field]) for field in self._fields}

    def _is_named(self, term: Symbol) -> bool:
        """Whether its derivatives are shown by name. Within an indexed term, a sum would need a second index."""
        traits = self.traits(term)
        is_worth_it = self.traits(self.term(term)).size > 8 >= len(traits.fields)
        return is_worth_it and traits.is_local and not (traits.is_vector or traits.is_indexed)

    def _total(self, shares: list[Expression]) -> Expression:
        if sum(self.traits(share).size for share in shares) > LARGEST:
            raise TooLongError
        return Add(*(-term for share in shares for term in Add.make_args(-share)))

    def _pulled(self, e: Expression, weight: Expression) -> list[tuple[Expression, Expression]]:
        """Each part of `e` that holds a field, and its share of the `weight`, which is a vector if that part is."""
        if (term := self.term(e)) is None:
            return [(a, self._share(e, k, weight)) for k, a in enumerate(e.args) if self.traits(a).fields]
        if not self._is_named(e):
            return [(term, weight)]
        group_of = {field: group for group, fields in self.groups.items() for field in fields}
        return [
            (c, weight * call("partial", e, c)) for c in {group_of.get(c, c) for c in self.traits(e).fields}
        ]

    def _share(self, e: Expression, k: int, weight: Expression) -> Expression:
        name, args, a = name_of(e) or "", e.args, e.args[k]
        if e.is_Add or name == "sum":
            return weight
        if e.is_Mul:
            rest = Mul(*args[:k], *args[k + 1 :])
            return self.applied("dot", weight, rest) if self.traits(rest).is_vector else weight * rest
        if e.is_Pow:
            return weight * (e * call("log", e.base) if k else e.exp * _power(e.base, e.exp - 1))
        if name in LINEAR:
            transposed = self.applied({"grad": "div", "div": "grad"}.get(name, name), weight)
            return transposed if name in ("laplace", "mean") else -transposed
        if name == "dot":
            return weight * args[1 - k]
        if name == "vector":
            return self.applied("dot", weight, call(name, *(S(int(i == k)) for i in range(len(args)))))
        if name == "where":
            return call(name, args[0], *(weight if i == k else S.Zero for i in (1, 2))) if k else S.Zero
        if name.startswith("#"):
            return weight * call(f"{name}'{k + 1}", *args)
        if name in _PARTIALS:
            return weight * self.expression(_PARTIALS[name][k], *args)
        return S.Zero if name in _STEPS else weight * call("partial", e, a)
