"""Which schemes a request comes to, and for each its stepper, its stability limit and its cost."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from acfast import _checks
from acfast._members import Values, maximum, minimum
from acfast.solvers import schemes
from acfast.solvers.chebyshev import ChebyshevStepper
from acfast.solvers.implicit import ImplicitStepper
from acfast.solvers.modal import ModalStepper
from acfast.solvers.reversible import ReversibleStepper
from acfast.solvers.schemes import ChebyshevTableau, ImplicitTableau, Tableau
from acfast.solvers.stepper import Purpose, Stepper
from acfast.systems.base import Stiffness, System

IMPLICIT_BYTES = 400
"""What implicit steps hold for each point."""

CALL = 4.0
"""The microseconds that a step costs a member beside its work. Like every cost of a call, this is a third of what a
lone member pays, since in a batch it pays less."""


class Method(NamedTuple):
    """A scheme, and the precision in which it works."""

    tableau: Tableau
    dtype: torch.dtype

    def stepper(self, system: System, u: Tensor, purpose: Purpose, hint: Tensor | None = None) -> Stepper:
        system, u, tableau = system.to(self.dtype), u.to(self.dtype), self.tableau
        u = system.inside(u)
        if isinstance(tableau, ImplicitTableau):
            _checks.fits_in_memory(
                "implicit steps", IMPLICIT_BYTES * u.numel(), "use a smaller grid or batch", u.device
            )
            return ImplicitStepper(system, tableau, u, purpose, hint)
        if isinstance(tableau, ChebyshevTableau):
            return ChebyshevStepper(system, tableau, u, purpose, hint)
        if purpose is Purpose.GRADIENTS and system.kernels.program:
            return ReversibleStepper(system, tableau, u)
        return ModalStepper(system, tableau, u, purpose)


def tableaus_for(
    scheme: str, system: System, adapts: bool, needs_gradients: bool = False
) -> tuple[Tableau, ...]:
    """The tableau that `scheme` stands for, or those among which a run chooses. An implicit one is last."""
    if _checks.one_of("scheme", scheme, schemes.SCHEMES) == "auto":
        if not adapts:
            return (schemes.ETDRK4,) if system.splits else (schemes.RKC2, schemes.SDIRK3)
        kernel = system.kernels.chebyshev
        chebyshev = schemes.RKC2 if kernel and not kernel.corrects else schemes.CORRECTED_RKC
        if not system.splits:
            return chebyshev, schemes.SDIRK3
        if needs_gradients or not kernel:  # in torch, its many stages are too slow
            return schemes.ETDRK4, schemes.SDIRK3
        return schemes.ETDRK4, chebyshev, schemes.SDIRK3
    tableau = schemes.TABLEAUS[scheme]
    if tableau is schemes.STABILISED and adapts:
        raise ValueError("scheme 'stabilised' is for long fixed steps, and needs a dt")
    if not (system.splits or isinstance(tableau, ImplicitTableau | ChebyshevTableau)):
        raise ValueError(
            f"scheme {scheme!r} needs a stiff part that is diagonal in the modes, which a typed model lacks, and so "
            "does a flow that must conserve the mean between Dirichlet walls; use 'auto', 'rkc2' or 'sdirk3'"
        )
    return (tableau,)


def stable_step(tableau: Tableau, stiffness: Stiffness) -> Values:
    """The longest step at which no mode grows that should decay."""
    if tableau.stability_bound == math.inf or isinstance(tableau, ImplicitTableau):
        return math.inf
    if isinstance(tableau, ChebyshevTableau):
        rate = stiffness.radius
    else:
        rate = minimum(stiffness.nonlinear(0.0), stiffness.nonlinear(tableau.share) / 0.9)
    return tableau.stability_bound / maximum(rate, 1e-300)


def step_cost(tableau: Tableau, system: System, decay: Values) -> Values:
    """A rough count of the microseconds for one member's step, whose `h` times the spectral radius is `decay`.

    It depends neither on the other members nor on the clock, so that neither can change a result.
    """
    points, kernels = system.grid.size, system.kernels
    if isinstance(tableau, ImplicitTableau):
        return CALL + (14 * kernels.implicit.cost * points if kernels.implicit else 4 * system.stage_cost)
    source = system.forcing_cost
    if isinstance(tableau, ChebyshevTableau):
        stage = 0.05 + kernels.chebyshev.cost * points if kernels.chebyshev else system.rate_cost + source
        return (kernels.chebyshev.overhead if kernels.chebyshev else CALL) + tableau.stages(decay) * stage
    stage = kernels.program.cost * points if kernels.program else 35 + 0.008 * points
    return CALL + (len(tableau.nodes) - 1) * (stage + source)
