"""Folders of runs: what a data set holds, whether it is whole, and `load`."""

import hashlib
import json
from pathlib import Path

import numpy as np

from acfast._frames import member_index
from acfast._output import PathLike, whole_or_nothing
from acfast.data.description import Description, differences, without_values
from acfast.data.reading import ALL, StoredRun, gather, require_known_format
from acfast.solution import Solution

MANIFEST, STATISTICS = "dataset.json", "stats.yaml"
SPLITS = ("train", "valid", "test")

_ALIKE = (
    "shape",
    "bounds",
    "bc",
    "spectral",
    "equation",
    "model",
    "potential",
    "mobility",
    "source",
    "conserve",
)


def load(
    path: PathLike, *, split: str | None = None, members: int | slice = ALL, frames: slice = ALL
) -> Solution:
    """Read a run, a data set, or a folder of like runs, as CPU tensors.

    Args:
        path: A file or a folder.
        split: `"train"`, `"valid"` or `"test"`, for a data set that has them. By default all, in that order.
        members: Which trajectories, with the batch axes flattened. One index leaves no batch axis.
        frames: Which frames.

    Raises:
        ValueError: If a data set is unfinished, a file is damaged, or the frames do not fit in memory.
    """
    runs = stored_runs(path, split)
    for name, selection in {"members": members, "frames": frames}.items():
        if isinstance(selection, slice) and (selection.step or 1) < 1:
            raise ValueError(f"{name} must be a slice that runs forward, not {selection}")
    if not isinstance(frames, slice):
        raise TypeError(f"frames must be a slice, such as slice(-1, None), not {frames!r}")
    if not isinstance(members, slice):
        run, member = locate(runs, members)
        return gather([(run, slice(member, member + 1))], frames, ())
    if members == ALL and Path(path).is_file():
        return runs[0].solution(frames=frames)
    wanted, parts, start = range(sum(run.members for run in runs))[members], [], 0
    for run in runs:
        here = wanted[len(range(wanted.start, start, wanted.step)) :]
        parts.append((run, slice(min(here.start, wanted.stop) - start, wanted.stop - start, wanted.step)))
        if (start := start + run.members) >= wanted.stop:
            break
    return gather(parts, frames, None)


def locate(runs: list[StoredRun], member: int) -> tuple[StoredRun, int]:
    """The file that holds `member`, and its place there. A negative one counts from the end."""
    ends = np.cumsum([run.members for run in runs])
    member = member_index(member, int(ends[-1]))
    index = int(ends.searchsorted(member, side="right"))
    return runs[index], member - int(ends[index]) + runs[index].members


def stored_runs(path: PathLike, split: str | None = None) -> list[StoredRun]:
    """The files that `path` stands for, checked to be whole and to belong together."""
    path = Path(path)
    if (path / MANIFEST).is_file():
        return _shards(path, split)
    name, root = path.resolve().name, path.resolve().parent.parent
    if name in SPLITS and split in (None, name) and (root / MANIFEST).is_file():
        return _shards(root, name)
    if split is not None:
        raise ValueError(f"{path} is not the folder of a data set, so it has no split {split!r}")
    return _like_runs(path) if path.is_dir() else [StoredRun(path)]


def read_manifest(folder: Path) -> Description:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["acfast_format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or was not written by acfast: {error}") from None
    require_known_format(path, version)
    if manifest.pop("digest", None) != digest(manifest):
        raise ValueError(f"{path} has been edited; put it back as it was, or load the shards singly")
    return manifest


def write_manifest(folder: Path, manifest: Description) -> None:
    with whole_or_nothing(folder / MANIFEST) as partial:
        partial.write_text(json.dumps(manifest | {"digest": digest(manifest)}, indent=1) + "\n")


def digest(settings: Description) -> str:
    """A short mark that changes with any of the `settings`."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def whole_shard(path: Path, settings: Description, first_member: int) -> StoredRun | None:
    """The shard, or None if it is missing or cut short."""
    try:
        run = StoredRun(path)
    except (FileNotFoundError, ValueError):
        return None
    if (run.description.get("dataset"), run.first_member) != (digest(settings), first_member):
        raise ValueError(f"{path} is not that shard of this data set; move it away")
    return run if len(run.t) == run.planned else None


def _shards(folder: Path, split: str | None) -> list[StoredRun]:
    manifest = read_manifest(folder)
    splits = manifest["shards"]
    if split is not None and split not in splits:
        offer = ", ".join(name for name in splits if name in SPLITS) or "none"
        raise ValueError(f"{folder} has no split {split!r}; its splits are: {offer}")
    names = {name: start for key in splits if split in (None, key) for name, start in splits[key].items()}
    found = (whole_shard(folder / name, manifest["settings"], start) for name, start in names.items())
    runs = [run for run in found if run]
    if len(runs) < len(names) or not (folder / STATISTICS).is_file():
        raise ValueError(
            f"the data set {folder} is unfinished, with {len(runs)} of {len(names)} shards whole; to finish it, run "
            f"the same `acfast dataset` command or `generate` call again (its settings are in {MANIFEST})"
        )
    return runs


def _like_runs(folder: Path) -> list[StoredRun]:
    paths = sorted(p for p in folder.glob("[!.]*") if p.suffix.lower() in (".h5", ".hdf5"))
    if not paths:
        raise ValueError(f"{folder} holds no {MANIFEST} and no .h5 files, so it is not a data set")
    first, *others = runs = [StoredRun(path) for path in paths]
    if any("dataset" in run.description for run in runs):
        raise ValueError(f"{folder} holds shards but no {MANIFEST} to tell if they are all; load them singly")

    def traits(run: StoredRun) -> Description:
        description = without_values(run.description)
        given = {name: description.get(name) or None for name in _ALIKE}
        return given | {"dtype": run.dtype.name, "the number of frames": len(run.t)}

    for run in others:
        if (unlike := differences(traits(first), traits(run))) or (run.t != first.t).any():
            reason = unlike or "the times differ"
            raise ValueError(f"{first.path} and {run.path.name} cannot be read as one: {reason}")
    return runs
