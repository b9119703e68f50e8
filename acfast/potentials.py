"""Bulk energy densities F(u)."""

import abc
import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._tracing import is_intercepted
from acfast.grid import Code

MAX_DEGREE = 16
_DOUBLE_WELL, _POLYNOMIAL, _FLORY_HUGGINS = 1.0, 2.0, 3.0  # as in `decode_potential` of csrc/arguments.h


class BulkEnergy(abc.ABC):
    """What all potentials offer. A new one needs only `derivative`."""

    limit: ClassVar[float] = math.inf
    """F is defined for `|u|` up to this."""

    code: Code = ()
    """Empty unless the kernels know this potential."""

    def __call__(self, u: Any) -> Any:
        """`F(u)`, for a number, array or tensor."""
        return self.derivative(u, 0)

    @abc.abstractmethod
    def derivative(self, u: Any, order: int = 1) -> Any:
        """`F'(u)`, or the derivative of another order."""

    def crossings(self, order: int, level: float = 0.0) -> list[float]:
        """Where a derivative equals `level`, or stops being defined. The search covers `|u|` up to 1e4."""

        def side(u: Tensor) -> Tensor:
            values = self.derivative(u, order).detach()
            return (values > level).int() + 2 * values.isnan()

        reach = math.asinh(min(self.limit, 1e4))
        u = torch.linspace(-reach, reach, 4097, dtype=torch.float64, device="cpu").sinh()
        for _ in range(6):
            sides = side(u)
            changes = sides[..., 1:] != sides[..., :-1]
            low, high = (ends[changes][:64, None] for ends in (u[..., :-1], u[..., 1:]))
            u = low.lerp(high, torch.linspace(0, 1, 64, dtype=u.dtype, device="cpu"))
        return torch.where(side(low) < 2, low, high).flatten().tolist()

    def minima(self) -> list[float]:
        """The wells, in rising order."""
        return [u for u, before, after in self._turns() if before < 0 and not after <= 0]

    def maxima(self) -> list[float]:
        """The barriers, in rising order."""
        return [u for u, before, after in self._turns() if before > 0 > after]

    def _turns(self) -> list[tuple[float, float, float]]:
        """Each point where F is flat, with its slopes on either side."""
        if not (flat := sorted(self.crossings(1))):
            return []
        reach = flat[-1] - flat[0] if flat[-1] - flat[0] > 1e-8 else 1.0
        flat = [
            u for last, u in itertools.pairwise([-math.inf, *flat]) if u - last > 1e-3 * reach
        ]  # repeated
        beside = [flat[0] - 1e-3 * reach, *flat, flat[-1] + 1e-3 * reach]
        between = np.clip([(a + b) / 2 for a, b in itertools.pairwise(beside)], -self.limit, self.limit)
        slopes = self.derivative(between).tolist()
        return list(zip(flat, slopes, slopes[1:], strict=False))

    def concavity(self) -> float:
        """`-F''` where that peaks, or 0. An interface is about `ε / √concavity` wide."""
        return max([0.0, *(-float(self.derivative(u, 2)) for u in self.crossings(3))])

    def suited_to(self, field: Tensor) -> "BulkEnergy":
        """The same potential, for a solver that works on `field` but also probes it with other tensors."""
        return self

    def inside(self, u: Tensor) -> Tensor:
        """`u`, with values at the `limit` or beyond moved to the nearest within it."""
        edge = self.limit * (1 - torch.finfo(u.dtype).eps / 2)
        return u.clamp(-edge, edge) if edge < math.inf else u

    def onto_graph(
        self, u: Tensor, slope: Callable[[], Tensor], stiffness: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A point `(u, F'(u), F''(u))` near a guess of its first two entries.

        `stiffness` is the change of the slope that counts as much as a unit change of `u`.
        """
        return u, self.derivative(u), self.derivative(u, 2)


@dataclass(frozen=True, init=False)
class Polynomial(BulkEnergy):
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

    def derivative(self, u: Any, order: int = 1) -> Any:
        result = 0.0 * u
        for power in range(len(self.coefficients) - 1, order - 1, -1):
            result = result * u + self.coefficients[power] * math.perm(power, order)
        return result

    def crossings(self, order: int, level: float = 0.0) -> list[float]:
        return _roots(self.coefficients, order, level)


@functools.lru_cache(maxsize=64)
def _roots(coefficients: tuple[float, ...], order: int, level: float) -> list[float]:
    """Round-off moves a repeated root off the real axis a little."""
    roots = (np.polynomial.Polynomial(coefficients).deriv(order) - level).trim().roots()
    return [z.real for z in map(complex, roots) if abs(z.imag) <= 1e-3 * max(1, abs(z))]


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

    def concavity(self) -> float:
        return 16 * self.height / (self.wells[1] - self.wells[0]) ** 2

    def __repr__(self) -> str:
        return f"DoubleWell(wells={self.wells}, height={self.height})"

    def derivative(self, u: Any, order: int = 1) -> Any:
        """`F'(u)`, or the derivative of another order, in a form that does not cancel near the wells."""
        low, high = self.wells
        half = (high - low) / 2
        v, k = u - (low + half), 4 * self.height / half**4
        if order == 2:
            return 3 * k * v * v - k * half**2
        if order > 2:
            return Polynomial([0, 0, -k * half**2 / 2, 0, k / 4]).derivative(v, order)
        return k * v * (v * v - half**2) if order == 1 else k / 4 * (v * v - half**2) ** 2


class _InTorch(BulkEnergy):
    """A potential that is written for tensors."""

    _zeros: dict[int, list[float]] | None = None
    """Those of each derivative so far, if the potential cannot change."""

    def crossings(self, order: int, level: float = 0.0) -> list[float]:
        if level or self._zeros is None:
            return super().crossings(order, level)
        if order not in self._zeros:
            self._zeros[order] = super().crossings(order)
        return list(self._zeros[order])

    def derivative(self, u: Any, order: int = 1) -> Any:
        if isinstance(u, Tensor):
            return self._derivative(u, order)
        return self._derivative(torch.from_numpy(np.array(u, np.float64)), order).numpy(force=True)[()]

    @abc.abstractmethod
    def _derivative(self, u: Tensor, order: int) -> Tensor: ...


@dataclass(frozen=True)
class FloryHuggins(_InTorch):
    """`F(u) = θ/2 [(1+u) ln(1+u) + (1-u) ln(1-u)] - θc u²/2`, for `u` from -1 to 1.

    It has two wells when the temperature `theta` is below the critical one, `theta_c`.
    """

    theta: float
    theta_c: float
    limit: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", _checks.positive("theta", self.theta))
        object.__setattr__(self, "theta_c", _checks.real("theta_c", self.theta_c))
        object.__setattr__(self, "code", (_FLORY_HUGGINS, self.theta, self.theta_c))
        object.__setattr__(self, "_zeros", {})

    def _derivative(self, u: Tensor, order: int) -> Tensor:
        if order == 0:
            mixing = sum((1 + v) * v.where(v != -1, 0.0).log1p() for v in (u, -u))
            return self.theta / 2 * mixing - self.theta_c / 2 * u * u
        if order == 1:
            return self.theta * u.atanh() - self.theta_c * u
        poles = (1 - u) ** (1 - order) - (-1 - u) ** (1 - order)
        return self.theta / 2 * math.factorial(order - 2) * poles - self.theta_c * (order == 2)

    def concavity(self) -> float:
        return max(0.0, self.theta_c - self.theta)

    def onto_graph(
        self, u: Tensor, slope: Callable[[], Tensor], stiffness: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Near ±1 only the slope tells points apart. So this solves for `w = atanh u`, and keeps a sum of both."""
        stiffness = stiffness.clamp(max(self.theta, abs(self.theta_c)), 1e12 * self.theta)
        ratio, total = self.theta / stiffness, u + (slope() + self.theta_c * u) / stiffness
        size = total.abs()
        knee = 1 - ratio.log() / 2
        # Two lower bounds, from which Newton's method only rises.
        w = (size - ratio * knee).clamp(0, 1).atanh().minimum(knee).maximum((size - 1) / ratio)
        for _ in range(9):
            u = w.tanh()
            w = w + (size - u - ratio * w) / (1 + ratio - u * u)
        w = w.copysign(total)
        u = w.tanh()
        return u, self.theta * w - self.theta_c * u, self.theta * w.clamp(-20, 20).cosh() ** 2 - self.theta_c


@dataclass(frozen=True)
class Potential(_InTorch):
    """Any `F`, as a torch function that acts on each value alone. Autograd supplies its derivatives."""

    F: Callable[[Tensor], Tensor]

    def __post_init__(self) -> None:
        if not callable(self.F):
            raise TypeError(f"F must be a function of a tensor, not {self.F!r}")

    def suited_to(self, field: Tensor) -> "Potential":
        """F may hold tensors, such as a network's weights, that take only the device and the dtype of `field`."""
        device, dtype = field.device, None
        try:
            self.F(field.new_zeros(1, dtype=torch.float64))
        except (RuntimeError, TypeError):
            dtype = field.dtype
        F = self.F if field.is_cpu and dtype is None else lambda u: self.F(u.to(device, dtype))
        suited = copy.copy(self)
        vars(suited).update(F=F, _zeros={})  # training may change F between two runs, but not within one
        return suited

    def _derivative(self, u: Tensor, order: int) -> Tensor:
        if order == 0:
            if not isinstance(values := self.F(u), Tensor) or values.shape != u.shape:
                raise TypeError(
                    "F must be made of torch functions, and return a tensor of its argument's shape"
                )
            return values.to(u)
        if is_intercepted() or (torch.is_grad_enabled() and self(u.flatten()[:1]).requires_grad):
            return torch.func.grad(lambda v: self._derivative(v, order - 1).sum())(u)
        with torch.inference_mode(False), torch.enable_grad():  # several times quicker
            values = self(u := u.detach().clone().requires_grad_())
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
    if len(code) > 1 and code[0] == _POLYNOMIAL:
        return Polynomial(code[1:])
    if len(code) == 3 and code[0] == _FLORY_HUGGINS:
        return FloryHuggins(*code[1:])
    raise ValueError(f"potential must be the code of a DoubleWell, Polynomial or FloryHuggins, not {code}")


def require_potential(potential: Any) -> BulkEnergy:
    if potential is not DEFAULT and not isinstance(potential, BulkEnergy):  # the second test is slow
        raise TypeError(
            f"potential must be a DoubleWell, Polynomial, FloryHuggins or Potential(F), not {potential!r}"
        )
    return potential
