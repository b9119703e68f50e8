"""What the names, calls and vectors of a model's formulas mean."""

import ast
import contextlib
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from acfast.formulas import syntax
from acfast.formulas.calculus import (
    STATE,
    TIME,
    Calculus,
    averaged,
    centred,
    coordinate,
    resolved,
    variation_marked,
)
from acfast.formulas.derivatives import cotangents
from acfast.formulas.functions import FUNCTIONS, OPERATORS
from acfast.formulas.graph import EVERY_AXIS, ONE, Node, constant, mean, node, substituted, symbol, total_of
from acfast.formulas.syntax import FormulaError, nearest

MOST_OPERATIONS = 100_000
AXES = ("x", "y", "z")
GUESS = "#guess"
"""The input from which the search for each equilibrium starts."""

Vector = tuple[Node, ...]
Value = Node | Vector
Pairs = tuple[tuple[str, str], ...]


class AxisError(FormulaError):
    """A formula is meant for another number of axes."""


def members_of(key: str) -> tuple[str, tuple[str, ...]]:
    """The name in a key such as `c` or `n[4]`, and the fields that it stands for."""
    if not (group := re.fullmatch(r"(\w+)\[([1-9][0-9]{0,5})\]", key)):
        return key, (key,)
    return group[1], tuple(f"{group[1]}{k + 1}" for k in range(int(group[2])))


