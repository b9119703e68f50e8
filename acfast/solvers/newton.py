"""Newton's method for `inertia (u - anchor) + μ(u) = drive`: an implicit stage, or without inertia, an equilibrium."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from acfast import ops
from acfast.solvers.flow import Flow
from acfast.solvers.hessian import Hessian, weigh
from acfast.solvers.stepper import largest, mean


class Point(NamedTuple):
    """A field with its `F'` and `F''`. Near the end of a potential's range, those say more than `u` can."""

    u: Tensor
    slope: Tensor
    curvature: Tensor


class Improvement(NamedTuple):
    """The new point, the size of the old residual, and how far the potential moved that point aside."""

    point: Point
    residual: Tensor
    aside: Tensor


def point_at(flow: Flow, u: Tensor) -> Point:
    u = flow.potential.inside(u)
    return Point(u, flow.potential.derivative(u), flow.potential.derivative(u, 2))


@dataclass(frozen=True)
class Balance:
    """The equation to solve. A flow that conserves the mean keeps that of `anchor`."""

    flow: Flow
    inertia: Tensor
    anchor: Tensor
    drive: Tensor | float
    concavity: float

    def residual(self, u: Tensor, slope: Tensor) -> Tensor:
        flow = self.flow
        return (
            weigh(flow, self.inertia, u - self.anchor)
            + slope
            - flow.kappa * ops.laplacian(u, flow.grid)
            - self.drive
        )

    def near(self, u: Tensor, slope: Callable[[], Tensor]) -> Point:
        """The point of the potential that is nearest to a guess, as this equation weighs the field and its slope."""
        return Point(*self.flow.potential.onto_graph(u, slope, largest(self.inertia + self.flow.stiffness)))

    def hessian(self, point: Point) -> Hessian:
        return Hessian(self.flow, self.inertia, point.curvature, self.concavity)

    def improve(
        self, point: Point, hessian: Hessian, goal: Tensor, reach: Tensor | None = None
    ) -> Improvement:
        """One step, which aims at a residual of `goal` and changes no value by more than `reach`."""
        residual = self.residual(point.u, point.slope)
        change, size = hessian.solve(-residual, goal, 1e-3)
        change = change if reach is None else change * (reach / largest(change.abs())).clamp(max=1)
        wanted = hessian.with_mean(point.u + change, mean(self.anchor))

        def slope() -> Tensor:  # from the rest of the equation, which is still precise where F'' is huge
            return point.slope + point.curvature * change - hessian.balanced(residual + hessian(change))

        new = self.near(wanted, slope)
        return Improvement(new, size, new.u - wanted)
