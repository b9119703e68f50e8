"""Runs that go to disk frame by frame, and that can be taken up again."""

import contextlib
import dataclasses
import errno
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from acfast._frames import constants
from acfast._output import PathLike, require_writable, whole_or_nothing
from acfast._progress import progress_bar
from acfast.data.description import (
    Description,
    describe_equation,
    differences,
    with_functions,
    without_values,
)
from acfast.data.latest import Latest, only_frame
from acfast.data.layout import TIME, Skeleton, Slot, skeleton, slots
from acfast.data.reading import StoredRun
from acfast.data.writing import BLOCK_BYTES, Frame, State, Stream, Writer, by_name
from acfast.grid import Grid
from acfast.model import Model, require_model
from acfast.solution import Solution
from acfast.solvers import DEFAULT_RTOL, SCHEMES, frame_times, trajectory


@torch.no_grad()
def record(
    path: PathLike,
    equation: Model,
    grid: Grid,
    u0: Any,
    t_end: float,
    *,
    overwrite: bool = False,
    seed: int | None = None,
    initial: str | None = None,
    **options: Any,
) -> None:
    """`simulate`, with the frames written to `path` as they come instead of kept. The `options` are its own.

    However the run ends, the file holds the frames so far, a file `path.latest` holds the work since the last of
    them, and `resume` goes on from there. `seed` and `initial` are only noted in the file.
    """
    require_writable(path, overwrite)
    latest = Latest(Path(path), equation)
    frames = trajectory(equation, grid, u0, t_end, watch=latest.watch, **options)
    start = dataclasses.replace(opening(next(frames), equation, grid, options), seed=seed, initial=initial)
    total, notes = _schedule(start, 1, t_end, options.get("save_every"))
    record_frames(Path(path), overwrite, start, frames, total, notes, latest)


def record_frames(
    path: Path,
    overwrite: bool,
    start: Solution,
    frames: Iterator[Frame],
    total: int,
    notes: Description,
    latest: Latest,
) -> None:
    """Write a run of `total` frames, from any source: its `start`, and then the other `frames` as they come."""
    with _new_file(path, overwrite, start, [start], total, notes) as writer:
        latest.clear()
        _stream(path, writer, frames, 1, notes, latest)


@torch.no_grad()
def resume(
    path: PathLike,
    t_end: float | None = None,
    *,
    save_every: float | None = None,
    equation: Model | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: Callable[[float], object] | None = None,
) -> None:
    """Continue a saved or interrupted run from where it stopped, with its own scheme, step and tolerance.

    Args:
        path: The run. It gains the new frames, unless `out` names another file for the old and the new.
        t_end: By default, the time that an interrupted run was to reach.
        save_every: By default, as before.
        equation: Needed only for its Python functions, of which a file keeps just the names.
        out, overwrite: Another file to write, and whether to replace it.
        device, progress: As for `simulate`.
    """
    stored, target = StoredRun(path), Path(out or path)
    in_place = target.exists() and target.samefile(path)
    if in_place and "dataset" in stored.description:
        raise ValueError(f"{path} is part of a data set; name another file to write")
    require_writable(target, overwrite or in_place)
    if len(stored.t) == 0:
        raise ValueError(f"{path} has no frame to go on from")
    last, now = stored.solution(frames=slice(-1, None)), float(stored.t[-1])
    if last.scheme not in SCHEMES:
        raise ValueError(f"{path} was made by {last.scheme!r}, not by simulate; give it as --initial instead")
    if t_end is None and (t_end := stored.description.get("t_end")) is None:
        raise ValueError(f"{path} ends at t = {now:g}; give a later t_end")
    if t_end < now:
        raise ValueError(f"{path} already reaches t = {now:g}, which is beyond t_end = {t_end:g}")
    if t_end == now and in_place and len(stored.t) == stored.planned:
        return

    save_every = _interval(stored) if save_every is None else save_every
    method = {name: value for name in ("scheme", "dt", "rtol") if (value := getattr(last, name)) is not None}
    like = dataclasses.replace(last, equation=_restored(last, equation), steps=None)
    t_start, u0 = _restart(stored.path, like, t_end, save_every)
    latest = Latest(target, like.equation)
    options = {"t_start": t_start, "save_every": save_every, "device": device, "progress": progress, **method}
    frames = trajectory(like.equation, like.grid, u0, t_end, watch=latest.watch, **options)
    next(frames)  # the file has that one
    total, notes = _schedule(like, len(stored.t), t_end, save_every)
    with stored.open() as file:
        places = slots(file, [TIME, *stored.contents.paths])
    has_room = total == stored.planned and all(slot.offset for slot in places.values())  # none if in chunks
    if in_place and has_room and notes.items() <= stored.description.items():
        opened = _old_file(stored, places)
    else:
        opened = _new_file(target, overwrite or in_place, like, _blocks(stored), total, notes)
    with opened as writer:
        _stream(target, writer, frames, len(stored.t), notes, latest)


def opening(first: Frame, equation: Model, grid: Grid, options: dict[str, Any]) -> Solution:
    """The first frame of a `trajectory` with these `options`, as a run."""
    t, state, energy = first
    dt = None if options.get("dt") is None else float(options["dt"])
    rtol = float(options.get("rtol", DEFAULT_RTOL)) if dt is None else None
    fields = {name: u.unsqueeze(-grid.ndim - 1) for name, u in by_name(state, equation.fields).items()}
    arrays = torch.tensor([t], dtype=torch.float64), fields, None if energy is None else energy[..., None]
    return Solution(*arrays, grid, equation, options.get("scheme", "auto"), dt, rtol)


