"""Bulk energy densities F(u)."""

import abc
import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from acfast import _checks, _polynomials
from acfast._bulk_energy import BulkEnergy as BulkEnergy
from acfast._bulk_energy import Findings, span_of, to_numpy
from acfast._landscape import Crossing, Landscape, Tangent
from acfast._pointwise import require_differentiable
from acfast._polynomials import Expansion
from acfast._tracing import constant_when_compiled, is_intercepted
from acfast.grid import Code

MAX_DEGREE = 16
# As in `decode_potential` of csrc/potential_code.h.
_DOUBLE_WELL, _POLYNOMIAL, _FLORY_HUGGINS, _SHIFTED_POLYNOMIAL = 1.0, 2.0, 3.0, 4.0


@dataclass(frozen=True, init=False)
class Polynomial(BulkEnergy):
    """`F(u) = Σ coefficients[i] uⁱ`, lowest power first, up to degree 16."""

    coefficients: tuple[float, ...]
    code: tuple[float, ...] = field(repr=False)
    domain = (-math.inf, math.inf)

    def __init__(self, coefficients: Sequence[float]) -> None:
        if not _checks.is_sequence(coefficients):
            raise TypeError(f"coefficients must be a list of numbers, not {coefficients!r}")
        values = tuple(_checks.real("each of the coefficients", c) for c in coefficients)
        if not 1 <= len(values) <= MAX_DEGREE + 1:
            raise ValueError(f"coefficients must have 1 to {MAX_DEGREE + 1} entries, not {len(values)}")
        object.__setattr__(self, "coefficients", values)
        object.__setattr__(self, "code", _polynomial_code(values))

    @staticmethod
    def exactly(coefficients: Sequence[Fraction]) -> "Polynomial":
        """It is expanded about its wells before anything is rounded."""
        polynomial = Polynomial([float(c) for c in coefficients])
        vars(polynomial)["code"] = _encode(_polynomials.expand(tuple(coefficients)))
        return polynomial

    def derivative(self, u: Any, order: int = 1) -> Any:
        return self._expansion().derivative(u, order)

    @property
    def formula(self) -> str:
        terms, centre, unit = self._expansion()
        v = "u" if (centre, unit) == (0, 1) else f"((u - {centre!r})/{unit!r})"
        return " + ".join(f"{c!r}*{v}^{k}" for k, c in enumerate(terms) if c) or "0"

    def suited_to(self, field: Tensor) -> Self:
        return self

    def concavity(self) -> float:
        peaks = [u for u, rising in self._crossings(3, 0.0) if rising]
        return max([0.0, *(-self.derivative(u, 2) for u in peaks)])

    def _expansion(self) -> Expansion:
        return _decode(self.code)

    def _crossings(self, order: int, level: float) -> list[Crossing]:
        return _polynomials.crossings(self._expansion(), order, level)

    def _landscape(self) -> Landscape:
        return _polynomial_landscape(self._expansion())


@constant_when_compiled
def _polynomial_code(coefficients: tuple[float, ...]) -> Code:
    return _encode(_polynomials.expand(coefficients))


def _encode(polynomial: Expansion) -> Code:
    terms, centre, unit = polynomial
    return (_POLYNOMIAL, *terms) if (centre, unit) == (0, 1) else (_SHIFTED_POLYNOMIAL, centre, unit, *terms)


def _decode(code: Code) -> Expansion:
    return (
        Expansion(tuple(code[1:])) if code[0] == _POLYNOMIAL else Expansion(tuple(code[3:]), code[1], code[2])
    )


@functools.lru_cache(maxsize=16)
def _polynomial_landscape(polynomial: Expansion) -> Landscape:
    return Landscape(polynomial.derivative, (polynomial.centre, polynomial.centre))


