"""The result of a run."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from acfast._frames import Frames
from acfast._output import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Solution(Frames):
    """A run that can be saved, drawn and exported.

    It has the times `t`, each field as `run["c"]` of shape `(*batch, frames, *grid.shape)`, their `energy`, and
    the other attributes of `Frames`. `run.u` is the field of a model that has only one.
    """

    # HDF5, Matplotlib and the exporters are slow to import, so each loads on first use.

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
        fields: str | Sequence[str] | None = None,
        overwrite: bool = False,
    ) -> "Figure":
        """Draw a `member`'s fields and energy: a space-time diagram in 1D, snapshots in 2D, slices in 3D.

        Args:
            path: A picture (`.png`, `.pdf`, `.svg`, `.jpg`) or an animation (`.gif`, `.mp4`) to write.
                Without it, the figure belongs to pyplot, so a notebook or `pyplot.show()` shows it.
            member: Which trajectory.
            times: Shows the frames nearest to these.
            fields: The names of the fields or groups to show. By default all.
            overwrite: Whether to replace a file.
        """
        from acfast import plot

        return plot.plot(self.member(member), path, times, overwrite, fields)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` of the fields and the energy, over `member`, `t`, `x`, `y` and `z`."""
        from acfast.data import export

        return export.to_xarray(self)

    def to_vtk(self, path: PathLike, *, member: int = 0, overwrite: bool = False) -> None:
        """Write a `member` as `name.pvd`, a time series for ParaView, with its frames in `name_frames/`."""
        from acfast.data import export

        export.to_vtk(self.member(member), path, overwrite)