def require_disk_space(path: Path, size: int, remedy: str) -> None:
    nearest = next(place for place in (path.resolve(), *path.resolve().parents) if place.exists())
    if size > (free := shutil.disk_usage(nearest).free):
        message = f"The frames would take {size / 1e9:.3g} GB, but only {free / 1e9:.3g} GB is free; {remedy}"
        raise OSError(errno.ENOSPC, message, str(path))


def _interval(stored: StoredRun) -> float | None:
    """The run's `save_every`. `Solution.save` does not note it, but the frames show it."""
    if "save_every" in stored.description or len(stored.t) < 3:
        return stored.description.get("save_every")
    return float(f"{np.diff(stored.t).max():.12g}")


def _restart(path: Path, last: Solution, t_end: float, save_every: float | None) -> tuple[float, State]:
    """The time and fields to go on from: the latest, unless that would skip a frame, or else the `last` frame."""
    now, latest = float(last.t[0]), Latest(path, last.equation).read()
    if latest and latest[0] < t_end:
        after_frame, after_latest = (frame_times(t_end, save_every, t)[1:] for t in (now, latest[0]))
        if after_frame == after_latest:
            return latest
    return now, only_frame(last)


def _blocks(stored: StoredRun) -> Iterator[Solution]:
    frame_bytes = len(stored.fields) * stored.members * stored.grid.size * stored.dtype.itemsize
    length = max(1, BLOCK_BYTES // max(1, frame_bytes))
    return (stored.solution(frames=slice(k, k + length)) for k in range(0, len(stored.t), length))


def _restored(run: Solution, given: Model | None) -> Model:
    """The `given` model, if all that it adds to that of the `run` is its Python functions."""
    if given is None:
        return run.equation
    old, new = (without_values(describe_equation(each)) for each in (run.equation, require_model(given)))
    if unlike := differences(with_functions(old, new), new) or _other_arrays(run, given):
        raise ValueError(f"the run had another equation ({unlike}); start a new run from its last frame")
    return given


def _other_arrays(run: Solution, given: Model) -> str:
    """Which parameters and coefficients of the `given` model differ from those of the `run`, in words."""
    old = constants(run.equation, run.grid, run.batch)
    try:
        new = constants(given, run.grid, run.batch)
    except ValueError:
        return f"its arrays fitted the batch shape {run.batch} and the grid's shape {run.grid.shape}"
    return "; ".join(
        f"{name} has other values" if a.ndim or b.ndim else f"{name} is {a} there and {b} here"
        for name, a in old.items()
        if (a != (b := new[name])).any()
    )


def _schedule(last: Solution, count: int, t_end: float, save_every: float | None) -> tuple[int, Description]:
    """The frames in all of a run that has `count` up to the `last`, and the notes that let it be resumed."""
    total = count - 1 + len(frame_times(t_end, save_every, float(last.t[0])))
    return total, {"t_end": float(t_end), "save_every": save_every and float(save_every)}


def _stream(
    path: Path, writer: Writer, frames: Iterator[Frame], first: int, notes: Description, latest: Latest
) -> None:
    stream = Stream(writer, frames, range(writer.members), first)
    try:
        while not stream.finished:
            stream.gather(seconds=1)
            stream.flush()
            latest.clear()
    except BaseException as error:
        later = None
        with contextlib.suppress(OSError):  # on a full disk the file keeps its empty room
            stream.flush()
            later = latest.save()
            _trim(StoredRun(path), notes)
        error.add_note(f"{path} holds the run up to t = {StoredRun(path).t[-1]:g}")
        if later is not None:
            error.add_note(f"{latest.path} holds the field at t = {later:g}")
        raise


@contextlib.contextmanager
def _new_file(
    path: Path, overwrite: bool, like: Solution, blocks: Iterable[Solution], frames: int, notes: Description
) -> Iterator[Writer]:
    """A file with room for `frames`, which takes the name `path` only when it holds the `blocks`."""
    size = frames * sum(field.nbytes for field in like.fields.values())
    require_disk_space(path, size, "make room, or save fewer frames")
    bones, done = skeleton(like, like.batch, frames, notes), 0
    with contextlib.ExitStack() as stack:
        with whole_or_nothing(path, overwrite) as partial:
            writer = Writer(stack.enter_context(partial.open("wb")), bones)
            with progress_bar(frames, "copying", delay=1, unit="frame") as bar:
                for block in blocks:
                    writer.write_run(done, block)
                    done += len(block.t)
                    bar.update(len(block.t))
        yield writer


@contextlib.contextmanager
def _old_file(stored: StoredRun, places: dict[str, Slot]) -> Iterator[Writer]:
    """The file itself, which still has the room that a kill or a full disk left empty."""
    with stored.path.open("r+b") as file:
        yield Writer(file, Skeleton(b"", stored.contents, places))


def _trim(stored: StoredRun, notes: Description) -> None:
    """Drop the room for frames that never came, which other programs would take for zeros."""
    like = stored.solution(frames=slice(1))
    with _new_file(stored.path, True, like, _blocks(stored), len(stored.t), notes):
        pass