@dataclass(frozen=True)
class _Decoded(BulkEnergy):
    """A polynomial as the kernels have it."""

    code: Code

    def derivative(self, u: Any, order: int = 1) -> Any:
        return _decode(self.code).derivative(u, order)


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
        if not 1e-30 <= high - low <= 1e30:
            raise ValueError(f"wells must lie from 1e-30 to 1e30 apart, not {(low, high)}")
        total, product, scale = low + high, low * high, height * (2 / (high - low)) ** 4
        expansion = (product**2, -2 * total * product, total**2 + 2 * product, -2 * total, 1.0)
        coefficients = tuple(_checks.real("each of the coefficients", scale * c) for c in expansion)
        object.__setattr__(self, "coefficients", coefficients)
        object.__setattr__(self, "wells", (low, high))
        object.__setattr__(self, "height", height)
        # The kernels' own double well has no unit, which saves an operation but limits its constants.
        fits_float32 = 1e-12 < high - low < 1e12 and 1e-30 < scale < 1e30
        code = (_DOUBLE_WELL, low, high, height) if fits_float32 else _encode(self._expansion())
        object.__setattr__(self, "code", code)

    def __repr__(self) -> str:
        return f"DoubleWell(wells={self.wells}, height={self.height})"

    def derivative(self, u: Any, order: int = 1) -> Any:
        """`F'(u)`, or the derivative of another order, in a form that does not cancel near the wells."""
        if order > 2:
            return self._expansion().derivative(u, order)
        centre, unit, w, k = self._scales()
        v = u - centre if unit == 1 else (u - centre) / unit
        k /= unit**order
        if order == 2:
            return 3 * k * v * v - k * w**2
        return k * v * (v * v - w**2) if order == 1 else k / 4 * (v * v - w**2) ** 2

    def concavity(self) -> float:
        return 16 * self.height / (self.wells[1] - self.wells[0]) ** 2

    def width(self) -> float:
        return (self.wells[1] - self.wells[0]) / (4 * math.sqrt(self.height))

    def _scales(self) -> tuple[float, float, float, float]:
        """The constants of `F = k/4 (v² - w²)²` with `v = (u - centre) / unit`. The unit is a power of two."""
        low, high = self.wells
        half = (high - low) / 2
        unit = 1.0 if 1e-3 < half < 1e3 else 2.0 ** round(math.log2(half))
        return low + half, unit, half / unit, 4 * self.height / (half / unit) ** 4

    def _expansion(self) -> Expansion:
        centre, unit, w, k = self._scales()
        return Expansion((self.height, 0.0, -k * w**2 / 2, 0.0, k / 4), centre, unit)

    def _crossings(self, order: int, level: float) -> list[Crossing]:
        if (order, level) != (1, 0):
            return super()._crossings(order, level)
        low, high = self.wells
        return [Crossing(low, True), Crossing((low + high) / 2, False), Crossing(high, True)]

    def _tangents(self) -> list[Tangent]:
        return [Tangent(*self.wells, self.height)]


class _InTorch(BulkEnergy):
    """A potential that is written for tensors."""

    def derivative(self, u: Any, order: int = 1) -> Any:
        if isinstance(u, Tensor):
            return self._derivative(u, order)
        return to_numpy(self._derivative(torch.from_numpy(np.array(u, np.float64)), order))[()]

    @abc.abstractmethod
    def _derivative(self, u: Tensor, order: int) -> Tensor: ...


