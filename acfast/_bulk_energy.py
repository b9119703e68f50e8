"""What all potentials offer, and the search of their landscape that supplies it."""

import abc
import copy
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from acfast._landscape import Crossing, Interval, Landscape, Tangent
from acfast._tracing import is_intercepted
from acfast.grid import Code


class BulkEnergy(abc.ABC):
    """What all potentials offer. A new one needs only `derivative`, whose values are searched for the rest."""

    code: Code = ()
    """Empty unless the kernels know this potential."""

    @property
    def formula(self) -> str | None:
        """F as a model's text in `u`, if it has one."""
        return None

    _kept: "Findings | None" = None

    tensors: tuple[Tensor, ...] | None = None
    """All that gradients may reach, if that is known."""

    def with_tensors(self, *tensors: Tensor) -> "BulkEnergy":
        """The same F, which reads equal values from those in the place of its `tensors`."""
        return self

    def __call__(self, u: Any) -> Any:
        """`F(u)`, for a number, array or tensor."""
        return self.derivative(u, 0)

    @abc.abstractmethod
    def derivative(self, u: Any, order: int = 1) -> Any:
        """`F'(u)`, or the derivative of another order."""

    def suited_to(self, field: Tensor) -> Self:
        """The same potential for one run from `field`. It searches about the field's values, and only once.

        Training may change F between two runs, but not within one.
        """
        suited = copy.copy(self)
        vars(suited)["_kept"] = Findings(Landscape(suited._sample, span_of(field)), {})
        return suited

    @property
    def domain(self) -> Interval:
        """The open interval on which F is defined. An end that it lacks is infinite."""
        return self._landscape().domain

    def inside(self, u: Tensor) -> Tensor:
        """`u`, with values at the ends of the domain or beyond moved to just within, where F' and F'' are finite."""
        if (domain := self.domain) == (-math.inf, math.inf):
            return u
        edges = self._kept.edges if self._kept else {}
        if u.dtype not in edges:
            edges[u.dtype] = self._edge(*domain, u), self._edge(*domain[::-1], u)
        return u.clamp(*edges[u.dtype])

    def crossings(self, order: int, level: float = 0.0) -> list[float]:
        """Where a derivative passes through `level`, in rising order. A pole is no crossing."""
        return [u for u, _ in self._crossings(order, level)]

    def minima(self) -> list[float]:
        """The wells, in rising order. Of a periodic potential, they are the nearest few."""
        return [u for u, rising in self._crossings(1, 0.0) if rising]

    def maxima(self) -> list[float]:
        """The barriers, in rising order."""
        return [u for u, rising in self._crossings(1, 0.0) if not rising]

    def concavity(self) -> float:
        """`-F''` where that peaks, or 0."""
        return self._landscape().concavity

    def phases(self, conserved: bool) -> Interval | None:
        """The outermost points of common tangents if the mean is `conserved`, or else the outermost wells."""
        values = (
            sorted({u for t in self._tangents() for u in (t.low, t.high)}) if conserved else self.minima()
        )
        if len(values) > 2 and (landscape := self._landscape()).repeats:
            level = self.derivative(values[0]) if conserved else 0.0
            wells = [u for u, rising in landscape.crossings(1, float(level)) if rising]
            values = sorted(sorted(wells, key=lambda u: abs(u - sum(landscape.span) / 2))[:2])
        return (values[0], values[-1]) if len(values) > 1 else None

    def width(self) -> float:
        """The width of the thinnest interface at `ε = 1`, as `acfast.phases.interface_width` defines it."""
        if tangents := self._tangents():
            return min((t.high - t.low) / (4 * t.humps * math.sqrt(t.barrier)) for t in tangents)
        return 1 / math.sqrt(concavity) if (concavity := self.concavity()) else math.inf

    def _landscape(self) -> Landscape:
        return self._kept.landscape if self._kept else Landscape(self._sample)

    def _crossings(self, order: int, level: float) -> list[Crossing]:
        return self._landscape().crossings(order, level)

    def _tangents(self) -> list[Tangent]:
        return self._landscape().tangents

    def _sample(self, u: np.ndarray, order: int) -> np.ndarray:
        with torch.no_grad():
            return to_numpy(self.derivative(torch.from_numpy(u), order))

    def _edge(self, end: float, other: float, like: Tensor) -> float:
        """The value nearest to one `end` of the domain at which F' and F'' are finite in the dtype of `like`."""
        if math.isinf(end):
            return end
        eps = torch.finfo(like.dtype).eps
        extent = abs(other - end) if math.isfinite(other) else max(map(abs, self._landscape().span)) or 1.0
        gap = max(abs(end) * eps / 2, extent * eps**2, torch.finfo(like.dtype).tiny)
        gaps = [math.copysign(gap * 2.0**k, other - end) for k in range(64)]
        trials = torch.tensor([end + gap for gap in gaps], dtype=like.dtype, device=like.device)
        with torch.no_grad():
            finite = (self.derivative(trials) + self.derivative(trials, 2)).isfinite()
        low, high = sorted((end, other))
        return next((u for u in trials[finite].tolist() if low < u < high), end + gaps[0])


@dataclass(frozen=True)
class Findings:
    """What is known of a potential that cannot change."""

    landscape: Landscape
    edges: dict[torch.dtype, Interval]


def to_numpy(values: Tensor) -> np.ndarray:
    """Under `torch.func`, a tensor has values but no memory to share."""
    values = values.detach().double()
    return np.array(values.tolist()).reshape(values.shape) if is_intercepted() else values.numpy(force=True)


def span_of(field: Tensor) -> Interval:
    low, high = (float(x) for x in field.detach().aminmax()) if field.numel() else (0.0, 0.0)
    return (low, high) if math.isfinite(high - low) else (0.0, 0.0)
