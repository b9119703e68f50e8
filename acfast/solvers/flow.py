"""An equation on a grid, in the terms that the solvers use."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from acfast import ops
from acfast._arrays import as_tensor, per_member
from acfast._checkpoint import is_learned
from acfast._tracing import is_tracked
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.ops.modes import multiply_modes
from acfast.potentials import BulkEnergy


@dataclass(frozen=True, eq=False)
class Flow:
    """`u_t = -M g(-Δ) (F'(u) - ε² Δu - S / M)`, for fields of shape `(members, *grid.shape)`.

    Attributes:
        batch: The shape that the members had before they were flattened.
        eps: A number, or a tensor of shape `(members,)`.
        mobility: Likewise.
        zero: A scalar with the dtype and device of the fields.
    """

    equation: Equation
    grid: Grid
    batch: tuple[int, ...]
    eps: float | Tensor
    mobility: float | Tensor
    zero: Tensor

    @property
    def potential(self) -> BulkEnergy:
        return self.equation.potential

    @property
    def has_stencil_kernels(self) -> bool:
        """Whether this is the plain Allen-Cahn equation by differences, which needs no transform."""
        return self.is_local and bool(self.potential.code) and not (self.grid.spectral or self.has_source)

    @functools.cached_property
    def has_source(self) -> bool:
        return getattr(self.equation, "source", None) is not None

    @functools.cached_property
    def is_local(self) -> bool:
        """Whether `g` is a constant."""
        return not isinstance(self.equation.response(self.zero), Tensor)

    @functools.cached_property
    def is_conserved(self) -> bool:
        return bool(self.equation.response(self.zero) == 0)

    @property
    def is_diagonal(self) -> bool:
        """Whether `g(-Δ)`, which lets nothing through a wall, has the same modes as `Δu`."""
        return self.is_local or not self.grid.has_fixed_walls

    @functools.cached_property
    def flux_grid(self) -> Grid:
        """The grid in whose modes `g(-Δ)` is diagonal."""
        return self.grid if self.is_diagonal else self.grid.with_walls("neumann")

    @functools.cached_property
    def k2(self) -> Tensor:
        return ops.eigenvalues(self.flux_grid, self.zero.dtype, self.zero.device)[None]

    @functools.cached_property
    def kappa(self) -> float | Tensor:
        return self.spread(self.eps**2)

    @functools.cached_property
    def rate(self) -> float | Tensor:
        """`M g`, for each member and mode."""
        return self.spread(self.mobility) * self.equation.response(self.zero if self.is_local else self.k2)

    @functools.cached_property
    def stiffness(self) -> Tensor:
        """`ε² k²`, for each member and mode."""
        return self.kappa * self.k2

    @functools.cached_property
    def _coords(self) -> list[Tensor]:
        with torch.device("cpu"):
            return [x.to(self.precise().zero) for x in self.grid.coords()]

    def spread(self, parameter: float | Tensor) -> float | Tensor:
        """`parameter`, ready to multiply a field."""
        if isinstance(parameter, Tensor):
            return per_member(parameter, self.grid.ndim + 1).to(self.zero.dtype)
        return parameter

    def drive(self, t: float) -> Tensor:
        """`S / M` at the time `t`, for each member or for all."""
        values = self.equation.source(t, *self._coords)  # type: ignore[attr-defined]
        source = as_tensor("what source returns", values).to(self.zero)
        shape = self.grid.shape if source.ndim <= self.grid.ndim else (*self.batch, *self.grid.shape)
        try:
            source = source.expand(shape)
        except RuntimeError:
            raise ValueError(f"source must return the shape {shape}, not {tuple(source.shape)}") from None
        return source.reshape(-1, *self.grid.shape) / self.spread(self.mobility)

    @functools.cached_property
    def respond(self) -> Callable[[Tensor], Tensor]:
        """Applies `g(-Δ)`. The usual kinds of `g` need no transform."""
        grid, probe = self.flux_grid, torch.tensor([0, 1e-9, 0.3, 7, 1e9], dtype=torch.float64, device="cpu")
        g = self.equation.response(probe)
        if not isinstance(g, Tensor):
            return (lambda mu: mu) if g == 1 else (lambda mu: g * mu)
        if g.equal(probe):
            return lambda mu: -ops.laplacian(mu, grid)
        if g.equal(probe.sign()):
            return lambda mu: mu - mu.mean(tuple(range(-grid.ndim, 0)), keepdim=True)
        return functools.partial(multiply_modes, factor=self.equation.response(self.k2), grid=grid)

    def velocity(self, u: Tensor, t: float) -> Tensor:
        """`u_t`"""
        force = ops.chemical_potential(u, self.grid, self.eps, self.potential)
        force = force - self.drive(t) if self.has_source else force
        return self.respond(force) * -self.spread(self.mobility)

    def fastest_decay(self, curvature: float, share: float = 1.0) -> float:
        """How far the decay that an `F''` of `curvature` causes in a mode can outrun a `share` of its diffusion."""
        return _most(self.rate * (curvature if self.is_local else curvature - share * self.stiffness))

    def fastest_rate(self, curvature: float) -> float:
        """A bound on the decay that the two cause together, in the shortest mode."""
        k2 = self.grid.largest_eigenvalue
        return _most(self.mobility * self.equation.response(self.zero + k2) * (curvature + self.eps**2 * k2))

    def is_closed(self, t: float) -> bool:
        """Whether neither the potential nor the source holds tensors that need gradients."""
        if not torch.is_grad_enabled():
            return True
        learned_source = self.has_source and self.detached().drive(t).requires_grad
        return not (learned_source or is_learned(self.potential, self.zero))

    def is_tracked(self, u: Tensor, t: float) -> bool:
        """Whether steps from `u` may be differentiated or traced."""
        return is_tracked(u, self.eps, self.mobility) or not self.is_closed(t)

    def detached(self) -> "Flow":
        eps, mobility = (p.detach() if isinstance(p, Tensor) else p for p in (self.eps, self.mobility))
        return replace(self, eps=eps, mobility=mobility)

    def precise(self) -> "Flow":
        """The same in float64, where the device has that."""
        return self if self.zero.is_mps else replace(self, zero=self.zero.double())


def _most(rates: float | Tensor) -> float:
    if not isinstance(rates, Tensor):
        return rates
    return float(rates.detach().nan_to_num().max()) if rates.numel() else 0.0