def fields_of(keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(field for key in keys for field in members_of(key)[1])


class Definition(NamedTuple):
    """All of a model that its code depends on: its formulas, and the names of the rest."""

    rates: Pairs
    energy: str | None
    terms: Pairs
    equilibria: Pairs
    parameters: tuple[str, ...]
    coefficients: tuple[str, ...]
    functions: tuple[str, ...]

    def field_symbols(self) -> tuple[dict[str, Node], dict[str, Node]]:
        """Those of the fields that evolve, and of the equilibria."""
        evolving, resting = (
            {
                field: symbol(name, k, EVERY_AXIS)
                for k, field in enumerate(fields_of([key for key, _ in pairs]))
            }
            for name, pairs in ((STATE, self.rates), ("#equilibrium", self.equilibria))
        )
        return evolving, resting


class Translation:
    """The formulas of a model as graphs. With `equilibria`, those fields have these values, and else are unknowns."""

    def __init__(
        self, model: Definition, calculus: Calculus, equilibria: Mapping[Node, Node] | None = None
    ) -> None:
        self._model, self._calculus, self._equilibria = model, calculus, equilibria or {}
        self._fields = functools.reduce(dict.__or__, model.field_symbols())
        keys = [key for key, _ in (*model.rates, *model.equilibria) if key.endswith("]")]
        self._groups, self._terms = dict(map(members_of, keys)), dict(model.terms)
        self._rates = {
            field: (text, k if key.endswith("]") else None, len(fields))
            for key, text in model.rates
            for fields in [members_of(key)[1]]
            for k, field in enumerate(fields)
        }
        self._names = {"pi": constant(math.pi), "t": TIME} | {name: symbol(name) for name in model.parameters}
        self._names |= {name: symbol(name, 0, EVERY_AXIS) for name in model.coefficients}
        self._names |= {name: self._equilibria.get(raw, raw) for name, raw in self._fields.items()}
        self._spelling = {
            syntax.normal_name(name): name
            for name in (*self._names, *self._terms, *self._groups, *model.functions)
        }
        self._known: dict[tuple[str, int | None], Value] = {}
        self._open: list[str] = []
        self._work = 0
        self._member: tuple[int, int] | None = None  # which field of a group is meant, and of how many

    def rate(self, field: str) -> tuple[Node, bool]:
        """That of `field`, and whether it keeps the field's mean."""
        text, k, count = self._rates[field]
        with self._within(f"rate({field})"):
            return resolved(
                centred(self.number(text, None if k is None else (k, count))), self._calculus.space
            )

    @functools.cached_property
    def energy(self) -> Node | None:
        """The density, with all fields as unknowns."""
        if self._equilibria:
            return Translation(self._model, self._calculus).energy
        if self._model.energy is None:
            return None
        with self._within("the energy"):
            return resolved(averaged(self.number(self._model.energy)), self._calculus.space)[0]

    def number(self, text: str, member: tuple[int, int] | None = None) -> Node:
        if not isinstance(value := self.value(text, member), Node):
            raise syntax.quoted(
                text, "gives a vector where a number belongs; did you mean its div, or a dot?"
            )
        return value

    def value(self, text: str, member: tuple[int, int] | None = None) -> Value:
        try:
            return self._for_member(syntax.parse(text), member)
        except FormulaError as error:
            raise (error if error.is_quoted else syntax.quoted(text, error)) from None
        except RecursionError:
            raise syntax.quoted(text, "has terms within terms that are nested too deeply") from None

    def check_terms(self) -> None:
        """Also those that nothing uses."""
        for name, text in self._terms.items():
            sizes = self._group_sizes(syntax.parse(text), {name})
            with self._within(name):
                self.value(text, (0, min(sizes)) if sizes else None)

    @contextlib.contextmanager
    def _within(self, name: str) -> Iterator[None]:
        if name in self._open:
            circle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise FormulaError(f"is part of a circle: {circle}")
        self._open.append(name)
        try:
            yield
        finally:
            self._open.pop()

    def _for_member(self, tree: ast.expr, member: tuple[int, int] | None) -> Value:
        self._foresee(tree, 1)
        self._work += _size(tree)
        outer, self._member = self._member, member
        try:
            return self._evaluate(tree)
        finally:
            self._member = outer

    def _foresee(self, tree: ast.expr, times: int) -> None:
        if self._work + times * _size(tree) > MOST_OPERATIONS:
            raise FormulaError(f"brings the model to more than {MOST_OPERATIONS} operations at each point")

    def _evaluate(self, tree: ast.expr) -> Value:
        return syntax.evaluate(tree, self._leaf, self._call, _OPERATORS)

    def _leaf(self, name: str | float) -> Value:
        if isinstance(name, float):
            return constant(name)
        if (name := self._field_or_name(name)) in self._terms:
            return self._term(name)
        if name in self._names:
            return self._names[name]
        if name in AXES:
            return coordinate(self._axis(AXES.index(name), name))
        if name in (*self._model.functions, *FUNCTIONS, *self._calls):
            raise FormulaError(
                f"uses {name!r} as a number, but it is a function, and nothing else has that name"
            )
        known = (*self._fields, *self._groups, *self._terms, *self._names, *AXES)
        advice = "write exp(...) for a power of e" if name == "e" else nearest(name, dict.fromkeys(known))
        raise FormulaError(f"uses the unknown name {name!r}; {advice}")

    def _field_or_name(self, name: str) -> str:
        """The name of a group stands for the field of it that is meant at present."""
        if not (fields := self._groups.get(name := self._spelling.get(name, name))):
            return name
        if self._member is None or self._member[1] != len(fields):
            raise FormulaError(
                f"uses the group {name!r} outside of its own rate and of a sum over it; "
                f"write sum(...), or name one of its fields, such as {fields[0]}"
            )
        return fields[self._member[0]]

    def _term(self, name: str) -> Value:
        is_shared = self._member is None or not self._sizes_in_terms[name]
        key = name, None if is_shared or self._member is None else self._member[0]
        if key not in self._known:
            with self._within(name):
                self._known[key] = self.value(self._terms[name], self._member)
        return self._known[key]

    @functools.cached_property
    def _sizes_in_terms(self) -> dict[str, set[int]]:
        return {name: self._group_sizes(syntax.parse(text), {name}) for name, text in self._terms.items()}

    def _group_sizes(self, tree: ast.expr, seen: set[str]) -> set[int]:
        """Those of the groups that `tree` uses outside of any sum, also through terms that are not yet `seen`."""
        sizes, stack = set(), list[ast.AST]([tree] if self._groups else [])
        while stack:
            match part := stack.pop():
                case ast.Call(func=ast.Name(id=name), args=arguments):
                    stack += arguments if name != "sum" else []
                case ast.Name(id=name) if (name := self._spelling.get(name, name)) in self._groups:
                    sizes.add(len(self._groups[name]))
                case ast.Name(id=name) if (
                    name := self._spelling.get(name, name)
                ) in self._terms.keys() - seen:
                    seen.add(name)
                    stack.append(syntax.parse(self._terms[name]))
                case _:
                    stack += ast.iter_child_nodes(part)
        return sizes

    def _axis(self, axis: int, name: str) -> int:
        if axis >= (ndim := self._calculus.space.ndim):
            raise AxisError(f"uses {name}, but the grid has only {ndim} {'axis' if ndim == 1 else 'axes'}")
        return axis

    def _call(self, name: str, trees: list[ast.expr]) -> Value:
        name = self._spelling.get(name, name)
        if name in self._model.functions:
            if not trees:
                raise FormulaError(f"calls {name} without an argument")
            return node("call", [_number(self._evaluate(tree), name) for tree in trees], name, EVERY_AXIS)
        if (function := self._calls.get(name) or FUNCTIONS.get(name)) is None:
            if name in self._spelling:
                raise FormulaError(
                    f"calls {name!r}, which is no function; a product needs its *, as in {name}*(...)"
                )
            if name in ("pow", "power"):
                raise FormulaError(f"calls {name}, but a power is written a^b")
            known = (*self._model.functions, *self._calls, *FUNCTIONS)
            raise FormulaError(
                f"calls the unknown function {name!r}; {nearest(_ALIASES.get(name, name), known)}"
            )
        try:
            inspect.signature(function).bind(*trees)
        except TypeError:
            raise FormulaError(f"calls {name} with the wrong number of arguments, {len(trees)}") from None
        if name in ("min", "max") and len(trees) < 2:
            raise FormulaError(f"calls {name} with one argument, but it compares two or more at each point")
        if name in ("mu", "rate", "sum"):
            return function(*trees)
        take = _vector if name in ("div", "dot") else _number
        return function(*(take(self._evaluate(tree), name) for tree in trees))

    @functools.cached_property
    def _calls(self) -> dict[str, Callable[..., Value]]:
        calculus, axes = self._calculus, range(self._calculus.space.ndim)

        def grad(a: Node) -> Vector:
            return tuple(calculus.gradient(a, axis) for axis in axes)

        def div(v: Vector) -> Node:
            return calculus.divergence(dict(enumerate(_paired(axes, v)[1])))

        def along(axis: int) -> Callable[[Node], Node]:
            return lambda a: calculus.derivative(a, self._axis(axis, f"d{AXES[axis]}"))

        return {f"d{name}": along(axis) for axis, name in enumerate(AXES)} | {
            "grad": grad,
            "div": div,
            "laplace": lambda a: div(grad(a)),
            "dot": lambda v, w: total_of(map(OPERATORS["*"], *_paired(v, w))),
            "vector": lambda first, *rest: (first, *rest),
            "mean": lambda a: mean(averaged(a)),
            "mu": self._mu,
            "rate": self._rate_of,
            "sum": self._sum,
        }

    def _field_in(self, tree: ast.expr, function: str, fields: Sequence[str]) -> str:
        name = self._field_or_name(tree.id) if isinstance(tree, ast.Name) else ast.unparse(tree)
        if name not in fields:
            kind = "a field" if function == "mu" else "a field that has a rate"
            raise FormulaError(f"takes {function} of {name!r}, which is not {kind}; {nearest(name, fields)}")
        return name

    def _mu(self, tree: ast.expr) -> Node:
        return self._variations[self._field_in(tree, "mu", list(self._fields))]

    @functools.cached_property
    def _variations(self) -> dict[str, Node]:
        if self.energy is None:
            raise FormulaError("uses mu, but the model has no energy")
        derivatives = substituted(
            cotangents([self.energy], [ONE], list(self._fields.values())), self._equilibria
        )
        return dict(zip(self._fields, map(variation_marked, derivatives), strict=True))

    def _rate_of(self, tree: ast.expr) -> Value:
        field = self._field_in(tree, "rate", list(self._rates))
        if (key := (f"rate({field})", None)) not in self._known:
            self._known[key] = self.rate(field)[0]
        return self._known[key]

    def _sum(self, tree: ast.expr) -> Value:
        if len(sizes := self._group_sizes(tree, set())) != 1:
            fault = "groups of unlike sizes" if sizes else "no group such as the n of 'n[4]'"
            raise FormulaError(f"has a sum over {fault}; mean(...) is the mean over the domain")
        self._foresee(tree, count := sizes.pop())
        return functools.reduce(_OPERATORS["+"], (self._for_member(tree, (k, count)) for k in range(count)))


def _size(tree: ast.expr) -> int:
    return sum(isinstance(part, ast.Name | ast.Constant) for part in ast.walk(tree))


_ALIASES = {
    "ln": "log",
    "nabla": "grad",
    "lap": "laplace",
    "arctan": "atan",
    "heaviside": "where",
    "diff": "dx",
}


def _number(value: Value, function: str) -> Node:
    if not isinstance(value, Node):
        raise FormulaError(
            f"gives {function} a vector where a number belongs; dot(v, v) is a vector's square"
        )
    return value


def _vector(value: Value, function: str) -> Vector:
    if isinstance(value, Node):
        raise FormulaError(
            f"gives {function} a number where a vector belongs, such as grad(...) or vector(...)"
        )
    return value


def _paired(v: Sequence[object], w: Vector) -> tuple[Sequence[object], Vector]:
    if len(v) != len(w):
        raise AxisError(
            f"pairs a vector of {len(w)} components with one of {len(v)}, or with a grid of so many axes"
        )
    return v, w


def _on_vectors(sign: str) -> Callable[..., Value]:
    def operate(*values: Value) -> Value:
        match values:
            case (Node(), *rest) if all(isinstance(value, Node) for value in rest):
                return OPERATORS[sign](*values)
            case (tuple() as v,):
                return tuple(map(OPERATORS[sign], v))
            case (tuple() as v, tuple() as w) if sign in "+-":
                return tuple(map(OPERATORS[sign], *_paired(v, w)))
            case (tuple() as v, Node() as a) if sign in "*/":
                return tuple(OPERATORS[sign](component, a) for component in v)
            case (Node() as a, tuple() as v) if sign == "*":
                return tuple(a * component for component in v)
        raise FormulaError(
            f"gives {sign} a vector where a number belongs; dot(v, w) is the product of two vectors"
        )

    return operate


_OPERATORS = {sign: _on_vectors(sign) for sign in OPERATORS}