@dataclass(frozen=True)
class FloryHuggins(_InTorch):
    """`F(u) = θ/2 [(1+u) ln(1+u) + (1-u) ln(1-u)] - θc u²/2`, for `u` from -1 to 1.

    It has two wells when the temperature `theta` is below the critical one, `theta_c`.
    """

    theta: float
    theta_c: float
    domain = (-1.0, 1.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", _checks.positive("theta", self.theta))
        object.__setattr__(self, "theta_c", _checks.real("theta_c", self.theta_c))
        object.__setattr__(self, "code", (_FLORY_HUGGINS, self.theta, self.theta_c))

    @property
    def formula(self) -> str:
        return f"{self.theta!r}/2*((1 + u)*log(1 + u) + (1 - u)*log(1 - u)) - {self.theta_c!r}/2*u^2"

    def _derivative(self, u: Tensor, order: int) -> Tensor:
        if order == 0:
            mixing = sum((1 + v) * v.where(v != -1, 0.0).log1p() for v in (u, -u))
            return self.theta / 2 * mixing - self.theta_c / 2 * u * u
        if order == 1:
            return self.theta * u.atanh() - self.theta_c * u
        poles = (1 - u) ** (1 - order) - (-1 - u) ** (1 - order)
        return self.theta / 2 * math.factorial(order - 2) * poles - self.theta_c * (order == 2)

    def suited_to(self, field: Tensor) -> Self:
        return self

    def inside(self, u: Tensor) -> Tensor:
        edge = 1 - torch.finfo(u.dtype).eps / 2
        return u.clamp(-edge, edge)

    def concavity(self) -> float:
        return max(0.0, self.theta_c - self.theta)

    def _crossings(self, order: int, level: float) -> list[Crossing]:
        if order == 2:
            u = math.sqrt(1 - self.theta / (level + self.theta_c)) if level + self.theta_c > self.theta else 0
            return [Crossing(-u, False), Crossing(u, True)] if u else []
        if level or order not in (1, 3):
            return super()._crossings(order, level)
        if order == 3 or not (tangents := self._tangents()):
            return [Crossing(0.0, True)]
        return [Crossing(tangents[0].low, True), Crossing(0.0, False), Crossing(tangents[0].high, True)]

    def _tangents(self) -> list[Tangent]:
        return _flory_huggins_tangents(self.theta, self.theta_c)


@functools.lru_cache(maxsize=64)
def _flory_huggins_tangents(theta: float, theta_c: float) -> list[Tangent]:
    """The wells are `±tanh w` with `θ w = θc tanh w`. From above, Newton's method for that only falls."""
    if theta_c <= theta:
        return []
    w, last = theta_c / theta, math.inf
    while 0 < w < last and (rate := theta - theta_c * (1 - math.tanh(w) ** 2)) > 0:
        w, last = w - (theta * w - theta_c * math.tanh(w)) / rate, w
    u = min(math.tanh(w), math.nextafter(1, 0))
    barrier = theta_c / 2 * u * u - theta / 2 * ((1 + u) * math.log1p(u) + (1 - u) * math.log1p(-u))
    return [Tangent(-u, u, barrier)] if barrier > 0 else []


@dataclass(frozen=True)
class Potential(_InTorch):
    """Any `F`, as a torch function that acts on each value alone. Autograd supplies its derivatives.

    An F that autograd cannot follow, as through NumPy, is refused when its derivative is first needed.
    """

    F: Callable[[Tensor], Tensor]
    _is_checked = False

    def __post_init__(self) -> None:
        if not callable(self.F):
            raise TypeError(f"F must be a function of a tensor, not {self.F!r}")

    def suited_to(self, field: Tensor) -> Self:
        suited, dtype = self._taking_any_tensor(field)
        landscape = Landscape(
            suited._sample, span_of(field), np.float32 if dtype is torch.float32 else np.float64
        )
        vars(suited).update(_kept=Findings(landscape, {}), _is_checked=True)
        require_differentiable(suited._autograd, landscape.span, torch.finfo(dtype).eps)
        return suited

    def _taking_any_tensor(self, field: Tensor) -> tuple[Self, torch.dtype]:
        """A copy, and the dtype in which it computes.

        F may hold tensors, such as a network's weights, that take only the device and the dtype of `field`.
        """
        device, dtype = field.device, None
        try:
            self.F(field.new_zeros(1, dtype=torch.float64))
        except (RuntimeError, TypeError):
            dtype = field.dtype
        adapted = copy.copy(self)
        if dtype or not field.is_cpu:
            vars(adapted)["F"] = lambda u: self.F(u.to(device, dtype))
        return adapted, dtype or torch.float64

    def _landscape(self) -> Landscape:
        return super()._landscape() if self._kept else self.suited_to(torch.empty(0))._landscape()

    def _derivative(self, u: Tensor, order: int) -> Tensor:
        if not (self._is_checked or is_intercepted() or u.is_meta) and (order or u.requires_grad):
            adapted, dtype = self._taking_any_tensor(u)
            vars(self)["_is_checked"] = require_differentiable(
                adapted._autograd, span_of(u), torch.finfo(dtype).eps
            )
        return self._autograd(u, order)

    def _autograd(self, u: Tensor, order: int) -> Tensor:
        if order == 0:
            if not isinstance(values := self.F(u), Tensor) or values.shape != u.shape:
                raise TypeError(
                    "F must be made of torch functions, and return a tensor of its argument's shape; "
                    "it is the same function for every member of a batch"
                )
            return values.to(u)
        if is_intercepted() or (torch.is_grad_enabled() and self._autograd(u.flatten()[:1], 0).requires_grad):
            return torch.func.grad(lambda v: self._autograd(v, order - 1).sum())(u)
        with torch.inference_mode(False), torch.enable_grad():  # several times quicker
            values = self._autograd(u := u.detach().clone().requires_grad_(), 0)
            for left in range(order, 0, -1):
                if not values.requires_grad:
                    return torch.zeros_like(u)
                (values,) = torch.autograd.grad(
                    values.sum(), u, create_graph=left > 1, materialize_grads=True
                )
        return values.detach()


DEFAULT = DoubleWell()
FLAT = Polynomial([0.0])


def decode(code: Code) -> BulkEnergy:
    if len(code) == 4 and code[0] == _DOUBLE_WELL:
        return DoubleWell(code[1:3], code[3])
    if (len(code) > 1 and code[0] == _POLYNOMIAL) or (len(code) > 3 and code[0] == _SHIFTED_POLYNOMIAL):
        return _Decoded(code)
    if len(code) == 3 and code[0] == _FLORY_HUGGINS:
        return FloryHuggins(*code[1:])
    raise ValueError(f"potential must be the code of a DoubleWell, Polynomial or FloryHuggins, not {code}")


def require_potential(potential: Any) -> BulkEnergy:
    if potential is not DEFAULT and not isinstance(potential, BulkEnergy):  # the second test is slow
        raise TypeError(
            f"potential must be a DoubleWell, Polynomial, FloryHuggins or Potential(F), not {potential!r}"
        )
    return potential
