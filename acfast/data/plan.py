"""What a data set consists of. Everything here follows from its settings alone, and so its bits do too."""

import dataclasses
import functools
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
from acfast._frames import as_array
from acfast.data.description import Description
from acfast.data.fingerprints import fingerprint
from acfast.data.folders import SPLITS
from acfast.data.layout import FORMAT_VERSION, MEMBER, describe
from acfast.data.mix import Initial, read_mix
from acfast.data.recording import opening
from acfast.data.writing import BLOCK_BYTES, Frame
from acfast.equations import Equation
from acfast.grid import Grid, require_grid
from acfast.model import Model, require_model
from acfast.potentials import DoubleWell
from acfast.solvers import frame_times, trajectory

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
        equation: Model,
        grid: Grid,
        count: int,
        t_end: float,
        initial: Initial | Sequence[Initial] | None,
        eps_range: Sequence[float] | None,
        split: Sequence[float] | None,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        **options: Any,
    ) -> None:
        self._equation, self._grid, self._dtype = require_model(equation), require_grid(grid), dtype
        varying = [name for name, value in equation.parameters.items() if getattr(value, "ndim", 0)]
        if varying := varying + [name for name, c in equation.coefficients.items() if np.ndim(c) > grid.ndim]:
            hint = "; to vary eps, give eps_range" if "eps" in varying else ""
            raise ValueError(f"a data set takes one {' and one '.join(varying)} for all its members{hint}")
        if eps_range is not None and "eps" not in equation.parameters:
            raise ValueError("eps_range needs a model that has a parameter eps")
        if dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}")
        self.count, self._seed = _checks.integer("count", count, least=1), _checks.integer("seed", seed)
        self._eps_range = None if eps_range is None else _checks.interval("eps_range", eps_range)
        self._mix = read_mix(initial, equation, grid, self.drawn(range(0)))
        self._options: dict[str, Any] = options | {"device": device}
        times = frame_times(t_end, options["save_every"])
        self.t_end, self.frames = times[-1], len(times)
        if len(times) > 2 and not math.isclose(times[-1] - times[-2], times[1], rel_tol=1e-6):
            warnings.warn(
                "t_end is no multiple of save_every, so the last frame is closer than the others",
                stacklevel=3,
            )
        self._values = len(equation.fields) * grid.size
        self.frame_bytes = self._values * dtype.itemsize

        points = min(max(BLOCK_BYTES // (self.frames * dtype.itemsize), _CHUNK_POINTS[0]), _CHUNK_POINTS[1])
        scale = 1 if device.type == "cpu" else _ACCELERATOR_FACTOR
        self.chunk = min(max(1, scale * points // self._values), scale * _CHUNK_MEMBERS, self.count)
        fitting = _SHARD_BYTES // (self.chunk * self.frames * self.frame_bytes)
        self._shard_size = self.chunk * max(1, min(fitting, self.count // self.chunk // _SHARDS))
        self._splits = _splits(self.count, split)

        # One member of each family, at the narrowest eps, brings out mistakes before anything is written.
        narrowest = equation.with_parameters(eps=self._eps_range[0]) if self._eps_range else equation
        samples = self._fields(range(len(self._mix)))
        for member in range(len(self._mix)):
            sample = {name: fields[member] for name, fields in samples.items()}
            first = next(trajectory(narrowest, grid, sample, t_end, **self._options))
        names = " ".join(each.label for each in self._mix)
        start = opening(first, narrowest, grid, options)
        self.like = dataclasses.replace(start, seed=self._seed, initial=names)
        self.notes = {
            "t_end": self.t_end,
            "save_every": options["save_every"] and float(options["save_every"]),
        }
        self.settings: Description = describe(self.like) | self.notes
        unnamed = [
            fields[member]
            for member, each in enumerate(self._mix)
            for name, fields in samples.items()
            if name not in each.families
        ]
        self.settings |= {
            "count": self.count,
            "split": {name: len(members) for name, _, members in self._splits},
            "dtype": str(dtype).removeprefix("torch."),
            "device": device.type,
            "chunk": self.chunk,
            "acfast_version": acfast.__version__,
            "functions": fingerprint(equation, grid, unnamed, self.t_end, device),
        }
        if self._eps_range:
            self.settings["eps"] = list(self._eps_range)
        if not isinstance(equation, Equation):
            self.settings["fields"] = list(equation.fields)  # in the order of the shards' moments
        # Up to version 0.3, a family took eps for the interface's width and the wells for the phases.
        elif any(each.families for each in self._mix) and not (
            isinstance(equation.potential, DoubleWell) and equation.potential.width() == 1
        ):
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
        solver = _IMPLICIT_BYTES * self.chunk * self._values if implicit else _COPIES * field
        return solver + min(self.frames * field, BLOCK_BYTES)

    def chunks(self, shard: Shard) -> list[range]:
        return _parts(shard.members, self.chunk)

    def drawn(self, members: range) -> dict[str, np.ndarray]:
        """The parameters that each member draws."""
        if self._eps_range is None:
            return {}
        low, high = self._eps_range
        return {"eps": low + (high - low) * (self._draws(members)[:, 1] / 2**64)}

    def equation(self, members: range) -> Model:
        return self._equation.with_parameters(**drawn) if (drawn := self.drawn(members)) else self._equation

    def particulars(self, members: range) -> dict[str, np.ndarray]:
        """What a shard notes of each member: its number, its beginning's place in the mix, and its seed."""
        numbers = np.arange(members.start, members.stop)
        seeds = (self._draws(members)[:, 0] >> 1).astype(np.int64)
        return {MEMBER: numbers, "acfast/family": numbers % len(self._mix), "acfast/seed": seeds}

    def solve(self, members: range, progress: Callable[[float], object] | None = None) -> Iterator[Frame]:
        u0 = self._fields(members)
        return trajectory(
            self.equation(members), self._grid, u0, self.t_end, progress=progress, **self._options
        )

    def _draws(self, members: range) -> np.ndarray:
        """Four random words for each member, from a counter, so that none depends on the others."""
        return np.random.Philox(self._seed).advance(members.start).random_raw((len(members), 4))

    def _fields(self, members: range) -> dict[str, Tensor]:
        _checks.fits_in_memory("the field", len(members) * self.frame_bytes, "use a smaller grid")
        eps = (dict(self._equation.parameters) | self.drawn(members)).get("eps")
        each_eps = np.broadcast_to(as_array(eps), len(members)).tolist()
        _, indices, seeds = (values.tolist() for values in self.particulars(members).values())
        shape = (len(members), *self._grid.shape)
        fields: dict[str, Tensor] = {}
        for row, (index, seed) in enumerate(zip(indices, seeds, strict=True)):
            own = self._mix[index].draw(seed, each_eps[row], self._dtype)
            if row == 0:
                fields = {name: torch.empty(shape, dtype=self._dtype) for name in own}
                rows = {name: field.unbind() for name, field in fields.items()}
            elif own.keys() != fields.keys():
                odd = min(own.keys() ^ fields.keys())
                raise ValueError(f"initial must give a guess of {odd} for all members or for none")
            for name, u in own.items():
                rows[name][row].copy_(u)
        return fields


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
