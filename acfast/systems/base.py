"""What the solvers may ask of a problem. They know nothing else of it.

A system is the ordinary differential equation `u_t = f(u, t)` that a grid makes of a model, for fields of the shape
`(members, *grid.shape)`, or `(members, fields, *grid.shape)`. Members are independent, and each has its own time.
"""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values
from acfast.grid import Grid

LinearMap = Callable[[Tensor], Tensor]


class Terms(NamedTuple):
    """A forcing at some times, as a sum of fixed `modes`, each with its amplitude.

    Attributes:
        amplitudes: Of the shape `(times, members or 1, terms)`.
        modes: Each of the shape `(members or 1, *grid.shape)`. The list is the same object until the forcing
            changes. It is empty if the forcing is no such sum.
        marks: Along the same first two axes, numbers that change wherever it jumps; or None if that is not known.
    """

    amplitudes: np.ndarray
    modes: list[Tensor]
    marks: np.ndarray | None


class Splitting(NamedTuple):
    """The form `û_t = -G (K û + N̂(u) + forcing(t))`, in which `G` and `K` multiply each mode `û` of `ops.transform`.

    Attributes:
        mobility: `G`, which broadcasts against a batch of fields.
        stiffness: `K`, likewise.
        shift: A multiple of `u` that the stabilised scheme moves from `N` to `K`, likewise.
        nonlinear: `N`, from points to points.
        forcing: A stack of the modes of the rest at some times, or None if there is no rest.
        learned: If `Kernels.program` evaluates an `N` whose tensors need gradients: `N(u, *tensors)`, and those.
        terms: May give the same more cheaply, without gradients, for times of the shape `(times, members or 1)`.
    """

    mobility: Tensor
    stiffness: Tensor
    shift: Tensor | float
    nonlinear: Callable[[Tensor], Tensor]
    forcing: Callable[[Sequence[Values]], Tensor] | None
    terms: Callable[[np.ndarray], Terms | None] | None = None
    learned: tuple[Callable[..., Tensor], *tuple[Tensor, ...]] | None = None


class Stiffness(NamedTuple):
    """Estimates for each member near some field. They choose steps and methods, but never accept a step.

    Attributes:
        radius: A bound on the spectral radius of the Jacobian.
        nonlinear: Given a share of `G K`, the fastest rate at which `G N` damps a mode beyond that share.
        pace: The rate at which the nonlinear term changes the field.
        settles: Whether any perturbation decays.
        extent: The largest value of the field less its smallest.
        size: The largest magnitude of the field.
        magnitude: The size of a field whose round-off would be that of the rate.
        fits_float32: Whether the coefficients lie well within the range of float32.
        sizes: For each member and field, the size at which its round-off arises. The other attributes then take
            each field as if that size were 1.
        units: Likewise, the change of a field that counts as one of `extent`.
        watchful_step: Given the length of the run, the longest step that would see every feature of the rate.
    """

    radius: Values
    nonlinear: Callable[[float], Values]
    pace: Values
    settles: Values
    extent: Values
    size: Values
    magnitude: Values
    fits_float32: Values
    sizes: np.ndarray | None = None
    units: np.ndarray | None = None
    watchful_step: Callable[[float], Values] | None = None


class Outlook(NamedTuple):
    """What holds for a whole run of fixed steps.

    Attributes:
        stiffness: Over all the values that each member will take.
        subject: Names the start in a message.
        euler_bound: Given a step of IMEX-Euler, that step if it is stable, and else the largest one that is. None
            if the system knows nothing sharper than `stiffness`.
        lasts: Whether it does hold for the whole run, and not for the next step only.
    """

    stiffness: Stiffness
    subject: str
    euler_bound: Callable[[float], float] | None
    lasts: bool = True


class SolvedStage(NamedTuple):
    """The solution of `u = anchor + τ f(u, t)`.

    Attributes:
        converged: For each member, whether its true residual is within the tolerance.
        cost: For each member, a count of microseconds that is the same in every run.
        damp: Applies `(I - τJ)⁻¹`, where `J` is the Jacobian at `u`.
        following: Like `System.solve_stage`, for a later stage with the same `τ`, if that can reuse some work.
    """

    u: Tensor
    converged: Values
    cost: Values
    damp: Callable[[Tensor], Tensor]
    following: Callable[..., "SolvedStage"] | None = None


class FusedStep(NamedTuple):
    """A kernel of csrc/step_bindings.cpp, with the arguments that describe the system filled in.

    Attributes:
        cost: The microseconds for each point, in one stage or linear solve.
    """

    run: Callable[..., None]
    cost: float


