"""Derivatives in space, discretised so that they keep their structure.

A first derivative is a difference whose side stays open until it is used. The energy is the mean over the `2^d`
choices of sides, and a divergence is minus the transpose of the gradient, in the same mean. That gives the usual
Laplacian, keeps every mirror symmetry, conserves to round-off and leaves no checkerboard free. Anywhere else the two
sides are averaged first, which is a central difference.
"""

import abc
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from acfast.formulas.graph import (
    EVERY_AXIS,
    ZERO,
    Node,
    along,
    dependents,
    in_order,
    linear,
    node,
    remade,
    rewritten,
    shift,
    split,
    substituted,
    symbol,
    total_of,
)
from acfast.formulas.syntax import FormulaError
from acfast.grid import Grid, decode

STATE, TIME, GEOMETRY = "#state", symbol("#time"), "#geometry"
"""Inputs of every graph. Users' names cannot hold the `#`."""

_MARKS = ("divergence", "variation")


class Space(NamedTuple):
    """All of a grid that its formulas depend on. Its sizes and lengths are inputs.

    Attributes:
        like: For each axis, the first one that has the same spacing.
    """

    boundaries: tuple[str, ...]
    like: tuple[int, ...]
    spectral: bool = False

    @classmethod
    def of(cls, grid: Grid) -> "Space":
        boundaries = tuple(axis.boundary for axis in decode(grid.code))
        return cls(boundaries, tuple(map(grid.spacing.index, grid.spacing)), grid.spectral)

    @property
    def ndim(self) -> int:
        return len(self.boundaries)


def geometry(grid: Grid) -> list[float]:
    """The numbers of the input `GEOMETRY`: for each axis its spacing, its two ends and its two wall values."""
    axes = zip(decode(grid.code), grid.bounds, strict=True)
    return [number for axis, ends in axes for number in (axis.spacing, *ends, axis.low, axis.high)]


def coordinate(axis: int) -> Node:
    return symbol(f"#coordinate{axis}", axes=1 << axis)


def interior(axis: int) -> Node:
    """1 at the points whose upper face is no wall, and 0 at the last."""
    return symbol(f"#interior{axis}", axes=1 << axis)


def _sides(a: Node, axis: int) -> tuple[Node, Node, Node]:
    """`a` with the upper difference along `axis`, with the lower one, and the mean of the two."""
    forms: dict[Node, tuple[Node, ...]] = {}
    for each in in_order([a], lambda n: n.sides >> axis & 1):
        if not each.sides >> axis & 1:
            forms[each] = each, each, each
            continue
        args = [forms[arg] for arg in each.args]
        is_choice = each.op == "sided" and each.data == axis
        upper, lower = each.args if is_choice else (remade(each, [arg[s] for arg in args]) for s in (0, 1))
        is_linear = each.op == "add" or (each.op == "multiply" and any(x is y for x, y, _ in args))
        forms[each] = (
            upper,
            lower,
            remade(each, [arg[2] for arg in args]) if is_linear else (upper + lower) / 2,
        )
    upper, lower, both = forms[a]
    return upper, lower, both


def averaged(a: Node, but: int | None = None) -> Node:
    """The mean of `a` over all choices of sides."""
    for axis in range(3):
        a = a if axis == but else _sides(a, axis)[2]
    return a


def centred(a: Node) -> Node:
    """`a` with central differences."""
    return (
        rewritten([a], lambda n: (n.args[0] + n.args[1]) / 2 if n.op == "sided" else None)[0]
        if a.sides
        else a
    )


def divergence_marked(closed: Node, passing: Node) -> Node:
    """A divergence, with and without the flux through Dirichlet walls. `resolved` chooses."""
    return node("divergence", (closed, passing))


def variation_marked(a: Node) -> Node:
    """A variational derivative counts as a divergence towards the order of a rate, if it holds derivatives."""
    return node("variation", [a]) if any(n.op in ("shift", "linear") for n in in_order([a])) else a


