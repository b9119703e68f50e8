"""What a data set consists of. Everything here follows from its settings alone, and so its bits do too."""

import dataclasses
import functools
import hashlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import acfast
from acfast import _checks
from acfast.data.description import PARAMETERS, Description
from acfast.data.families import Family
from acfast.data.folders import SPLITS
from acfast.data.layout import FORMAT_VERSION, MEMBER, describe
from acfast.data.recording import opening
from acfast.data.writing import BLOCK_BYTES, Frame
from acfast.equations import Equation, require_equation
from acfast.grid import Grid, require_grid
from acfast.potentials import DoubleWell
from acfast.solvers import frame_times, trajectory

Initial = str | Callable[[Grid, None, int], Any]

# A chunk is solved as one batch, in which each member takes its own steps.
# Within these limits, it is as large as lets all its frames go to disk in one piece.
_CHUNK_POINTS, _CHUNK_MEMBERS, _ACCELERATOR_FACTOR = (2**16, 2**18), 1024, 64
_COPIES, _IMPLICIT_BYTES = 40, 600  # what a solve holds: fields, or bytes a point if it may turn implicit
_SHARD_BYTES, _SHARDS = 2**28, 64  # shards grow to this size only once there are enough to go round

FITTED = "families_fit_energy"
"""A setting that marks the data sets whose initial fields differ from those of version 0.3."""


class Shard(NamedTuple):
    name: str
    members: range


