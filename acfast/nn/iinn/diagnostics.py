"""How close a trained model comes to the operator that it stands for."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from acfast import _checks, ops
from acfast._arrays import as_field
from acfast.grid import Dirichlet
from acfast.nn.iinn.model import IINN
from acfast.nn.iinn.scope import flow_of
from acfast.nn.iinn.stepping import Map, stiff_part


class Attenuation(NamedTuple):
    """The factors by which a resolvent scales each mode."""

    learned: Tensor
    exact: Tensor

    @property
    def error(self) -> Tensor:
        """The relative error of `1 - factor`, which is 1 for the identity however mild the resolvent is."""
        return ((self.learned - self.exact) / (1 - self.exact)).abs()


class OperatorNorm(NamedTuple):
    """Spectral norms of Jacobians at one field, for the step `resolvent ∘ explicit`.

    Attributes:
        learned: That of the step with the learned resolvent.
        exact: That of the step with the exact one. Proposition 1 assumes that this is at most 1.
        distance: `ε_I`, that of the difference between the two resolvents.
        bound: Proposition 1's `1 + ε_I M_E`, with `exact` for the 1 where that is larger.
    """

    learned: float
    exact: float
    distance: float
    bound: float


@torch.no_grad()
def attenuation(model: IINN, modes: Any = (1, 2, 4, 8, 16), amplitude: float = 0.5) -> Attenuation:
    """The response to waves along the first axis, with `modes` periods on it, or half periods between walls."""
    grid, numbers = model.grid, torch.tensor(_checks.integers("modes", modes, least=1))
    if not (flow := flow_of(model.equation, grid)).splits:
        raise ValueError("waves are not the modes of an equation that conserves mass between Dirichlet walls")
    bc = grid.bc[0]
    angles = [(x - a) * math.pi / (b - a) for x, (a, b) in zip(grid.coords(), grid.bounds, strict=True)]
    if numbers.max() > (most := grid.shape[0] // 2 if bc == "periodic" else grid.shape[0] - 1):
        raise ValueError(f"modes must be at most {most} on this grid, not {modes}")
    phases = numbers.view(-1, *[1] * grid.ndim) * angles[0] * (2 if bc == "periodic" else 1)
    waves = _checks.positive("amplitude", amplitude) * (phases.sin() if _is_fixed(bc) else phases.cos())
    for angle, other in zip(angles[1:], grid.bc[1:], strict=True):
        waves = waves * angle.sin() if _is_fixed(other) else waves
    waves = waves.to(model.device)

    def factors(operator: Map) -> Tensor:
        response = operator(waves) - operator(torch.zeros_like(waves))
        return (response * waves).flatten(1).sum(1) / waves.square().flatten(1).sum(1)

    return Attenuation(factors(model.implicit), 1 / (1 + model.alpha * factors(stiff_part(flow))))


def energies(model: IINN, u0: Any, steps: int) -> Any:
    """The energy over a rollout, of shape `(*batch, steps + 1)`."""
    return ops.energy(model.rollout(u0, steps), model.grid, model.equation.eps, model.equation.potential)


def operator_norm(model: IINN, u: Any, *, resolvent: Map | None = None) -> OperatorNorm:
    """Check Proposition 1 at the field `u`, by dense Jacobians. The explicit step is exact, so `ε_E` is 0.

    `resolvent` takes the place of the model's own, as a control.
    """
    grid, field = model.grid, as_field(u, model.grid).detach().double()
    if field.shape != grid.shape:
        raise ValueError(f"u must be one field of shape {grid.shape}, not {tuple(field.shape)}")
    _checks.fits_in_memory("the Jacobians", 2048 * grid.size**2, "use a model on a smaller grid")

    def jacobian(function: Map, at: Tensor) -> Tensor:
        return torch.func.jacrev(function)(at).detach().reshape(grid.size, grid.size)

    def norm(matrix: Tensor) -> float:
        return float(torch.linalg.matrix_norm(matrix, 2))

    stiff = jacobian(stiff_part(flow_of(model.equation, grid)), field)
    exact = torch.linalg.inv(torch.eye(grid.size).to(field) + model.alpha * stiff)
    explicit = jacobian(model.explicit, field)
    learned = jacobian(resolvent or model.implicit, model.explicit(field))
    step, distance = norm(exact @ explicit), norm(learned - exact)
    return OperatorNorm(norm(learned @ explicit), step, distance, max(1, step) + distance * norm(explicit))


def _is_fixed(bc: Any) -> bool:
    return bc == "dirichlet" or isinstance(bc, Dirichlet)
