"""The values that the logarithms of a model leave to its fields, and what to say when the rates are not finite."""

import functools
import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from acfast.compiler.function import Setting
from acfast.formulas.discretisation import Discretisation

if TYPE_CHECKING:
    from acfast.systems.compiled import ModelSystem


class Domain:
    """
    Attributes:
        low: With `high`, the ends of the open interval for each member and field, on the CPU in float64.
    """

    def __init__(self, model: Discretisation, setting: Setting) -> None:
        self._setting, self._within = setting, dict[torch.dtype, tuple[Tensor, Tensor]]()
        members = max(map(len, setting.inputs.values()))
        self.low = torch.full((members, len(model.state)), -math.inf, dtype=torch.float64, device="cpu")
        self.high = -self.low
        for field, *numbers in model.edges:
            values = setting.interpreter(members)(numbers, functools.partial(setting.entry, setting.inputs))
            slope, offset = (x.detach().reshape(-1).cpu().double() for x in values)
            self.low[:, field] = self.low[:, field].maximum((-offset / slope).where(slope > 0, -math.inf))
            self.high[:, field] = self.high[:, field].minimum((-offset / slope).where(slope < 0, math.inf))

    def inside(self, u: Tensor) -> Tensor:
        """`u` with any axes between its members and its fields, moved just off the ends."""
        if u.dtype not in self._within:
            eps, width = torch.finfo(u.dtype).eps, (self.high - self.low).nan_to_num(posinf=0)
            low, high = (
                end
                + sign
                * (end.nan_to_num(0, 0, 0).abs() * eps).maximum(width * eps**2).clamp(min=_tiny(u.dtype))
                for end, sign in ((self.low, 1), (self.high, -1))
            )
            self._within[u.dtype] = low.to(u), high.to(u)
        ndim = self._setting.grid.ndim
        shape = (len(self.low), *[1] * (u.ndim - ndim - 2), -1, *[1] * ndim)
        return u.clamp(*(end.view(shape) for end in self._within[u.dtype]))

    def require_within(self, u: Tensor, names: tuple[str, ...]) -> None:
        """A value may lie on an end, as its dtype rounds that."""
        least, most = (f(u.detach().flatten(2), 2).cpu() for f in (torch.amin, torch.amax))
        low, high = (end.expand_as(least) for end in (self.low, self.high))
        for m, k in ((least < low.to(u.dtype)) | (most > high.to(u.dtype))).nonzero()[:1].tolist():
            raise ValueError(
                f"the model's logarithms take {names[k]} from {low[m, k] + 0:g} to {high[m, k] + 0:g}, "
                f"but its start runs from {least[m, k]:g} to {most[m, k]:g}"
            )


def _tiny(dtype: torch.dtype) -> float:
    """Its reciprocal can be squared."""
    return torch.finfo(dtype).tiny ** 0.45


def first_failure(system: "ModelSystem", u: Tensor, t: float) -> str | None:
    """Names an equilibrium that has no value at `u`, or else a rate that is not finite there."""
    model, ndim = system.model, system.grid.ndim
    equilibria = list(system.named(u[:, None], [t]).items())[len(model.evolving) :]
    for name, values in equilibria:
        if not bool(values.isfinite().all()):
            return f"no value of {name} makes the formulas of the equilibria zero at some points"
    for name, values in zip(model.evolving, system.rate(u, t).unbind(1), strict=True):
        for point in (~values.isfinite()).nonzero()[:1].tolist():
            there = ", ".join(
                f"{field} = {u[point[0], k, *point[1:]]:g}" for k, field in enumerate(model.evolving)
            )
            return (
                f"the rate of {name} is not finite at the point {tuple(point[-ndim:])}, where {there}; "
                "there or next to it, a formula divides by 0 or leaves the domain of a logarithm or root"
            )
    return None


def diagnosis(system: "ModelSystem", u: Tensor, t: float) -> str:
    wide = system.to(system.widest_dtype)
    with torch.no_grad():
        failure = first_failure(wide, u.to(wide.zero.dtype), t)
    ranges = ", ".join(
        f"{name} from {x.min():g} to {x.max():g}"
        for name, x in zip(system.model.evolving[:8], u[0], strict=False)
    )
    return failure or (
        f"a field grows without bound, or meets the end of the domain of a logarithm or root, or the model is ill "
        f"posed, as with diffusion backwards (it had {ranges})"
    )
