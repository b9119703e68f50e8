"""Gathers the sums and products of a graph into polynomials, and writes those again with fewer operations.

Two sums are never multiplied out, since that would cancel near the wells of an energy.
"""

import collections
import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from acfast.formulas.graph import (
    MINUS_ONE,
    ONE,
    ZERO,
    Node,
    apply,
    in_order,
    node,
    opposite,
    remade,
    shift,
    split,
    total_of,
)

Monomial = frozenset[tuple[Node, int]]
Polynomial = dict[Monomial, Node]
"""The uniform coefficient of each product of powers."""

_Term = TypeVar("_Term", Monomial, Node)
_UNIT: Monomial = frozenset()
_LONGEST_SHARED = 6  # terms of a polynomial in one field, which each of its users takes apart
_QUICK = 5  # operations in a row


class _Shape(NamedTuple):
    """The most shifts under a node, one within the other, and its longest chain of operations."""

    depth: int
    height: int


def collected(roots: Sequence[Node], distributes: bool) -> list[Node]:
    """If it `distributes`, a product of powers goes into the sum that it multiplies."""
    return list(map(_Collection(roots, distributes).value, roots))


def _atom(a: Node) -> Polynomial:
    factor, rest = split(a) if a.axes else (a, ONE)
    return {_UNIT if rest is ONE else frozenset([(rest, 1)]): factor}


def _product(a: Monomial, b: Monomial) -> Monomial:
    """A slope cancels its inverse, also where that stands for 0."""
    powers = collections.Counter(dict(a))
    powers.update(dict(b))
    for inverse in [atom for atom in powers if atom.op == "inverse" and atom.args[0] in powers]:
        powers.subtract(
            dict.fromkeys((inverse, inverse.args[0]), min(powers[inverse], powers[inverse.args[0]]))
        )
    return frozenset((+powers).items())


def _added(terms: Sequence[tuple[_Term, Node]]) -> dict[_Term, Node]:
    total: dict[_Term, Node] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, ZERO) + coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient is not ZERO}


class _Collection:
    def __init__(self, roots: Sequence[Node], distributes: bool) -> None:
        order, self._distributes = in_order(roots), distributes
        self._users = collections.Counter([*roots, *(arg for each in order for arg in each.args)])
        self._polynomials: dict[Node, Polynomial] = {}
        self._values: dict[Node, Node] = {}
        self._shapes: dict[Node, _Shape] = {}
        for each in order:
            if (polynomial := self._polynomial(each)) is not None:
                self._polynomials[each] = polynomial
            else:
                self._values[each] = remade(each, [self.value(arg) for arg in each.args])

    def value(self, old: Node) -> Node:
        if old not in self._values:
            self._values[old] = self._written(self._polynomials[old])
        return self._values[old]

    def _polynomial(self, n: Node) -> Polynomial | None:
        if not n.axes:
            return None
        if n.op == "add":
            return _added([term for arg in n.args for term in self._opened(arg).items()])
        if n.op == "multiply":
            factors = [self._opened(arg) for arg in n.args]
            is_open = split(n)[0] is not ONE or (self._distributes and min(map(len, factors)) == 1)
            a, b = (
                p if is_open or len(p) == 1 else _atom(self.value(x))
                for p, x in zip(factors, n.args, strict=True)
            )
            return _added([(_product(m, k), a[m] * b[k]) for m in a for k in b])
        if n.op == "power" and n.data > 0 and n.data.is_integer():
            base = base if len(base := self._opened(n.args[0])) == 1 else _atom(self.value(n.args[0]))
            return {frozenset((a, k * int(n.data)) for a, k in m): c**n.data for m, c in base.items()}
        if (
            n.op == "difference"
            and (inner := self._polynomials.get(n.args[0]))
            and _is_second_difference(inner)
        ):
            return inner
        return None

    def _opened(self, n: Node) -> Polynomial:
        """What serves several nodes is computed once, unless it is a short polynomial in one field."""
        if (polynomial := self._polynomials.get(n)) is not None:
            atoms = {atom for monomial in polynomial for atom, _ in monomial}
            is_short = len(polynomial) == 1 or (self._distributes and len(polynomial) <= _LONGEST_SHARED)
            is_plain = len(atoms) == 1 and is_short and (len(polynomial) == 1 or atoms.pop().op == "symbol")
            if self._users[n] == 1 or is_plain:
                return polynomial
        return _atom(self.value(n))

    def _shape(self, a: Node) -> _Shape:
        for each in in_order([a], lambda n: n.axes and n not in self._shapes):
            if each not in self._shapes:
                shapes = [self._shapes[arg] for arg in each.args if each.axes] or [_Shape(0, 0)]
                depth, height = map(max, zip(*shapes, strict=True))
                is_free = not each.axes or each.op in ("shift", "difference")
                self._shapes[each] = _Shape(depth + (each.op == "shift"), height + (not is_free))
        return self._shapes[a]

    def _written(self, polynomial: Polynomial) -> Node:
        """By Horner's rule, always on the factor that the most terms have."""
        terms: list[tuple[Node, Node]] = []
        while counts := collections.Counter(atom for monomial in polynomial for atom, _ in monomial):
            common = max(counts, key=lambda atom: (counts[atom], atom.rank))
            if counts[common] < 2:
                break
            having = {m: dict(m) for m in polynomial if common in dict(m)}
            least = min(powers[common] for powers in having.values())
            quotient = {
                frozenset(
                    (a, k) for a, k in (powers | {common: powers[common] - least}).items() if k
                ): polynomial[m]
                for m, powers in having.items()
            }
            factor, rest = split(common**least * self._written(quotient))
            terms.append((rest, factor))
            polynomial = {m: coefficient for m, coefficient in polynomial.items() if m not in having}
        for monomial, coefficient in polynomial.items():
            factors = sorted(monomial, key=lambda pair: (self._shape(pair[0]).depth, pair[0].rank))
            terms.append((functools.reduce(Node.__mul__, (atom**k for atom, k in factors), ONE), coefficient))
        return self._sum(_with_laplacians(_with_ratios(terms)))

    def _sum(self, terms: list[tuple[Node, Node]]) -> Node:
        """Terms that share a coefficient are added first, and each multiple joins in one fused operation. The
        quick ones come first, and then those that reach least far, so that one temporary can keep them all."""
        groups: dict[tuple[int, Node], list[Node]] = collections.defaultdict(list)
        for term, coefficient in terms:
            depth = self._shape(term).depth
            if term is ONE:
                groups[-1, ONE].append(coefficient)
            elif (depth, -coefficient) in groups or coefficient is MINUS_ONE:
                groups[depth, -coefficient].append(-term)
            else:
                groups[depth, coefficient].append(term)
        result = ZERO
        sums = {key: total_of(group) for key, group in groups.items()}

        def urgency(key: tuple[int, Node]) -> tuple[int, int, bool]:
            height = self._shape(sums[key]).height
            return (height > _QUICK) * (1 + key[0]), height, key[1] is not ONE

        for depth, coefficient in sorted(groups, key=urgency):
            result += coefficient * sums[depth, coefficient]
        return result


