"""What the `initial` of a data set means: the ways to begin that its members take in turn."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._arrays import as_tensor
from acfast.data.families import Family, is_family
from acfast.data.starts import Starts, by_field, field_seed
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.model import Model

Source = str | Callable[[Grid, None, int], Any] | float | np.ndarray | Tensor
"""Of one field: text such as a family's name, a function that is called like a family, a number or an array."""

Initial = Source | Mapping[str, Source | Sequence[Source]]

DEFAULT = ("noise", "smooth", "droplets")


class Beginning:
    """A source for each field or group, or one function that returns such a dict.

    Attributes:
        label: How a file notes it.
        families: The fields that are drawn from a named family.
    """

    def __init__(self, given: Any, model: Model, grid: Grid, drawn: Collection[str]) -> None:
        self._model, self._grid = model, grid
        self._function = given if callable(given) else None
        self._sources = {} if self._function else self._by_field(given)
        labels = {name: _label(source) for name, source in self._sources.items()}
        named = (label if len(model.fields) == 1 else f"{name}={label}" for name, label in labels.items())
        self.label = ";".join(named) or "python"

        texts = {name: source for name, source in self._sources.items() if isinstance(source, str)}
        formulas = [text for text in texts.values() if not is_family(text)]
        self._starts = None
        # Formulas may use the other starts, and so only if all of those are text or numbers.
        is_text = all(isinstance(source, str | float | int) for source in self._sources.values())
        if formulas and is_text and not isinstance(model, Equation):
            if used := set(drawn) & set(re.findall(r"\w+", " ".join(formulas))):
                raise ValueError(f"a start cannot use {used.pop()} when that is drawn from a range")
            self._starts = Starts(model, labels)
            texts = {name: text for name, text in texts.items() if is_family(text)}
        self.families = {name: Family(text, model) for name, text in texts.items()}

    def draw(self, seed: int, eps: float | None, dtype: torch.dtype) -> dict[str, Tensor]:
        """The fields of the member that has this `seed` and `eps`."""
        grid, sources, fields = self._grid, self._sources, {}
        if self._starts:
            return self._starts(grid, (), seed, dtype)
        if self._function:
            sources = self._by_field(self._function(grid, None, seed))
        for name, source in sources.items():
            own = field_seed(self._model, name, seed)
            if name in self.families:
                fields[name] = self.families[name](grid, None, own, eps, dtype)
                continue
            u = as_tensor(f"the initial {name}", source(grid, None, own) if callable(source) else source)
            if u.shape not in ((), grid.shape):
                raise ValueError(f"initial must give {name} the shape {grid.shape}, not {tuple(u.shape)}")
            fields[name] = u.detach()
        return fields

    def _by_field(self, given: Any) -> dict[str, Any]:
        evolving = self._model.evolving
        if not isinstance(given, Mapping):
            if len(evolving) > 1:
                raise TypeError(f"initial must be a dict with an entry for each of {', '.join(evolving)}")
            return {evolving[0]: given}
        sources = by_field(self._model, given)
        if missing := [name for name in evolving if name not in sources]:
            raise ValueError(f"initial has no entry for {', '.join(missing)}")
        return sources


def read_mix(
    initial: Initial | Sequence[Initial] | None, model: Model, grid: Grid, drawn: Collection[str]
) -> list[Beginning]:
    """Lists within a dict advance together, and each repeats as needed. The `drawn` parameters vary by member."""
    if initial is None and not isinstance(model, Equation):
        example = dict.fromkeys(model.evolving[:2], "noise:mean=0.5,amplitude=0.01")
        raise TypeError(f"a Model has no phases to fit a start to, so give initial, such as {example}")
    mix = []
    for entry in _turns(DEFAULT if initial is None else initial):
        if not isinstance(entry, Mapping):
            mix.append(entry)
            continue
        turns = {key: _turns(value) for key, value in entry.items()}
        count = math.lcm(*map(len, turns.values()))
        mix += [{key: each[k % len(each)] for key, each in turns.items()} for k in range(count)]
    return [Beginning(entry, model, grid, drawn) for entry in mix]


def _turns(value: Any) -> list[Any]:
    is_one = isinstance(value, Mapping | np.ndarray | Tensor) or callable(value)
    turns = [value] if is_one or not _checks.is_sequence(value) else list(value)
    if not turns:
        raise ValueError("initial must name at least one family")
    return turns


def _label(source: Any) -> str:
    if isinstance(source, str):
        return source
    if callable(source):
        return "python"
    return "array" if _checks.is_sequence(source) else repr(_checks.real("a number in initial", source))
