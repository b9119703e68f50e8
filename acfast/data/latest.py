"""The field of a run between two frames, kept beside its file so that an interruption loses little work."""

import dataclasses
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from acfast import ops
from acfast.data.reading import StoredRun
from acfast.data.writing import save
from acfast.equations import Equation

COPY_SECONDS, SAVE_SECONDS = 1.0, 30.0


class Latest:
    """Watches the run in the file `run`. Its own file is a run of one frame, which names the frame that it follows.

    A field is copied to memory every `COPY_SECONDS`, for Ctrl-C, and to disk every `SAVE_SECONDS`, for a kill.
    """

    def __init__(self, run: Path, equation: Equation) -> None:
        self.path, self._run, self._equation = run.with_name(f"{run.name}.latest"), run, equation
        self._held: tuple[float, Tensor] | None = None
        self._copied = self._saved = time.monotonic()

    def watch(self, t: float, field: Callable[[], Tensor]) -> None:
        if (now := time.monotonic()) - self._copied >= COPY_SECONDS:
            self._held, self._copied = (t, field()), now
            if now - self._saved >= SAVE_SECONDS:
                self.save()

    def save(self) -> float | None:
        """Write the field that is held, and return its time, if that is later than the last frame."""
        stored = StoredRun(self._run)
        if self._held is None or self._held[0] <= stored.t[-1]:
            return None
        (t, u), eps = self._held, torch.as_tensor(self._equation.eps, dtype=torch.float64)
        energy = ops.energy(u, stored.grid, eps.to(u), self._equation.potential)
        outline, times = stored.solution(frames=slice(0)), torch.tensor([t], dtype=torch.float64)
        frame = dataclasses.replace(
            outline, t=times, fields={"u": u.unsqueeze(energy.ndim)}, energy=energy[..., None]
        )
        save(frame, self.path, overwrite=True, notes={"follows": _mark(stored)})
        self._saved = time.monotonic()
        return t

    def read(self) -> tuple[float, Tensor] | None:
        """The time and field that were saved, if they follow the last frame that the run has now."""
        if not self.path.exists():
            return None
        own = StoredRun(self.path)
        if own.description.get("follows") != _mark(StoredRun(self._run)):
            return None
        return float(own.t[0]), own.solution().u.squeeze(len(own.batch))

    def clear(self) -> None:
        """Forget the field, since the run has a later frame."""
        self.path.unlink(missing_ok=True)
        self._held = None
        self._copied = self._saved = time.monotonic()


def _mark(stored: StoredRun) -> int:
    last = stored.solution(frames=slice(-1, None))
    return zlib.crc32(last.energy.numpy().data, zlib.crc32(last.u.numpy().data))
