"""The result of a run."""

import os
from dataclasses import dataclass
from typing import Any

from acfast.equations import AllenCahn
from acfast.grid import Grid


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The frames of a run, as tensors or as NumPy arrays, and how they were made.

    Attributes:
        t: The time of each frame, `(frames,)`, in float64.
        u: The field, `(*batch, frames, *grid.shape)`.
        energy: Its energy, `(*batch, frames)`.
    """

    t: Any
    u: Any
    energy: Any
    grid: Grid
    equation: AllenCahn
    scheme: str
    dt: float | None
    rtol: float | None = None
    steps: int | None = None

    def __repr__(self) -> str:
        return (
            f"Solution(u of shape {tuple(self.u.shape)}, {len(self.t)} frames, {self.equation}, {self.grid})"
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write an HDF5 file that `acfast.load` reads. An existing file is replaced only if `overwrite`."""
        from acfast.data import files  # which builds on this module

        files.save(self, path, overwrite=overwrite)
