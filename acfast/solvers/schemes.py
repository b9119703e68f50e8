"""The time schemes, as Butcher tableaus.

Each splits `u_t = L u + N(u, t)`, where `L` is the stiff linear part. Stage 0 is the old state,
and the last stage is the new one.
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from acfast._members import Values

Row = tuple[float, ...]

_USUAL_WORK = 44  # evaluations of the rate in a step that may err by just the tolerance


@dataclass(frozen=True, eq=False)
class ImexTableau:
    """`Uᵢ = u + h Σⱼ (explicit[i][j] N(Uⱼ) + implicit[i][j] L Uⱼ)`, with one value along the implicit diagonal.

    Attributes:
        check: The weights of a quadrature of lower order. The gap to it estimates a step's error.
        estimate_order: The power of `h` at which that estimate falls.
        stability_bound: Steps are stable while `h` times the fastest decay that `N` causes stays below this.
        share: They also are while that stays below nine tenths of it, plus this share of the decay by `L`.
    """

    order: int
    explicit: tuple[Row, ...]
    implicit: tuple[Row, ...]
    check: Row
    estimate_order: int
    stability_bound: float
    share: float

    @property
    def nodes(self) -> Row:
        return tuple(map(sum, self.explicit))


@dataclass(frozen=True, eq=False)
class ExponentialTableau:
    """`Uᵢ = exp(z) u + h Σⱼ Σₖ weights[i][j][k] φₖ₊₁(z) N(Uⱼ)`, where `z = nodes[i] h L` and a node is ½ or 1.

    `error` is one more such row, at the node 1 and without `u`. The rest is as in `ImexTableau`.
    """

    order: int
    nodes: Row
    weights: tuple[tuple[Row, ...], ...]
    error: tuple[Row, ...]
    estimate_order: int
    stability_bound: float
    share: float


@dataclass(frozen=True, eq=False)
class ImplicitTableau:
    """`Uᵢ = u + h Σⱼ weights[i][j] f(Uⱼ)` for the whole equation `u_t = f(u)`. It has no stage 0."""

    order: int
    weights: tuple[Row, ...]
    check: Row
    estimate_order: int
    stability_bound: float = math.inf

    @property
    def rows(self) -> tuple[Row, ...]:
        """The `weights`, and last those of the error estimate."""
        return *self.weights, tuple(a - b for a, b in zip(self.weights[-1], self.check, strict=True))


@dataclass(frozen=True, eq=False)
class ChebyshevTableau:
    """The Runge-Kutta-Chebyshev schemes (van der Houwen and Sommeijer, 1980). They are explicit in the whole equation,
    and their stability bound, on `h` times the spectral radius, grows as the square of their stages.

    They are of second order, with the error `C h³ u'''`, and the gap to the trapezoidal rule tells `u'''`. So one that
    `corrects` adds the error that the step before foretells to its rate, as a constant force. The stages damp the stiff
    modes of that force, and the stability bound stays the same. That removes the error of second order, but for a
    small part of what nonlinear terms cause. A backward pass leaves the force out, and so is of second order.
    """

    order: int = 2
    estimate_order: int = 3
    most_stages: int = 128

    @property
    def stability_bound(self) -> float:
        return 0.65 * (self.most_stages**2 - 1)

    @property
    def corrects(self) -> bool:
        return self.order == 3

    def stages(self, decay: Values) -> Values:
        """The fewest that are stable where `h` times the spectral radius is `decay`."""
        return self._bounds.searchsorted(decay) + 2.0

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        return 0.65 * (np.arange(2, self.most_stages) ** 2 - 1)

    @functools.cache  # noqa: B019
    def coefficients(self, is_short: bool = False) -> np.ndarray:
        """Row `s` has the coefficient of the first of `s` stages, and then `μ, ν, w, g` of each later one:

            Dⱼ = μ Dⱼ₋₁ + ν Dⱼ₋₂ + w h (f(u + Dⱼ₋₁) - f(u)) + g h f(u).

        Stages beyond the last change nothing. The inner stages are of second order. If the recurrence `is_short`,
        they are only nearly so, but `μ + ν = 1`: a stage follows from the two before it and `f(u)`, without `u`.

        A row ends with `C`, and with a factor for the error of a step that corrects. For a given sum of errors, the
        work is least if each step may err in proportion to its own work.
        """
        s = np.maximum(np.arange(self.most_stages + 1), 2)
        x = 1 + 2 / 13 / s**2
        # Each Chebyshev polynomial with its first three derivatives, at each x.
        T = [np.array([x**0, 0 * x, 0 * x, 0 * x]), np.array([x, x**0, 0 * x, 0 * x])]
        while len(T) <= self.most_stages:
            T.append(2 * x * T[-1] - T[-2] + np.array([0 * x, 2 * T[-1][0], 4 * T[-1][1], 6 * T[-1][2]]))
        value, first, second, third = np.stack(T, 1)
        columns = np.arange(len(s))
        scale = first[s, columns] / second[s, columns]
        share = value[s, columns] * second[s, columns] / first[s, columns] ** 2
        b = share / value if is_short else second[s] / first[s] ** 2
        w = 2 * scale * b[2:] / b[1:-1]
        later = np.stack([w * x / scale, -b[2:] / b[:-2], w, w * b[1:-1] * value[1:-1]], -1)
        later[s[2:, None] > s] = 1, 0, 0, 0
        error = (1 - b[s, columns] * third[s, columns] * scale**3) / 6
        strictness = np.maximum(_USUAL_WORK / (s + 2), 0.5)
        return np.column_stack([b[1] * scale, *later, np.zeros((len(s), 2)), error, strictness])


ModalTableau = ImexTableau | ExponentialTableau
Tableau = ModalTableau | ImplicitTableau | ChebyshevTableau


def corrects(tableau: Tableau) -> bool:
    """Whether its steps depend on the one before."""
    return isinstance(tableau, ChebyshevTableau) and tableau.corrects


IMEX_EULER = ImexTableau(
    order=1,
    explicit=((0, 0), (1, 0)),
    implicit=((0, 0), (0, 1)),
    check=(0.5, 0.5),
    estimate_order=2,
    stability_bound=2,
    share=1,
)

STABILISED = replace(IMEX_EULER, stability_bound=math.inf)
"""`L` takes over a multiple of `u` that outweighs `N`, which makes any step stable."""

# Ascher, Ruuth and Spiteri (1997).
_g = 1 - math.sqrt(0.5)
ARS222 = ImexTableau(
    order=2,
    explicit=((0, 0, 0), (_g, 0, 0), (1 - 0.5 / _g, 0.5 / _g, 0)),
    implicit=((0, 0, 0), (0, _g, 0), (0, 1 - _g, _g)),
    check=(0.5, 0, 0.5),
    estimate_order=3,
    stability_bound=2,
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
    stability_bound=2,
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
    stability_bound=2.75,
    share=0.5,
)

# Cameron, Palmroth and Piché (2002), L-stable. The result rests only on stages of second order. Without that, a slow
# interface would move at second order, since the stiff part of the rate turns with it. Their own check lies so near
# to the result that it would allow steps of half an interface's width, and this one lies 15 times as far.
SDIRK3 = ImplicitTableau(
    order=3,
    weights=((1 / 4,), (1 / 7, 1 / 4), (61 / 144, -49 / 144, 1 / 4), (0, 0, 3 / 4, 1 / 4)),
    check=(-61 / 40, 49 / 40, 27 / 20, -1 / 20),
    estimate_order=3,
)

RKC2 = ChebyshevTableau()
CORRECTED_RKC = ChebyshevTableau(order=3)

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