class Plan:
    """The members, chunks and shards of a data set. The arguments are those of `generate`, and are checked here."""

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        count: int,
        t_end: float,
        initial: Initial | Sequence[Initial],
        eps_range: Sequence[float] | None,
        split: Sequence[float] | None,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        **options: Any,
    ) -> None:
        self._equation, self._grid, self._dtype = require_equation(equation), require_grid(grid), dtype
        if any(getattr(getattr(equation, name), "ndim", 0) for name in PARAMETERS):
            raise ValueError("a data set takes one eps and one mobility; to vary eps, give eps_range")
        if dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}")
        self.count, self._seed = _checks.integer("count", count, least=1), _checks.integer("seed", seed)
        self._eps_range = None if eps_range is None else _checks.interval("eps_range", eps_range)
        mix = [initial] if isinstance(initial, str) or callable(initial) else list(initial)
        if not mix:
            raise ValueError("initial must name at least one family")
        self._families = [Family(each, equation) if isinstance(each, str) else each for each in mix]
        self._options: dict[str, Any] = options | {"device": device}
        times = frame_times(t_end, options["save_every"])
        self.t_end, self.frames = times[-1], len(times)
        if len(times) > 2 and not math.isclose(times[-1] - times[-2], times[1], rel_tol=1e-6):
            warnings.warn(
                "t_end is no multiple of save_every, so the last frame is closer than the others",
                stacklevel=3,
            )
        self.frame_bytes = grid.size * dtype.itemsize

        points = min(max(BLOCK_BYTES // (self.frames * dtype.itemsize), _CHUNK_POINTS[0]), _CHUNK_POINTS[1])
        scale = 1 if device.type == "cpu" else _ACCELERATOR_FACTOR
        self.chunk = min(max(1, scale * points // grid.size), scale * _CHUNK_MEMBERS, self.count)
        fitting = _SHARD_BYTES // (self.chunk * self.frames * self.frame_bytes)
        self._shard_size = self.chunk * max(1, min(fitting, self.count // self.chunk // _SHARDS))
        self._splits = _splits(self.count, split)

        # One member of each family, at the narrowest eps, brings out mistakes before anything is written.
        narrowest = dataclasses.replace(equation, eps=self._eps_range[0]) if self._eps_range else equation
        samples = self._fields(range(len(mix)))
        for sample in samples:
            first = next(trajectory(narrowest, grid, sample, t_end, **self._options))
        names = " ".join(each if isinstance(each, str) else "python" for each in mix)
        start = opening(first, narrowest, grid, options)
        self.like = dataclasses.replace(start, seed=self._seed, initial=names)
        self.notes = {
            "t_end": self.t_end,
            "save_every": options["save_every"] and float(options["save_every"]),
        }
        self.settings: Description = describe(self.like) | self.notes
        self.settings |= {
            "eps": list(self._eps_range) if self._eps_range else self.settings["eps"],
            "count": self.count,
            "split": {name: len(members) for name, _, members in self._splits},
            "dtype": str(dtype).removeprefix("torch."),
            "device": device.type,
            "chunk": self.chunk,
            "acfast_version": acfast.__version__,
            "functions": self._fingerprint(samples[[not isinstance(each, str) for each in mix]]),
        }
        # Up to version 0.3, a family took eps for the interface's width and the wells for the phases.
        is_plain = isinstance(equation.potential, DoubleWell) and equation.potential.width() == 1
        if not is_plain and any(isinstance(each, str) for each in mix):
            self.settings[FITTED] = True

    @functools.cached_property
    def splits(self) -> dict[str, list[Shard]]:
        return {
            name: [
                Shard(f"{folder}shard-{k:05}.h5", part)
                for k, part in enumerate(_parts(members, self._shard_size))
            ]
            for name, folder, members in self._splits
        }

    @functools.cached_property
    def manifest(self) -> Description:
        shards = {
            name: {shard.name: shard.members.start for shard in shards}
            for name, shards in self.splits.items()
        }
        return {"acfast_format": FORMAT_VERSION, "settings": self.settings, "shards": shards}

    @property
    def memory(self) -> int:
        """The bytes that a thread may need to solve a chunk and to hold a block of its frames."""
        scheme, field = self.like.scheme, self.chunk * self.frame_bytes
        implicit = scheme == "sdirk3" or (
            scheme == "auto" and (self.like.dt is None or self._grid.has_fixed_walls)
        )
        solver = _IMPLICIT_BYTES * self.chunk * self._grid.size if implicit else _COPIES * field
        return solver + min(self.frames * field, BLOCK_BYTES)

    def chunks(self, shard: Shard) -> list[range]:
        return _parts(shard.members, self.chunk)

    def equation(self, members: range) -> Equation:
        if self._eps_range is None:
            return self._equation
        low, high = self._eps_range
        return dataclasses.replace(
            self._equation, eps=low + (high - low) * (self._draws(members)[:, 1] / 2**64)
        )

    def particulars(self, members: range) -> dict[str, np.ndarray]:
        """What a shard notes of each member: its number, its family's place in the mix, and that family's seed."""
        numbers = np.arange(members.start, members.stop)
        seeds = (self._draws(members)[:, 0] >> 1).astype(np.int64)
        return {MEMBER: numbers, "acfast/family": numbers % len(self._families), "acfast/seed": seeds}

    def solve(self, members: range, progress: Callable[[float], object] | None = None) -> Iterator[Frame]:
        u0 = self._fields(members)
        return trajectory(
            self.equation(members), self._grid, u0, self.t_end, progress=progress, **self._options
        )

    def _draws(self, members: range) -> np.ndarray:
        """Four random words for each member, from a counter, so that none depends on the others."""
        return np.random.Philox(self._seed).advance(members.start).random_raw((len(members), 4))

    def _fields(self, members: range) -> Tensor:
        _checks.fits_in_memory("the field", len(members) * self.frame_bytes, "use a smaller grid")
        fields = torch.empty(len(members), *self._grid.shape, dtype=self._dtype)
        each_eps = torch.as_tensor(self.equation(members).eps, dtype=torch.float64).expand(len(members))
        _, indices, seeds = self.particulars(members).values()
        for field, eps, index, seed in zip(fields, each_eps.tolist(), indices, seeds, strict=True):
            if isinstance(family := self._families[index], Family):
                field.copy_(family(self._grid, None, int(seed), eps, self._dtype))
            elif (u := torch.as_tensor(family(self._grid, None, int(seed)))).shape == field.shape:
                field.copy_(u.detach())
            else:
                raise ValueError(
                    f"initial must return a field of shape {self._grid.shape}, not {tuple(u.shape)}"
                )
        return fields

    def _fingerprint(self, fields: Tensor) -> str | None:
        """Some values of the Python functions in use, since their names do not tell whether they have changed."""
        probes: list[Any] = list(fields)
        if "python" in self.settings["potential"]:
            probes.append(self._equation.potential(torch.linspace(-2, 2, 64, dtype=torch.float64)))
        if "python" in (self.settings.get("source") or {}):
            source, device = self._equation.source, self._options["device"]  # type: ignore[attr-defined]
            coords = [x.to(device) for x in self._grid.coords()]
            probes += [source(self.t_end * share, *coords) for share in (0, 1 / math.e, 1)]
        values = (torch.as_tensor(probe).float().nan_to_num().numpy(force=True).tobytes() for probe in probes)
        return hashlib.sha256(b"".join(values)).hexdigest()[:16] if probes else None


def _parts(members: range, size: int) -> list[range]:
    return [members[start : start + size] for start in range(0, len(members), size)]


def _splits(count: int, shares: Sequence[float] | None) -> list[tuple[str, str, range]]:
    """The name, folder and members of each split."""
    if shares is None:
        return [("all", "", range(count))]
    weights = [
        _checks.non_negative("each share of split", w)
        for w in (shares if _checks.is_sequence(shares) else [])
    ]
    if len(weights) != len(SPLITS) or weights[0] == 0:
        raise ValueError(
            f"split must be the shares of train, valid and test, such as 0.8 0.1 0.1, not {shares}"
        )
    if sum(weights) < 1 - 0.011:
        raise ValueError(f"the shares of split must add up to 1, or be a ratio such as 8 1 1, not {weights}")
    ends = [0, *(round(count * end / sum(weights)) for end in itertools.accumulate(weights))]
    splits = []
    for name, weight, members in zip(
        SPLITS, weights, itertools.starmap(range, itertools.pairwise(ends)), strict=True
    ):
        if weight and not members:
            raise ValueError(f"count = {count} leaves no member for the split {name!r}")
        splits += [(name, f"data/{name}/", members)] if members else []
    return splits
