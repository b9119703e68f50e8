"""Makes data sets: many runs, solved in parallel and streamed to shards."""

import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from pathlib import Path

import torch

from acfast import _checks
from acfast._output import PARTIAL_FILES, PathLike, whole_or_nothing
from acfast._processes import joined, own_device
from acfast._progress import progress_bar
from acfast.data import folders
from acfast.data.description import differences
from acfast.data.layout import SCALARS, Skeleton, skeleton
from acfast.data.mix import Initial
from acfast.data.moments import MOMENTS, counted, no_moments, write_statistics
from acfast.data.plan import FITTED, Plan, Shard
from acfast.data.recording import require_disk_space
from acfast.data.writing import Frame, Stream, Writer
from acfast.grid import Grid
from acfast.model import Model
from acfast.solvers import DEFAULT_RTOL, SolverError

_MEMORY = 600e6  # for all the threads of a process
# A folder of this name among the shards stops The Well's loader, which opens every *.h5 and checks no count.
_UNFINISHED = "UNFINISHED-run-the-same-acfast-command-again.h5"
_BAR = "{percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"


@torch.no_grad()
def generate(
    out: PathLike,
    equation: Model,
    grid: Grid,
    count: int,
    t_end: float,
    *,
    save_every: float | None = None,
    initial: Initial | Sequence[Initial] | None = None,
    eps_range: Sequence[float] | None = None,
    split: Sequence[float] | None = None,
    seed: int = 0,
    dt: float | None = None,
    scheme: str = "auto",
    rtol: float = DEFAULT_RTOL,
    dtype: torch.dtype = torch.float32,
    device: str | torch.device = "cpu",
    threads: int | None = None,
    progress: bool = True,
) -> None:
    """Write `count` runs to the folder `out`, or finish the same data set if it is already begun there.

    Under `torchrun`, or in a process group, every process calls this and takes a share. The data is the same
    bit for bit, whatever the processes and threads.

    Args:
        out: A new or empty folder.
        equation, grid, t_end, save_every, dt, scheme, rtol, device: As for `simulate`.
        count: How many runs.
        initial: A dict with the start of each field or group, or that start alone if one field evolves. A start
            is a name in `acfast.initial`, perhaps with options, as in `"noise:mean=0.2"`; a function that is
            called like one, `f(grid, None, seed)`; a number; or an array. The members take the entries of a list
            in turn. One function may also return the whole dict. `AllenCahn` and `CahnHilliard` take `noise`,
            `smooth` and `droplets` by default.
        eps_range: Each member draws its `eps` uniformly from `(low, high)`, in place of the equation's.
        split: The shares of `train`, `valid` and `test`.
        seed: Decides the initial fields and the drawn `eps`.
        dtype: float32 or float64.
        threads: How many chunks to solve at once. By default torch's thread count, or as many as fit in 1 GB.
        progress: Whether to show a bar on a terminal.
    """
    folder, where = Path(out), own_device(device)
    options = {"save_every": save_every, "dt": dt, "scheme": scheme, "rtol": rtol}
    plan = Plan(equation, grid, count, t_end, initial, eps_range, split, seed, dtype, where, **options)
    fitting = max(1, int(_MEMORY // plan.memory))
    if threads is None:
        threads = min(torch.get_num_threads(), fitting) if where.type == "cpu" else 1
    solvers = _checks.integer("threads", threads, least=1)
    crew = _Crew(
        folder, plan, solvers, spares=max(0, min(solvers, fitting - solvers)) if where.type == "cpu" else 1
    )

    with joined() as processes:
        for settings in processes.each(lambda: plan.settings):
            if unlike := differences(settings, plan.settings):
                raise ValueError(f"another process was given other settings: {unlike}")
        version, missing = processes.first(lambda: _claim(folder, plan))
        plan.settings["acfast_version"], mine = version, missing[processes.rank :: processes.count]
        try:
            processes.each(lambda: crew.make(mine, progress and processes.rank == 0))
        except (KeyboardInterrupt, OSError) as error:
            error.add_note(f"the whole shards in {folder} are kept, and the same command finishes the job")
            raise
        processes.first(lambda: _finish(folder, plan))


def _missing(folder: Path, plan: Plan) -> list[Shard]:
    shards = (shard for shards in plan.splits.values() for shard in shards)
    return [s for s in shards if not folders.whole_shard(folder / s.name, plan.settings, s.members.start)]


def _claim(folder: Path, plan: Plan) -> tuple[str, list[Shard]]:
    """Make sure that `folder` is this data set's. Return the version that began it, and the shards that it lacks."""
    size, remedy = plan.frames * plan.frame_bytes, "make room and run the same command"
    if not (folder / folders.MANIFEST).exists():
        if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
            raise FileExistsError(f"{folder} is neither an empty folder nor a data set; choose another name")
        require_disk_space(folder, plan.count * size, remedy)
        folder.mkdir(parents=True, exist_ok=True)
        folders.write_manifest(folder, plan.manifest)
    begun = folders.read_manifest(folder)["settings"]
    plan.settings["acfast_version"] = begun["acfast_version"]  # an upgrade must not strand the work so far
    if begun | {FITTED: True} == plan.settings != begun:
        raise FileExistsError(
            f"{folder} was begun by acfast {begun['acfast_version']}, which drew other initial fields for this "
            "potential; finish it with that version, or choose another folder"
        )
    if unlike := differences(begun, plan.settings):
        raise FileExistsError(
            f"{folder} holds a data set with other settings ({unlike}); choose another folder"
        )
    for place in {folder, *_places(folder, plan)}:
        for leftover in place.glob(PARTIAL_FILES):
            leftover.unlink()
    missing = _missing(folder, plan)
    for place in {(folder / shard.name).parent for shard in missing}:
        (place / _UNFINISHED).mkdir(parents=True, exist_ok=True)
    require_disk_space(folder, sum(len(shard.members) for shard in missing) * size, remedy)
    return begun["acfast_version"], missing


def _places(folder: Path, plan: Plan) -> list[Path]:
    """The folders that hold shards."""
    return [(folder / shards[0].name).parent for shards in plan.splits.values()]


def _finish(folder: Path, plan: Plan) -> None:
    paths = [[folder / shard.name for shard in shards] for shards in plan.splits.values()]
    if missing := [path for split in paths for path in split if not path.exists()]:
        raise FileNotFoundError(f"{missing[0]} is missing; all processes must see the same folder")
    for place in _places(folder, plan):
        if (place / _UNFINISHED).exists():
            (place / _UNFINISHED).rmdir()
    if not (folder / folders.STATISTICS).exists():
        write_statistics(folder, paths[0], plan.like.equation)


class _Crew:
    """Threads that each make one shard at a time, on one torch thread, so that no sum depends on their number.

    Only `solvers` of them solve at once. One that turns to writing hands its place to one of the `spares`.
    """

    def __init__(self, folder: Path, plan: Plan, solvers: int, spares: int) -> None:
        self._folder, self._plan, self._size = folder, plan, solvers + spares
        self._solving, self._stopped = threading.Semaphore(solvers), threading.Event()
        self._own = threading.local()

    def make(self, shards: list[Shard], show: bool) -> None:
        before = torch.get_num_threads()
        pool = ThreadPoolExecutor(self._size, initializer=torch.set_num_threads, initargs=(1,))
        total = sum(len(shard.members) for shard in shards)
        with progress_bar(total, show=show, bar_format=_BAR, smoothing=0) as bar, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the grid is too coarse")  # the plan has said so once
            try:
                bones = functools.cache(self._skeleton)
                jobs = [pool.submit(self._write, s, bones(len(s.members)), bar.update) for s in shards]
                for job in as_completed(jobs):
                    job.result()
            finally:
                self._stopped.set()
                pool.shutdown(cancel_futures=True)
                torch.set_num_threads(before)

    def _skeleton(self, count: int) -> Skeleton:
        plan, members = self._plan, range(count)
        like = dataclasses.replace(plan.like, equation=plan.equation(members))
        notes = plan.notes | {"dataset": folders.digest(plan.settings)}
        extras = plan.particulars(members) | {MOMENTS: no_moments(like.fields)}
        return skeleton(like, (count,), plan.frames, notes, extras)

    @torch.no_grad()  # each thread has its own setting
    def _write(self, shard: Shard, bones: Skeleton, advance: Callable[[float], object]) -> None:
        plan, path, names = self._plan, self._folder / shard.name, list(self._plan.like.fields)
        moments = no_moments(names)
        with whole_or_nothing(path, overwrite=True) as partial, partial.open("wb") as file:
            writer = Writer(file, bones, past_cache=True)
            for chunk in plan.chunks(shard):
                rows = range(chunk.start - shard.members.start, chunk.stop - shard.members.start)
                self._drain(writer, counted(self._solve(chunk, advance), names, moments), rows)
            rest = {f"{SCALARS}/{name}": values for name, values in plan.drawn(shard.members).items()}
            for name, values in (plan.particulars(shard.members) | rest | {MOMENTS: moments}).items():
                writer.write(name, (), values)

    def _drain(self, writer: Writer, frames: Iterator[Frame], rows: range) -> None:
        stream = Stream(writer, frames, rows, memory=getattr(self._own, "memory", None))
        self._own.memory = stream.memory
        while not stream.finished:
            with self._solving:
                stream.gather()
            stream.flush()

    def _solve(self, chunk: range, advance: Callable[[float], object]) -> Iterator[Frame]:
        shown = 0.0

        def reached(t: float) -> None:
            nonlocal shown
            if self._stopped.is_set():
                raise CancelledError
            done = len(chunk) * 0.999999 * t / (self._plan.t_end or 1)  # tqdm objects to passing its total
            advance(done - shown)
            shown = done

        reached(0.0)
        try:
            yield from self._plan.solve(chunk, reached)
        except (SolverError, ValueError) as error:
            error.add_note(f"this was in the chunk of members {chunk[0]} to {chunk[-1]}")
            raise
