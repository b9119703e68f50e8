"""The time schemes, as tables.

Each splits `u_t = L u + N(u, t)`, where `L` is the part of the equation that comes from `ε² Δu`. Stage 0 is the
old state, and the last stage is the new one.
"""

import functools
import math
from dataclasses import dataclass, replace

Row = tuple[float, ...]


@dataclass(frozen=True)
class ImexTableau:
    """`Uᵢ = u + h Σⱼ (explicit[i][j] N(Uⱼ) + implicit[i][j] L Uⱼ)`, with one value along the implicit diagonal.

    Attributes:
        check: The weights of a quadrature of lower order. The gap to it estimates a step's error.
        estimate_order: The power of `h` at which that estimate falls.
        reach: Steps are stable while `h` times the fastest decay that `N` causes stays below this.
        share: They also are while that stays below nine tenths of it, plus this share of the decay by `L`.
    """

    order: int
    explicit: tuple[Row, ...]
    implicit: tuple[Row, ...]
    check: Row
    estimate_order: int
    reach: float
    share: float

    @property
    def nodes(self) -> Row:
        return tuple(map(sum, self.explicit))


@dataclass(frozen=True)
class ExponentialTableau:
    """`Uᵢ = exp(z) u + h Σⱼ Σₖ weights[i][j][k] φₖ₊₁(z) N(Uⱼ)`, where `z = nodes[i] h L` and a node is ½ or 1.

    `error` is one more such row, at the node 1 and without `u`. The rest is as in `ImexTableau`.
    """

    order: int
    nodes: Row
    weights: tuple[tuple[Row, ...], ...]
    error: tuple[Row, ...]
    estimate_order: int
    reach: float
    share: float


@dataclass(frozen=True)
class ImplicitTableau:
    """`Uᵢ = u + h Σⱼ weights[i][j] f(Uⱼ)` for the whole equation `u_t = f(u)`. It has no stage 0."""

    order: int
    weights: tuple[Row, ...]
    check: Row
    estimate_order: int
    reach: float = math.inf


@dataclass(frozen=True)
class ChebyshevTableau:
    """Explicit tables for the whole equation, whose reach grows as the square of their stages (van der Houwen and
    Sommeijer, 1980). Here `reach` is that of the longest, and counts the decay that `L` causes too.
    """

    order: int = 2
    estimate_order: int = 3
    reach: float = 0.65 * (64**2 - 1)

    def stages(self, decay: float) -> int:
        """The fewest that are stable where `h` times the fastest decay is `decay`."""
        return min(max(2, math.ceil(math.sqrt(1 + max(decay, 0) / 0.65))), 64)

    @staticmethod
    @functools.cache
    def recurrence(stages: int) -> Row:
        """The coefficient of the first stage, and then `μ, ν, w, g` of each later one."""
        x = 1 + 2 / 13 / stages**2
        # Each Chebyshev polynomial with its first two derivatives, at x.
        T = [(1.0, 0.0, 0.0), (x, 1.0, 0.0)]
        while len(T) <= stages:
            (a, da, dda), (b, db, ddb) = T[-2:]
            T.append((2 * x * b - a, 2 * b + 2 * x * db - da, 4 * db + 2 * x * ddb - dda))
        scale, bs = T[-1][1] / T[-1][2], [dd / d**2 for _, d, dd in (T[2], T[2], *T[2:])]
        numbers = [bs[1] * scale]
        for j in range(2, stages + 1):
            w = 2 * scale * bs[j] / bs[j - 1]
            numbers += [w * x / scale, -bs[j] / bs[j - 2], w, w * bs[j - 1] * T[j - 1][0]]
        return tuple(numbers)


ModalTableau = ImexTableau | ExponentialTableau
Tableau = ModalTableau | ImplicitTableau | ChebyshevTableau

IMEX_EULER = ImexTableau(
    order=1,
    explicit=((0, 0), (1, 0)),
    implicit=((0, 0), (0, 1)),
    check=(0.5, 0.5),
    estimate_order=2,
    reach=2,
    share=1,
)

STABILISED = replace(IMEX_EULER, reach=math.inf)
"""`L` takes over a multiple of `u` that outweighs `N`, which makes any step stable."""

# Ascher, Ruuth and Spiteri (1997).
_g = 1 - math.sqrt(0.5)
ARS222 = ImexTableau(
    order=2,
    explicit=((0, 0, 0), (_g, 0, 0), (1 - 0.5 / _g, 0.5 / _g, 0)),
    implicit=((0, 0, 0), (0, _g, 0), (0, 1 - _g, _g)),
    check=(0.5, 0, 0.5),
    estimate_order=3,
    reach=2,
    share=0.17,
)

ARS443 = ImexTableau(
    order=3,
    explicit=(
        (0, 0, 0, 0, 0),
        (1 / 2, 0, 0, 0, 0),
        (11 / 18, 1 / 18, 0, 0, 0),
        (5 / 6, -5 / 6, 1 / 2, 0, 0),
        (1 / 4, 7 / 4, 3 / 4, -7 / 4, 0),
    ),
    implicit=(
        (0, 0, 0, 0, 0),
        (0, 1 / 2, 0, 0, 0),
        (0, 1 / 6, 1 / 2, 0, 0),
        (0, -1 / 2, 1 / 2, 1 / 2, 0),
        (0, 3 / 2, -3 / 2, 1 / 2, 1 / 2),
    ),
    check=(0.5, 0, 0, 0, 0.5),
    estimate_order=3,
    reach=2,
    share=0.8,
)

# Krogstad (2005). Taking the new state for the last inner stage gives a result of third order.
ETDRK4 = ExponentialTableau(
    order=4,
    nodes=(0, 0.5, 0.5, 1, 1),
    weights=(
        (),
        ((0.5,),),
        ((0.5, -1), (0, 1)),
        ((1, -2), (), (0, 2)),
        ((1, -3, 4), (0, 2, -4), (0, 2, -4), (0, -1, 4)),
    ),
    error=((), (), (), (0, 1, -4), (0, -1, 4)),
    estimate_order=4,
    reach=2.75,
    share=0.5,
)

# Alexander (1977), L-stable. Its diagonal is the root of 6x³ - 18x² + 9x - 1 between 1/6 and 1/2.
_d = 0.435866521508459
SDIRK3 = ImplicitTableau(
    order=3,
    weights=((_d,), ((1 - _d) / 2, _d), (-1.5 * _d**2 + 4 * _d - 0.25, 1.5 * _d**2 - 5 * _d + 1.25, _d)),
    check=(_d / (1 - _d), (1 - 2 * _d) / (1 - _d), 0),
    estimate_order=3,
)

RKC2 = ChebyshevTableau()

TABLEAUS: dict[str, Tableau] = {
    "etdrk4": ETDRK4,
    "rkc2": RKC2,
    "sdirk3": SDIRK3,
    "ars443": ARS443,
    "ars222": ARS222,
    "imex-euler": IMEX_EULER,
    "stabilised": STABILISED,
}

SCHEMES = ("auto", *TABLEAUS)