def resolved(a: Node, space: Space) -> tuple[Node, bool]:
    """A rate or density without marks, and whether it sums to zero.

    A field of fourth order needs two conditions at a Dirichlet wall, and the second is that nothing flows through.
    """

    def is_linear(n: Node) -> bool:
        return n.op == "add" or (n.op == "multiply" and split(n)[1] is not n)

    parts = in_order([a], lambda n: n.axes and is_linear(n))
    addends = [a, *(x for n in parts if n.axes and n.op == "add" for x in n.args)]
    outer = [n for n in parts if n.axes and not is_linear(n)]
    is_sum = all(n.op == "divergence" for n in outer) and all(n.axes or n is ZERO for n in addends)
    if is_sum and dependents([n.args[0] for n in outer], lambda n: n.op in _MARKS):
        (a,) = substituted([a], {n: n.args[0] for n in outer})
    elif "dirichlet" in space.boundaries:
        is_sum = a is ZERO
    return rewritten([a], lambda n: n.args[-1] if n.op in _MARKS else None)[0], is_sum


class Calculus(abc.ABC):
    """`fields` are the nodes that take a Dirichlet wall's value there."""

    def __init__(self, space: Space, fields: Sequence[Node]) -> None:
        self.space, self._fields = space, fields

    def spacing(self, axis: int) -> Node:
        return symbol(GEOMETRY, 5 * self.space.like[axis], positive=True)

    def derivative(self, a: Node, axis: int) -> Node:
        """That of a flux along `axis`, such as `M*dx(u)`, is a divergence."""
        return self.divergence({axis: a}) if a.sides >> axis & 1 else self.gradient(a, axis)

    def gradient(self, a: Node, axis: int) -> Node:
        if not (a := centred(a)).axes >> axis & 1:
            return ZERO
        factor, a = split(a)
        return factor * self._differences(a, axis, self._wall_values(a, axis))

    def divergence(self, components: Mapping[int, Node]) -> Node:
        parts = [self._flux_balance(averaged(flux, but=axis), axis) for axis, flux in components.items()]
        return divergence_marked(*(total_of(part[k] for part in parts) for k in (0, 1)))

    @abc.abstractmethod
    def _differences(self, a: Node, axis: int, walls: Sequence[Node] | None) -> Node:
        """Without values on the `walls`, nothing changes across them."""

    @abc.abstractmethod
    def _flux_balance(self, flux: Node, axis: int) -> tuple[Node, Node]:
        """Without and with the flux through Dirichlet walls."""

    def _wall_values(self, a: Node, axis: int) -> list[Node] | None:
        """The values of `a` on two Dirichlet walls, if it is a pointwise function of the fields."""
        if self.space.boundaries[axis] != "dirichlet":
            return None
        if any(n.op in ("shift", "linear") for n in in_order([a], lambda n: n.axes)):
            return None
        return self._at_the_walls(a, axis)

    def _at_the_walls(self, a: Node, axis: int) -> list[Node]:
        """`a` with the fields' values on each Dirichlet wall, but with its derivatives as they are."""
        kept = {n: n for n in in_order([a]) if n.op in ("mean", "sided", "difference", "shift", "linear")}
        places, values = ([symbol(GEOMETRY, 5 * axis + k + side) for side in (0, 1)] for k in (1, 3))
        return [
            substituted([a], kept | {coordinate(axis): place} | dict.fromkeys(self._fields, value))[0]
            for place, value in zip(places, values, strict=True)
        ]


