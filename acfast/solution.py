"""The result of a run."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from acfast import _checks
from acfast._output import PathLike
from acfast.equations import Equation
from acfast.grid import Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNCONVERGED = "unconverged"
"""The `scheme` of a search for a steady state that fell short."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The frames of a run, as tensors or as NumPy arrays, and how they were made.

    Attributes:
        t: The time of each frame, `(frames,)`, in float64.
        u: The field, `(*batch, frames, *grid.shape)`.
        energy: Its energy, `(*batch, frames)`.
        dt: The step, or None if steps adapted to `rtol`.
        steps: How many steps were taken, if that is known.
        seed: The seed of the initial fields, if the command line or a data set drew them.
        initial: Their families, formula or file, likewise.
    """

    t: Any
    u: Any
    energy: Any
    grid: Grid
    equation: Equation
    scheme: str
    dt: float | None
    rtol: float | None = None
    steps: int | None = None
    seed: int | None = None
    initial: str | None = None

    def __repr__(self) -> str:
        return (
            f"Solution(u of shape {tuple(self.u.shape)}, {len(self.t)} frames, {self.equation}, {self.grid})"
        )

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(self.energy.shape[:-1])

    def member(self, index: int) -> "Solution":
        """One trajectory, counted along the flattened batch axes."""
        place = tuple(map(int, np.unravel_index(member_index(index, math.prod(self.batch)), self.batch)))
        if not self.batch:
            return self
        eps, mobility = (
            torch.as_tensor(value).expand(self.batch)[place] if getattr(value, "ndim", 0) else value
            for value in (self.equation.eps, self.equation.mobility)
        )
        equation = dataclasses.replace(self.equation, eps=eps, mobility=mobility)
        return dataclasses.replace(self, u=self.u[place], energy=self.energy[place], equation=equation)

    # The modules that these methods call build on this one, and some are slow to import.

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an HDF5 file that `acfast.load` reads. An existing file is replaced only if `overwrite`."""
        from acfast.data import writing

        writing.save(self, path, overwrite=overwrite)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        member: int = 0,
        times: Sequence[float] | None = None,
        overwrite: bool = False,
    ) -> "Figure":
        """Draw a `member` with its energy: a space-time diagram in 1D, snapshots in 2D, slices in 3D.

        Args:
            path: A picture (`.png`, `.pdf`, `.svg`, `.jpg`) or an animation (`.gif`, `.mp4`) to write.
                Without it, the figure belongs to pyplot, so a notebook or `pyplot.show()` shows it.
            member: Which trajectory.
            times: Shows the frames nearest to these.
            overwrite: Whether to replace a file.
        """
        from acfast import plot

        return plot.plot(self.member(member), path, times, overwrite)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` of `u` and `energy`, over `member`, `t`, `x`, `y` and `z`."""
        from acfast.data import export

        return export.to_xarray(self)

    def to_vtk(self, path: PathLike, *, member: int = 0, overwrite: bool = False) -> None:
        """Write a `member` as `name.pvd`, a time series for ParaView, with its frames in `name_frames/`."""
        from acfast.data import export

        export.to_vtk(self.member(member), path, overwrite)


def member_index(index: int, count: int) -> int:
    """`index` among `count` members. A negative one counts from the end."""
    if not -count <= _checks.integer("member", index, least=-(2**63)) < count:
        raise ValueError(f"there is no member {index}: the run has {count}, numbered from 0")
    return int(index) % count
