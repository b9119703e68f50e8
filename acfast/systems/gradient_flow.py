"""The system of an `Equation`."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from acfast import ops
from acfast._arrays import per_member
from acfast._checkpoint import closure_of, replayed
from acfast._closures import Closure
from acfast._members import Indices, Values, flat, largest, on_host, spread
from acfast._traced_potential import Compiled
from acfast._tracing import is_tracked
from acfast.grid import Grid
from acfast.ops.modes import TRANSFORM, wall_modes
from acfast.potentials import BulkEnergy
from acfast.systems import newton
from acfast.systems.base import Kernels, Outlook, Record, SolvedStage, Splitting, Stiffness, System
from acfast.systems.equilibria import StationaryPoints
from acfast.systems.hessian import Hessian, MassTerm, probe_like
from acfast.systems.kernels import kernels_of
from acfast.systems.mobility import MobilityOperator
from acfast.systems.sources import Source
from acfast.systems.stiffness import outlook, stabilising_shift, stiffness_near
from acfast.systems.traced_source import SeparatedForcing, Traced

_PARAMETERS = ("eps", "mobility", "shift")


@dataclass(frozen=True, eq=False)
class GradientFlow(System):
    """`u_t = -M g(-Δ) (μ - S / M)`, with `μ = F'(u) - ε² Δu`.

    `eps`, `mobility` and `shift` are numbers, or tensors of the shape `(members,)`.
    """

    grid: Grid
    potential: BulkEnergy
    operator: MobilityOperator
    eps: float | Tensor
    mobility: float | Tensor
    zero: Tensor
    source: Source | None = None
    shift: float | Tensor = 0.0
    scale: float = 0.0

    def spread(self, parameter: float | Tensor) -> float | Tensor:
        """`parameter`, ready to multiply a field."""
        if isinstance(parameter, Tensor):
            return per_member(parameter, self.grid.ndim + 1).to(self.zero.dtype)
        return parameter

    @functools.cached_property
    def kappa(self) -> float | Tensor:
        return self.spread(self.eps**2)

    @functools.cached_property
    def k2(self) -> Tensor:
        """The eigenvalues of `-Δ` in the modes of the mobility operator."""
        return ops.eigenvalues(self.operator.grid, self.zero.dtype, self.zero.device)[None]

    @functools.cached_property
    def symbol(self) -> Tensor:
        """`M g`, for each member and mode."""
        return self.spread(self.mobility) * self.operator.symbol(self.k2)

    def drive(self, t: Values) -> Tensor | float:
        """`S / M`"""
        return (self.source(t) / self.spread(self.mobility)).to(self.zero.dtype) if self.source else 0.0

    def rate(self, u: Tensor, t: Values) -> Tensor:
        mu = ops.chemical_potential(u, self.grid, self.eps, self.potential)
        return self.operator(mu - self.drive(t) if self.source else mu) * -self.spread(self.mobility)

    def energy(self, frames: Tensor, times: list[float]) -> Tensor:
        eps = self.eps[:, None] if isinstance(self.eps, Tensor) else self.eps
        if (
            frames.dtype is not torch.float32
            or frames.is_mps
            or not frames.numel()
            or self._suits_float32(frames[:, 0])
        ):
            return ops.energy(frames, self.grid, eps, self.potential)
        parts = frames.split(max(2**20 // frames[:, 0].numel(), 1), 1)
        return torch.cat(
            [ops.energy(part.double(), self.grid, eps, self.potential) for part in parts], 1
        ).float()

    def _suits_float32(self, u: Tensor) -> bool:
        """A user's function may cancel in ways that nothing shows."""
        with torch.no_grad(), np.errstate(all="ignore"):
            return bool(self.potential.code) and bool(np.all(self.stiffness(u).fits_float32))

    def inside(self, u: Tensor) -> Tensor:
        return self.potential.inside(u)

    @property
    def splits(self) -> bool:
        """Not if the mobility operator has other walls than the field."""
        return self.operator.grid is self.grid

    @functools.cached_property
    def splitting(self) -> Splitting:
        has_forcing = self.source or wall_modes(self.grid, self.zero) is not None
        # A copy serves, since a cycle would keep the system until the garbage is collected.
        flow, potential = replace(self), self.potential
        return Splitting(
            self.symbol,
            self.kappa * self.k2,
            self.spread(self.shift),
            self.potential.derivative,
            flow._forcing if has_forcing else None,
            SeparatedForcing(flow) if isinstance(self.source, Traced) else None,
            (potential.force, *potential.tensors) if isinstance(potential, Compiled) else None,
        )

    def _forcing(self, times: Sequence[Values]) -> Tensor:
        """The modes of what the source and the values on the walls add to `F'`."""
        terms = []
        if self.source:
            sources, factor = self.source.at_each(times), -1 / self.spread(self.mobility)
            if is_tracked(sources, factor):
                drives = (sources * factor).to(self.zero.dtype)
            else:  # in one pass
                drives = self.zero.new_empty(np.broadcast_shapes(sources.shape, np.shape(factor)))
                torch.mul(sources, factor, out=drives)
            terms.append(TRANSFORM(drives, self.grid.code, False))
        if (walls := wall_modes(self.grid, self.zero)) is not None:
            terms.append(-self.kappa * walls[None, None])
        return sum(terms[1:], terms[0])

    @functools.cached_property
    def kernels(self) -> Kernels:
        return kernels_of(replace(self))

    @property
    def equilibria(self) -> StationaryPoints:
        return StationaryPoints(self)

    def stiffness(self, u: Tensor) -> Stiffness:
        return stiffness_near(self, u)

    def outlook(self, u: Tensor) -> Outlook:
        return outlook(self, u)

    def stabilised(self, u: Tensor) -> Self:
        return replace(self, shift=stabilising_shift(self, u))

    def solve_stage(
        self, anchor: Tensor, tau: Values, t: Values, guess: Tensor, tolerance: Values
    ) -> SolvedStage:
        return newton.solve_stage(self, anchor, tau, t, guess, tolerance)

    def grows_faster(self, u: Tensor, rate: Values) -> Values:
        """Just then the matrix of an implicit stage with `τ = 1 / rate` is indefinite."""
        flow, u = self.to(self.widest_dtype), u.to(self.widest_dtype)
        mass = MassTerm(flow, u.new_ones([1] * u.ndim) / spread(rate, u))
        direction = Hessian(mass, self.potential.derivative(u, 2)).negative_curvature(probe_like(u))
        return flat(on_host(largest(direction.abs()))) > 0

    @functools.cached_property
    def stage_cost(self) -> float:
        return newton.likely_cost(self)

    @property
    def _separates(self) -> bool:
        return isinstance(self.source, Traced) and self.source.separates and self.splits

    @property
    def forcing_cost(self) -> float:
        return 1 + 0.0005 * self.grid.size if self._separates else super().forcing_cost

    @property
    def is_autonomous(self) -> bool:
        return not self.source or self.source.is_constant

    @property
    def shares_time(self) -> bool:
        return bool(self.source and self.source.shares_time)

    def begin_step(self, t: Values) -> None:
        if self.source:
            self.source.begin_step(t)

    def resume(self) -> None:
        if self.source:
            self.source.resume()

    def landmarks(self, start: float, end: float) -> Iterator[float]:
        return self.source.landmarks(start, end) if self.source else iter(())

    def forcing_size(self, t: float) -> Values:
        return (
            flat(np.nan_to_num(on_host(largest(self.source.peek(t).abs())), posinf=0)) if self.source else 0.0
        )

    def final_form(self) -> tuple[float, Self]:
        t, source = self.source.final_form() if self.source else (0.0, None)
        return t, replace(self, source=source)

    def select(self, members: Indices) -> Self:
        parameters: Any = {n: p[members] for n in _PARAMETERS if isinstance(p := getattr(self, n), Tensor)}
        return replace(self, source=self.source and self.source.select(members), **parameters)

    def to(self, dtype: torch.dtype) -> Self:
        return self if dtype is self.zero.dtype else replace(self, zero=self.zero.to(dtype))

    @functools.cached_property
    def _closure(self) -> Closure:
        return closure_of(self.potential, self.inside(self.zero.new_zeros(64)))

    @property
    def held_fields(self) -> float:
        """`F'` takes a backward pass through `F`, which is recorded too."""
        return 1.5 * self._closure.fields

    @property
    def _inputs(self) -> tuple[Any, ...]:
        return self.eps, self.mobility, self.shift, *self.operator.values, *(self.potential.tensors or ())

    def _with_inputs(self, inputs: Any, source: Source | None) -> Self:
        eps, mobility, shift, *values = inputs
        operator = replace(self.operator, values=tuple(values[: (count := len(self.operator.values))]))
        parts: Any = {"operator": operator, "potential": self.potential.with_tensors(*values[count:])}
        return replace(self, eps=eps, mobility=mobility, shift=shift, source=source, **parts)

    @property
    def needs_gradients(self) -> bool:
        if self.source and self.source.needs_gradients:
            return True
        return (torch.is_grad_enabled() and self._closure.needs_gradients) or is_tracked(*self._inputs)

    @property
    def may_need_gradients(self) -> bool:
        return bool(self.source and self.source.may_need_gradients)

    def detached(self) -> Self:
        inputs = [x.detach() if isinstance(x, Tensor) else x for x in self._inputs]
        return self._with_inputs(inputs, self.source and self.source.detached())

    def record(self, u: Tensor) -> Record:
        own, reading = self._inputs, closure_of(self.potential, u).reading()
        read, replay = self.source.record() if self.source else ((), lambda: None)

        def rebuild(*inputs: Any) -> System:
            flow = self._with_inputs(inputs[: len(own)], replay(*inputs[len(own) : len(own) + len(read)]))
            return replace(flow, potential=replayed(flow.potential, reading, inputs[len(own) + len(read) :]))

        return Record((*own, *read, *reading.tensors), rebuild, reading.is_complete)

    def diagnose(self, u: Tensor, t: float | None) -> str:
        if self.source and t is not None and not bool(self.source.peek(t).isfinite().all()):
            return "the source is not finite there"
        size = float(u.abs().max())
        if not size <= 1e3 * max(map(abs, [1.0, *self.potential.crossings(1)])):
            return "it grows without bound, because the potential does not rise on both sides to confine it"
        return f"the potential{' or the source' * bool(self.source)} is not smooth or not defined there"
