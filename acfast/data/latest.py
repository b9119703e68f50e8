"""The fields of a run between two frames, kept beside its file so that an interruption loses little work."""

import dataclasses
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from acfast import ops
from acfast.data.reading import StoredRun
from acfast.data.writing import State, by_name, save
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.model import Model
from acfast.solution import Solution
from acfast.solvers import SolverError, trajectory

COPY_SECONDS, SAVE_SECONDS = 1.0, 30.0


class Latest:
    """Watches the run in the file `run`. Its own file is a run of one frame, which names the frame that it follows.

    A field is copied to memory every `COPY_SECONDS`, for Ctrl-C, and to disk every `SAVE_SECONDS`, for a kill.
    """

    def __init__(self, run: Path, equation: Model) -> None:
        self.path, self._run, self._equation = run.with_name(f"{run.name}.latest"), run, equation
        self._held: tuple[float, State] | None = None
        self._copied = self._saved = time.monotonic()

    def watch(self, t: float, field: Callable[[], State]) -> None:
        if (now := time.monotonic()) - self._copied >= COPY_SECONDS:
            self._held, self._copied = (t, field()), now
            if now - self._saved >= SAVE_SECONDS:
                self.save()

    def save(self) -> float | None:
        """Write the field that is held, and return its time, if that is later than the last frame."""
        stored = StoredRun(self._run)
        if self._held is None or self._held[0] <= stored.t[-1]:
            return None
        (t, state), outline = self._held, stored.solution(frames=slice(0))
        energy = _energy(self._equation, stored.grid, state, t)
        frame = dataclasses.replace(
            outline,
            t=torch.tensor([t], dtype=torch.float64),
            fields={
                name: u.unsqueeze(len(stored.batch)) for name, u in by_name(state, stored.fields).items()
            },
            energy=None if energy is None else energy[..., None],
        )
        save(frame, self.path, overwrite=True, notes={"follows": _mark(stored)})
        self._saved = time.monotonic()
        return t

    def read(self) -> tuple[float, State] | None:
        """The time and field that were saved, if they follow the last frame that the run has now."""
        if not self.path.exists():
            return None
        own = StoredRun(self.path)
        if own.description.get("follows") != _mark(StoredRun(self._run)):
            return None
        return float(own.t[0]), only_frame(own.solution())

    def clear(self) -> None:
        """Forget the field, since the run has a later frame."""
        self.path.unlink(missing_ok=True)
        self._held = None
        self._copied = self._saved = time.monotonic()


def only_frame(run: Solution) -> State:
    return {name: field.squeeze(len(run.batch)) for name, field in run.fields.items()}


def _energy(model: Model, grid: Grid, state: State, t: float) -> Tensor | None:
    if isinstance(model, Equation):  # this needs no memory for a second solver
        (u,) = by_name(state, model.fields).values()
        return ops.energy(u, grid, torch.as_tensor(model.eps, dtype=torch.float64).to(u), model.potential)
    try:
        return None if model.energy is None else next(trajectory(model, grid, state, t, t_start=t))[2]
    except (ValueError, SolverError):  # as for want of memory; `resume` needs only the fields
        return None


def _mark(stored: StoredRun) -> int:
    last, mark = stored.solution(frames=slice(-1, None)), 0
    for values in (*last.fields.values(), last.energy):
        mark = mark if values is None else zlib.crc32(values.numpy().data, mark)
    return mark