def _with_ratios(terms: list[tuple[Node, Node]]) -> list[tuple[Node, Node]]:
    """`log a - log b` costs no more than one logarithm."""
    kept: list[tuple[Node, Node]] = []
    for term, coefficient in terms:
        partners = (
            k for k, (other, c) in enumerate(kept) if other.op == term.op == "log" and c is -coefficient
        )
        if term.op == "log" and (k := next(partners, None)) is not None:
            term = apply("log_of_ratio", term.args[0], kept.pop(k)[0].args[0])
        kept.append((term, coefficient))
    return kept


def _first_difference(term: Node) -> tuple[Node, Node] | None:
    """If `term` is a field's neighbour less the field: those two."""
    if term.op == "difference" and term.args[0].op == "add":
        for neighbour, negated in (term.args[0].args, term.args[0].args[::-1]):
            if neighbour.op == "shift" and -neighbour.args[0] is negated:
                return neighbour, neighbour.args[0]
    return None


def _from_behind(term: Node) -> Node | None:
    """The same difference at the point before."""
    if pair := _first_difference(term):
        return shift(term, opposite(pair[0].data))
    return None


def _is_second_difference(polynomial: Polynomial) -> bool:
    atoms = [atom for monomial in polynomial for atom, _ in monomial]
    return len(atoms) == len(polynomial) == 2 and any(_from_behind(atom) in atoms for atom in atoms)


def _with_laplacians(terms: list[tuple[Node, Node]]) -> list[tuple[Node, Node]]:
    """The second differences along two axes are the sum of four neighbours less 4 times the point, which is still
    exactly 0 on a uniform field."""
    left = _added(terms)
    pairs: dict[tuple[Node, Node], list[Node]] = collections.defaultdict(list)
    for term in list(left):
        if (behind := _from_behind(term)) in left and behind and left[behind] is -left[term]:
            ahead, field = _first_difference(term) or (ZERO, ZERO)
            pairs[field, left.pop(term)].append(ahead + shift(field, behind.data))
            del left[behind]
    stars = [
        (node("difference", [total_of(sums[k : k + 2]) - 2 * len(sums[k : k + 2]) * field]), coefficient)
        for (field, coefficient), sums in pairs.items()
        for k in range(0, len(sums), 2)
    ]
    return [*left.items(), *stars]
