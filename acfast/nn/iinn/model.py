"""The trained model: steps of an IMEX scheme around a learned resolvent."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from acfast import _checks, ops
from acfast._arrays import as_field, like, result_dtype
from acfast._output import PathLike
from acfast._tracing import is_tracked
from acfast.data.description import describe_equation, describe_grid, read_equation, read_grid
from acfast.data.latest import Latest
from acfast.data.recording import opening, record_frames
from acfast.data.writing import Frame
from acfast.equations import CahnHilliard, Equation
from acfast.grid import Grid
from acfast.nn.iinn import scope, stepping
from acfast.nn.iinn.convolutions import MultiScaleNetwork
from acfast.nn.iinn.filters import Filter
from acfast.nn.iinn.fluxes import FluxNetwork
from acfast.nn.iinn.stepping import Map
from acfast.nn.models import Model
from acfast.ops.modes import multiply_modes
from acfast.solvers import SolverError
from acfast.solvers.schemes import ARS222, ARS443, IMEX_EULER
from acfast.systems.gradient_flow import GradientFlow

TABLEAUS = {"ars443": ARS443, "ars222": ARS222, "imex-euler": IMEX_EULER}


class IINN(Model):
    """Maps a field `(*batch, *grid.shape)` to the field a time `dt` later. `train` makes one.

    Fields come back as the kind of array, with the dtype and on the device that they came in. Each method
    takes `grid=` for another grid with the same spacing. Those that step also take the `equation=` and `dt=`
    that the caller has in mind, and refuse if the model was trained for others.

    Attributes:
        substeps: The steps of `scheme` in one `dt`.
        alpha: The resolvent that is learned is `(I - alpha Δ)⁻¹`, or `(I + alpha Δ²)⁻¹` for Cahn-Hilliard.
    """

    kind = "iinn"

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        dt: float,
        recipe: str,
        scheme: str,
        substeps: int = 1,
        reach: int = 1,
        hidden: int = 0,
    ) -> None:
        super().__init__()
        self.recipe, self.scheme = recipe, _checks.one_of("scheme", scheme, TABLEAUS)
        scope.require_supported(equation, grid, recipe)
        self.equation, self.grid, self.dt = equation, grid, _checks.positive("dt", dt)
        self.substeps = _checks.integer("substeps", substeps, least=1)
        self.reach, self.hidden = _checks.integer("reach", reach, least=1), _checks.integer("hidden", hidden)
        self.power = 2 if isinstance(equation, CahnHilliard) else 1

        self._time = float(equation.mobility) * self.dt / self.substeps
        self.alpha = TABLEAUS[scheme].implicit[-1][-1] * self._time * float(equation.eps) ** 2
        size = min(1, 2.5 * self.alpha / grid.spacing[0] ** 2)  # 1e-3 in the paper's setting
        self.network = MultiScaleNetwork(size) if recipe == "paper" else Filter(reach)
        self.fluxes = FluxNetwork(hidden) if hidden else None

    def settings(self) -> dict[str, Any]:
        names = ("dt", "recipe", "scheme", "substeps", "reach", "hidden")
        problem = {"equation": describe_equation(self.equation), "grid": describe_grid(self.grid)}
        return problem | {name: getattr(self, name) for name in names}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        plain = dict(settings)
        return cls(read_equation(plain.pop("equation")), read_grid(plain.pop("grid")), **plain)

    def extra_repr(self) -> str:
        return (
            f"{self.equation}, {self.grid}, dt={self.dt:g}, scheme={self.scheme!r}, substeps={self.substeps}"
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(
        self, u: Any, *, grid: Grid | None = None, equation: Equation | None = None, dt: float | None = None
    ) -> Any:
        return self._evaluate(lambda flow, v: next(self._states(flow, v)), u, equation, grid, dt)

    def implicit(self, u: Any, *, grid: Grid | None = None) -> Any:
        """The learned resolvent. The result takes the grid's Dirichlet values."""
        return self._evaluate(lambda flow, v: v + self._change(flow)(v), u, None, grid, None)

    def explicit(self, u: Any, *, grid: Grid | None = None) -> Any:
        """The exact explicit part of an IMEX-Euler substep, `u - h M F'(u)` for Allen-Cahn."""
        return self._evaluate(lambda flow, v: v + self._reaction(flow)(v), u, None, grid, None)

    def rollout(
        self,
        u0: Any,
        steps: int,
        *,
        every: int = 1,
        grid: Grid | None = None,
        equation: Equation | None = None,
        dt: float | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> Any:
        """`u0` and the next `steps` fields, of shape `(*batch, steps + 1, *grid.shape)`.

        With `every`, it keeps only the multiples of that step, and the last. Gradients are recorded only if `u0`
        needs them. `progress` is called with the time reached.

        Raises:
            SolverError: If the field stops being finite.
        """
        equation, grid = self._problem(equation, grid, dt)
        start, dtype = self._start(u0, equation, grid)
        axis, count = start.ndim - grid.ndim, _frame_count(steps, every)
        size = count * start.numel() * dtype.itemsize * start.is_cpu
        _checks.fits_in_memory(f"{count} frames", size, "keep fewer with every")
        states = self._march(scope.flow_of(equation, grid, start), start, dtype, steps, progress)
        kept = (u for done, u in enumerate(states) if done % every == 0 or done == steps)
        if is_tracked(start):
            return torch.stack(list(kept), axis).to(dtype)
        frames = start.new_empty(*start.shape[:axis], count, *grid.shape, dtype=dtype)
        with torch.no_grad():
            for i, u in enumerate(kept):
                frames.select(axis, i).copy_(u)
        return like(u0, frames)

    @torch.no_grad()
    def record(
        self,
        path: PathLike,
        u0: Any,
        steps: int,
        *,
        every: int = 1,
        grid: Grid | None = None,
        equation: Equation | None = None,
        dt: float | None = None,
        progress: Callable[[float], object] | None = None,
        overwrite: bool = False,
        seed: int | None = None,
        initial: str | None = None,
    ) -> None:
        """`rollout`, with the frames written to `path` as they come, as in `acfast.data.record`."""
        problem, where = self._problem(equation, grid, dt)
        start, dtype = self._start(u0, problem, where)
        count, latest = _frame_count(steps, every), Latest(Path(path), problem)

        def frames() -> Iterator[Frame]:
            states = self._march(scope.flow_of(problem, where, start), start, dtype, steps, progress)
            for done, state in enumerate(states):
                field = functools.partial(_finite, state, dtype, done)
                latest.watch(done * self.dt, field)
                if done % every == 0 or done == steps:
                    yield done * self.dt, (u := field()), ops.energy(u, where, problem.eps, problem.potential)

        first = opening(
            next(later := frames()), problem, where, {"scheme": f"iinn-{self.scheme}", "dt": self.dt}
        )
        first = dataclasses.replace(first, seed=seed, initial=initial)
        record_frames(Path(path), overwrite, first, later, count, {}, latest)

    def _start(self, u0: Any, equation: Equation, grid: Grid) -> tuple[Tensor, torch.dtype]:
        start, dtype = self._state(u0, grid, "u0")
        (low, high), u = equation.potential.domain, start.detach()
        if not ((u >= low) & (u <= high) & (u.abs() <= torch.finfo(dtype).max)).all():
            raise ValueError("u0 must be finite, and lie where the potential is defined")
        return start, dtype

    def _march(
        self,
        flow: GradientFlow,
        start: Tensor,
        dtype: torch.dtype,
        steps: int,
        progress: Callable[[float], object] | None,
    ) -> Iterator[Tensor]:
        """`start`, and the field after each of the `steps`."""
        yield start
        for done, u in zip(range(1, steps + 1), self._states(flow, start), strict=False):
            if done % 64 == 0 or done == steps:
                _finite(u, dtype, done)
            if progress:
                progress(done * self.dt)
            yield u

    def _problem(
        self, equation: Equation | None, grid: Grid | None, dt: float | None
    ) -> tuple[Equation, Grid]:
        if equation is None and grid is None and dt is None:
            return self.equation, self.grid
        equation, grid = equation or self.equation, grid or self.grid
        scope.require_supported(equation, grid, self.recipe)
        asked = scope.traits(equation, grid, self.dt if dt is None else dt)
        scope.require_same(scope.traits(self.equation, self.grid, self.dt), asked)
        return equation, grid

    def _state(self, u: Any, grid: Grid, name: str = "u") -> tuple[Tensor, torch.dtype]:
        """`u` in at least the precision of the weights, and the dtype to give back."""
        try:
            field = as_field(u, grid, name)
        except ValueError as error:
            raise ValueError(f"{error}; for another size of grid with the same spacing, pass grid=") from None
        if field.device != self.device:
            raise ValueError(
                f"{name} is on {field.device} and the model on {self.device}; move one with .to()"
            )
        precision = torch.promote_types(field.dtype, next(self.network.parameters()).dtype)
        return field.to(precision), result_dtype(u, field)

    def _evaluate(
        self,
        function: Callable[[GradientFlow, Tensor], Tensor],
        u: Any,
        equation: Equation | None,
        grid: Grid | None,
        dt: float | None,
    ) -> Any:
        equation, grid = self._problem(equation, grid, dt)
        state, dtype = self._state(u, grid)
        with torch.set_grad_enabled(torch.is_grad_enabled() and isinstance(u, Tensor)):
            return like(u, function(scope.flow_of(equation, grid, state), state).to(dtype))

    def _states(self, flow: GradientFlow, u: Tensor) -> Iterator[Tensor]:
        """The fields that follow `u`, without end."""
        tableau, network, substeps = TABLEAUS[self.scheme], self.network, self.substeps
        if isinstance(network, Filter) and not self.fluxes and flow.splits:
            gains = network.gains(flow.grid).to(u.dtype)
            if u.numel() and not is_tracked(gains):
                return stepping.on_modes(u, tableau, flow, gains, self.dt / substeps, substeps)
        return stepping.on_points(u, tableau, self._reaction(flow), self._change(flow), substeps)

    def _reaction(self, flow: GradientFlow) -> Map:
        """What the explicit term adds to a field in a substep."""
        g = flow.operator
        return lambda u: -self._time * g(ops.chemical_potential(u, flow.grid, 0.0, flow.potential))

    def _change(self, flow: GradientFlow) -> Map:
        """What the resolvent adds to a field."""
        if isinstance(self.network, MultiScaleNetwork):
            return self.network
        grid = flow.grid
        if flow.splits:
            gains = self.network.gains(grid).to(flow.zero.dtype)
            linear = functools.partial(multiply_modes, factor=gains, grid=grid)
        else:
            largest = grid.largest_eigenvalue**self.power
            linear = functools.partial(self.network, operator=stepping.stiff_part(flow), largest=largest)
        if not (self.fluxes or grid.has_fixed_walls):
            return linear
        g, from_walls = flow.operator, ops.laplacian(flow.zero.new_zeros(grid.shape), grid)

        def change(u: Tensor) -> Tensor:
            push = self.alpha * g(from_walls + self.fluxes(u, grid) if self.fluxes else from_walls)
            return push + linear(u + push)

        return change


def _frame_count(steps: int, every: int) -> int:
    return 1 + len(range(0, _checks.integer("steps", steps), _checks.integer("every", every, least=1)))


def _finite(u: Tensor, dtype: torch.dtype, done: int) -> Tensor:
    if not (field := u.to(dtype)).isfinite().all():
        raise SolverError(
            f"the rollout stopped being finite by step {done}; u0 may lie far outside the wells "
            "of the potential, and a model trained with more substeps would be more stable"
        )
    return field
