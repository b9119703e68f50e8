"""Bulk energy densities F(u)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from acfast import _checks
from acfast.grid import Code

MAX_DEGREE = 16
_DOUBLE_WELL, _POLYNOMIAL = 1.0, 2.0  # Potential::Form in csrc/core/potential.h


@dataclass(frozen=True, init=False)
class Polynomial:
    """`F(u) = Σ coefficients[i] uⁱ`, lowest power first, up to degree 16."""

    coefficients: tuple[float, ...]
    code: tuple[float, ...] = field(repr=False)

    def __init__(self, coefficients: Sequence[float]) -> None:
        if not _checks.is_sequence(coefficients):
            raise TypeError(f"coefficients must be a list of numbers, not {coefficients!r}")
        values = tuple(_checks.real("each of the coefficients", c) for c in coefficients)
        if not 1 <= len(values) <= MAX_DEGREE + 1:
            raise ValueError(f"coefficients must have 1 to {MAX_DEGREE + 1} entries, not {len(values)}")
        object.__setattr__(self, "coefficients", values)
        object.__setattr__(self, "code", (_POLYNOMIAL, *values))

    def __call__(self, u: Any) -> Any:
        """`F(u)`, for a number, array or tensor."""
        return self.derivative(u, 0)

    def derivative(self, u: Any, order: int = 1) -> Any:
        """`F'(u)`, or the derivative of another order."""
        result = 0.0 * u
        for power in range(len(self.coefficients) - 1, order - 1, -1):
            result = result * u + self.coefficients[power] * math.perm(power, order)
        return result


@dataclass(frozen=True, init=False, repr=False)
class DoubleWell(Polynomial):
    """The quartic with zeros at the two `wells` and a barrier of `height` between them.

    The default is `F(u) = (u² - 1)² / 4`.
    """

    wells: tuple[float, float]
    height: float

    def __init__(self, wells: Sequence[float] = (-1.0, 1.0), height: float = 0.25) -> None:
        low, high = _checks.interval("wells", wells)
        height = _checks.positive("height", height)
        if not 1e-8 <= high - low <= 1e8:  # their distance to the fourth must fit in a float32
            raise ValueError(f"wells must lie from 1e-8 to 1e8 apart, not {(low, high)}")
        total, product, scale = low + high, low * high, height * (2 / (high - low)) ** 4
        expansion = (product**2, -2 * total * product, total**2 + 2 * product, -2 * total, 1.0)
        super().__init__([scale * c for c in expansion])
        object.__setattr__(self, "wells", (low, high))
        object.__setattr__(self, "height", height)
        object.__setattr__(self, "code", (_DOUBLE_WELL, low, high, height))

    def __repr__(self) -> str:
        return f"DoubleWell(wells={self.wells}, height={self.height})"

    def derivative(self, u: Any, order: int = 1) -> Any:
        """`F'(u)`, or the derivative of another order, in a form that does not cancel near the wells."""
        low, high = self.wells
        half = (high - low) / 2
        v, k = u - (low + half), 4 * self.height / half**4
        if order > 1:
            return Polynomial([0, 0, -k * half**2 / 2, 0, k / 4]).derivative(v, order)
        return k * v * (v * v - half**2) if order == 1 else k / 4 * (v * v - half**2) ** 2


DEFAULT = DoubleWell()
FLAT = Polynomial([0.0])


def decode(code: Code) -> Polynomial:
    if len(code) == 4 and code[0] == _DOUBLE_WELL:
        return DoubleWell(code[1:3], code[3])
    if len(code) > 1 and code[0] == _POLYNOMIAL:
        return Polynomial(code[1:])
    raise ValueError(f"potential must be the code of a DoubleWell or a Polynomial, not {code}")


def require_potential(potential: Any) -> Polynomial:
    if not isinstance(potential, Polynomial):
        raise TypeError(f"potential must be a DoubleWell or a Polynomial, not {potential!r}")
    return potential
