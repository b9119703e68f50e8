"""The solver's IMEX schemes, with a learned resolvent in the place of the exact one."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from acfast import ops
from acfast._tracing import is_tracked
from acfast.solvers.modal import ModalStepper
from acfast.solvers.schemes import ImexTableau
from acfast.solvers.stepper import Purpose, Step
from acfast.systems.gradient_flow import GradientFlow

Map = Callable[[Tensor], Tensor]


def stiff_part(flow: GradientFlow) -> Map:
    """`A = -g Δ`, with zero on any Dirichlet walls. The resolvent is `(I + αA)⁻¹`."""
    g, linear = flow.operator, flow.grid.with_walls("dirichlet")
    return lambda u: -g(ops.laplacian(u, linear))


def on_points(u: Tensor, tableau: ImexTableau, explicit: Map, change: Map, substeps: int) -> Iterator[Tensor]:
    """Yield the field after every `substeps` steps. `explicit` is `h N`, and `change` what the resolvent adds.

    That change is `γ h L U` for the stage `U` that it makes, so later stages need no `L` of their own.
    """
    diagonal = tableau.implicit[-1][-1]
    rows = [
        [weight for j in range(i) for weight in (a[j] / diagonal, b[j])][1:]
        for i, (a, b) in enumerate(zip(tableau.implicit, tableau.explicit, strict=True))
    ]
    while True:
        for _ in range(substeps):
            start, terms = u, []
            for row in rows[1:]:
                terms.append(explicit(u))
                known = start
                for weight, term in zip(row, terms, strict=True):
                    known = known.add(term, alpha=weight)
                terms.append(change(known))
                u = known + terms[-1]
        yield u


def on_modes(
    u: Tensor, tableau: ImexTableau, flow: GradientFlow, gains: Tensor, h: float, substeps: int
) -> Iterator[Tensor]:
    """The same in the solver's fused kernel, for a resolvent that adds `gains` times each mode."""
    # The scheme meets the resolvent R only in two weights of each mode, (R - 1) / γ and -h M g R.
    weights = torch.stack([gains[None] / tableau.implicit[-1][-1], -h * flow.symbol * (1 + gains[None])])
    purpose = Purpose.GRADIENTS if is_tracked(u) else Purpose.STATES
    stepper = ModalStepper(flow, tableau, u.reshape(-1, *flow.grid.shape), purpose, lambda _: weights)
    while True:
        for _ in range(substeps):
            stepper.attempt(Step(0.0, h))
            stepper.accept()
        yield stepper.field().view(u.shape)