class ChebyshevKernel(Protocol):
    """Takes Runge-Kutta-Chebyshev steps. `cost` is as in `FusedStep`. One that `corrects` also takes those of a
    tableau that does, and then keeps `u'''`, as its last attempt found it, in the vector 5."""

    cost: float
    overhead: float  # the microseconds of a step beside its stages
    corrects: bool

    def start(self, u: Tensor, corrects: bool) -> tuple[Tensor, Callable[..., None]]:
        """The vectors of a stepper whose state is `u`, and what attempts a step on them.

        That takes `(measures, t, h, stages, coefficients, state, is_fresh)`. The rate at a state that `is_fresh` is
        not yet known.
        """


@runtime_checkable
class ReversibleKernel(ChebyshevKernel, Protocol):
    def reversible(
        self,
        u: Tensor,
        t: Values,
        h: Values,
        stages: Values,
        coefficients: np.ndarray,
        in_torch: Callable[..., Tensor],
    ) -> Tensor:
        """The state after a step, with first derivatives. For higher ones, `in_torch(u, inputs)` takes the step in
        the system that `with_inputs` gives."""


class Kernels(NamedTuple):
    """The fused kernels that a system offers. Where one is None, a stepper works in torch.

    Attributes:
        euler: Takes `(u, h, steps, out)` through steps of IMEX-Euler. It alone has derivatives.
        weights: Makes the weights of an exponential scheme.
        sums: Runs a program that evaluates no `N`.
        program: Runs any program.
        chebyshev: Takes a Runge-Kutta-Chebyshev step.
        implicit: Takes a diagonally implicit step.
    """

    euler: Callable[[Tensor, float, int, Tensor | None], Tensor] | None = None
    weights: Callable[..., None] | None = None
    sums: FusedStep | None = None
    program: FusedStep | None = None
    chebyshev: ChebyshevKernel | None = None
    implicit: FusedStep | None = None


class Record(NamedTuple):
    """What some steps have read, so that they can be taken again.

    Attributes:
        inputs: The tensors and numbers that gradients may reach.
        rebuild: Makes the system again from values like the `inputs`. It raises if it would not be the same.
        is_complete: Whether nothing but the `inputs` needs gradients.
    """

    inputs: Sequence[Any]
    rebuild: Callable[..., "System"]
    is_complete: bool


class Equilibria(Protocol):
    """What `steady_state` asks of an autonomous system. `start` is the field from which the flow began."""

    def imbalance(self, u: Tensor, start: Tensor) -> Values:
        """The force on each member, relative to the one that would hold it displaced by its own size."""

    def polish(self, u: Tensor, start: Tensor) -> tuple[Tensor, Values]:
        """The equilibria nearby, and for each member whether the residual came down to round-off."""

    def descent(self, u: Tensor, faintest: float, project: LinearMap) -> Tensor:
        """For each member, a direction in the range of `project` along which the flow runs away from `u`, or zeros
        if none does so at more than `faintest` times the rate of relaxation in the bulk."""


