"""The state of a training run, kept on disk so that it can resume after a kill."""

import json
import pickle
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from acfast import _checks
from acfast._output import PathLike, require_writable, whole_or_nothing
from acfast._processes import is_first

FORMAT_VERSION = 1


class Checkpoint:
    """A file that `fit` rewrites as it goes, and resumes from if it exists.

    Args:
        path: The file. It is always whole, and holds only tensors and plain values.
        settings: JSON values that define the run. A file written with others is refused.
        every: The least time between two writes, in seconds.
    """

    def __init__(self, path: PathLike, settings: Mapping[str, Any] | None = None, every: float = 5.0) -> None:
        self.path, self.every = Path(path), _checks.non_negative("every", every)
        self._settings = json.loads(json.dumps(dict(settings or {}), default=float))
        self._written = time.monotonic()
        require_writable(self.path, overwrite=True)

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self.every

    def save(self, parts: Mapping[str, Any], history: dict[str, list[float]]) -> None:
        if is_first():
            state = {"acfast_checkpoint": FORMAT_VERSION, "settings": self._settings, "history": history}
            with whole_or_nothing(self.path, overwrite=True) as partial:
                torch.save(state | {name: part.state_dict() for name, part in parts.items()}, partial)
        self._written = time.monotonic()

    def restore(self, parts: Mapping[str, Any]) -> dict[str, list[float]] | None:
        """Load the state of each part and return the history, if there is a file."""
        if not self.path.exists():
            return None
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            version, stored = state["acfast_checkpoint"], state["settings"]
        except (pickle.UnpicklingError, EOFError, OSError, RuntimeError, LookupError, TypeError) as error:
            raise ValueError(f"{self.path} is damaged, or not a checkpoint of acfast") from error
        if version != FORMAT_VERSION:
            raise ValueError(
                f"{self.path} has format version {version}, not {FORMAT_VERSION}; upgrade acfast"
            )
        if changed := sorted(k for k in stored | self._settings if stored.get(k) != self._settings.get(k)):
            raise ValueError(
                f"{self.path} is the checkpoint of a run with another {' and '.join(changed)}; "
                "repeat that run's settings, or delete the file to start again"
            )
        for name, part in parts.items():
            part.load_state_dict(state[name])
        return state["history"]