class Differences(Calculus):
    """Lengths count in the first axis's spacing, which so becomes a factor of the whole formula."""

    def _differences(self, a: Node, axis: int, walls: Sequence[Node] | None) -> Node:
        stretch = self.spacing(0) / self.spacing(axis)
        upper = self._seal(stretch * self._inside(shift(a, along(axis, 1)) - a, axis))
        lower = shift(upper, along(axis, -1))
        if walls:
            first, last = self._edges(axis)
            lower += self._seal(2 * stretch * first * (a - walls[0]))
            upper += self._seal(2 * stretch * last * (walls[1] - a))
        return node("sided", (upper, lower), axis) / self.spacing(0)

    def _flux_balance(self, flux: Node, axis: int) -> tuple[Node, Node]:
        upper, lower, _ = _sides(flux, axis)
        face = self._inside((upper + shift(lower, along(axis, 1))) / 2, axis)
        factor, face = split(face)
        closed = passing = factor * self._seal(face - shift(face, along(axis, -1)))
        if self.space.boundaries[axis] == "dirichlet":
            (first, last), (low, high) = self._edges(axis), self._at_the_walls(flux, axis)
            passing = closed + (last * _sides(high, axis)[0] - first * _sides(low, axis)[1])
        return closed / self.spacing(axis), passing / self.spacing(axis)

    def _inside(self, face: Node, axis: int) -> Node:
        """Zero on a wall."""
        factors = in_order([face], lambda n: n.op in ("multiply", "difference"))
        is_zero = self.space.boundaries[axis] == "periodic" or interior(axis) in factors
        return face if is_zero else interior(axis) * face

    @staticmethod
    def _edges(axis: int) -> tuple[Node, Node]:
        return 1 - shift(interior(axis), along(axis, -1)), 1 - interior(axis)

    @staticmethod
    def _seal(a: Node) -> Node:
        """Nothing may reorder the terms of a difference."""
        return node("difference", [a]) if a.axes else a


class Derivative(NamedTuple):
    """Along `axis`, of the series that `boundary` has; or with `order` 2, minus its transpose times itself.

    The first derivative of a series misses the shortest wave. A `side` of ±1 adds that wave times its wavenumber, in
    the way that a one-sided difference adds half a second one to the central difference.
    """

    axis: int
    boundary: str
    side: int
    order: int = 1
    is_transposed: bool = False

    @property
    def is_gradient(self) -> bool:
        return self.order == 1 and not self.is_transposed

    @property
    def transposed(self) -> "Derivative":
        return self._replace(is_transposed=self.order == 1 and not self.is_transposed)

    def after(self, first: "Derivative") -> "Derivative | None":
        """The two sides always come together, and the terms in which they differ cancel."""
        return first._replace(side=0, order=2) if first.is_gradient and self == first.transposed else None


class Series(Calculus):
    """Those of Fourier, cosine or sine series. With `sides` of 0 they are exact, for showing a model."""

    def __init__(self, space: Space, fields: Sequence[Node], sides: tuple[int, int] = (1, -1)) -> None:
        super().__init__(space, fields)
        self._sides = sides

    def _differences(self, a: Node, axis: int, walls: Sequence[Node] | None) -> Node:
        slope, boundary = ZERO, self._closed(axis)
        if walls:  # a sine series, and the straight line between the walls
            if any(value.axes >> axis & 1 for value in walls):
                raise FormulaError(
                    "differentiates a coefficient or function between Dirichlet walls, where a spectral grid does "
                    "not know its values; use finite differences"
                )
            start, end = (symbol(GEOMETRY, 5 * axis + k) for k in (1, 2))
            slope, boundary = (walls[1] - walls[0]) / (end - start), "dirichlet"
            a -= walls[0] + slope * (coordinate(axis) - start)
        forms = [linear(a, Derivative(axis, boundary, side)) + slope for side in self._sides]
        return node("sided", forms, axis, EVERY_AXIS)

    def _flux_balance(self, flux: Node, axis: int) -> tuple[Node, Node]:
        def balance(boundary: str) -> Node:
            operators = (Derivative(axis, boundary, side).transposed for side in self._sides)
            return total_of(map(linear, _sides(flux, axis), operators)) / -2

        gradients = (n.data for n in in_order([flux]) if n.op == "linear" and n.data.axis == axis)
        is_closed = any(d.is_gradient and d.boundary == "neumann" for d in gradients)
        return balance(self._closed(axis)), balance("neumann" if is_closed else self.space.boundaries[axis])

    def _closed(self, axis: int) -> str:
        return "periodic" if self.space.boundaries[axis] == "periodic" else "neumann"