class System(abc.ABC):
    """`u_t = f(u, t)`. By default it does not depend on time, and offers neither a splitting nor kernels.

    Attributes:
        grid: Where the fields live.
        zero: A scalar with the dtype and device of the fields.
        scale: A value of the field near which `f` cannot resolve less than one unit of round-off.
    """

    grid: Grid
    zero: Tensor
    scale: float = 0.0

    @abc.abstractmethod
    def rate(self, u: Tensor, t: Values) -> Tensor:
        """`f(u, t)`"""

    @abc.abstractmethod
    def energy(self, frames: Tensor, times: list[float]) -> Tensor | None:
        """That of each of the `frames`, if there is one. Their axis comes after the members'."""

    def named(self, frames: Tensor, times: list[float]) -> dict[str, Tensor]:
        """The fields of those frames, each of the shape `(members, frames, *grid.shape)`."""
        return {"u": frames}

    def inside(self, u: Tensor) -> Tensor:
        """`u`, moved off the edge of the domain of `f` where it has been rounded onto that."""
        return u

    # What the steppers are offered.

    @abc.abstractmethod
    def stiffness(self, u: Tensor) -> Stiffness:
        """For the next few steps from `u`."""

    def stiffness_at(self, u: Tensor, t: Values) -> Stiffness:
        """The same, for a Jacobian that depends on time."""
        return self.stiffness(u)

    @abc.abstractmethod
    def outlook(self, u: Tensor) -> Outlook:
        """For a run from `u`. It raises if the stiffness has no bound."""

    @abc.abstractmethod
    def solve_stage(
        self, anchor: Tensor, tau: Values, t: Values, guess: Tensor, tolerance: Values
    ) -> SolvedStage:
        """To an error whose root mean square is below `tolerance`. The result has first derivatives."""

    @property
    @abc.abstractmethod
    def stage_cost(self) -> float:
        """What to expect of `SolvedStage.cost`."""

    @property
    def takes_short_recurrences(self) -> bool:
        """Whether its Chebyshev kernel needs those. Torch then takes them too, so that all back ends agree."""
        return False

    @property
    def rate_cost(self) -> float:
        """The microseconds of a `rate`, and of the sums that a stage adds to it in torch."""
        return 20 + 0.005 * self.grid.size

    @property
    def forcing_cost(self) -> float:
        """The microseconds that the part of `f` which depends on time adds to a stage."""
        return 0 if self.is_autonomous else 50 + 0.005 * self.grid.size

    def grows_faster(self, u: Tensor, rate: Values) -> Values:
        """Whether any perturbation of `u` grows faster than `rate`. It may cost as much as an implicit step."""
        return self.stiffness(u).pace > rate

    @property
    def splits(self) -> bool:
        """Whether the stiff part is diagonal in the modes, so that there is a `splitting`."""
        return False

    @property
    def splitting(self) -> Splitting:
        raise TypeError("this system has no stiff part that is diagonal in the modes")

    def stabilised(self, u: Tensor) -> Self:
        """The same system, with a `Splitting.shift` that outweighs `N` in a run from `u`."""
        return self

    @property
    def kernels(self) -> Kernels:
        return Kernels()

    @property
    def equilibria(self) -> Equilibria:
        raise TypeError("this system has no method for its equilibria")

    # How it depends on time.

    @property
    def is_autonomous(self) -> bool:
        return True

    @property
    def has_switches(self) -> bool:
        """Whether `f` may jump, or nearly so, as a field passes some value."""
        return False

    @property
    def shares_time(self) -> bool:
        """Whether all members must have one `t`."""
        return False

    def begin_step(self, t: Values) -> None:  # noqa: B027
        """Called before each attempt at a step, unless the system is autonomous. Noise is drawn here."""

    def resume(self) -> None:  # noqa: B027
        """Called before the way to each frame, since the user's code may have run in between."""

    def landmarks(self, start: float, end: float) -> Iterator[float]:
        """The times on which steps must land. Between two of them `f` has no pulse that the ends do not show."""
        return iter(())

    def forcing_size(self, t: float) -> Values:
        """The largest magnitude of the part of `f` that depends on time."""
        return 0.0

    def sizes_ahead(self, u: Tensor, start: float, end: float) -> np.ndarray | None:
        """For a system that has `Stiffness.sizes`: those, or what a pulse that rises in that time will surely give."""
        return None

    def final_form(self) -> tuple[float, Self]:
        """The time from which the system is autonomous, and its form from then on. It raises if there is none."""
        return 0.0, self

    # Variants.

    @abc.abstractmethod
    def select(self, members: Indices) -> Self:
        """The system of those members alone."""

    @abc.abstractmethod
    def to(self, dtype: torch.dtype) -> Self: ...

    def with_inputs(self, inputs: Mapping[str, Any]) -> Self:
        """The same system with other tensors, by the names that its `ReversibleKernel` has for them."""
        return self

    @property
    def widest_dtype(self) -> torch.dtype:
        return torch.float32 if self.zero.is_mps else torch.float64

    # Gradients and failures.

    @property
    @abc.abstractmethod
    def needs_gradients(self) -> bool:
        """Whether anything that the system has read so far is differentiated or traced."""

    @property
    def may_need_gradients(self) -> bool:
        """Whether it may come to, by what it reads later in the run."""
        return self.shares_time

    @property
    def held_fields(self) -> float:
        """The copies of the batch that users' functions hold for the gradient of one `rate`."""
        return 0.0

    @abc.abstractmethod
    def detached(self) -> Self:
        """The same system without gradients. What it reads still goes into the `record` of this one."""

    @abc.abstractmethod
    def record(self, u: Tensor) -> Record:
        """What has been read since the last call, in steps that began at `u`."""

    @abc.abstractmethod
    def diagnose(self, u: Tensor, t: float | None) -> str:
        """The likely cause of a breakdown just before the time `t`, given the last good field of that member."""


def system_of(system: System, batch: Sized, members: Indices) -> System:
    """That of some `members` of a `batch`."""
    return system if len(members) == len(batch) else system.select(members)
