"""Trained models as HDF5 files, which hold settings and numbers but no code."""

import importlib
import io
import json
from pathlib import Path
from typing import Any, ClassVar, Self

import h5py
import numpy as np
import torch

import acfast
from acfast._output import PathLike, whole_or_nothing
from acfast.data.damage import END_MARK, open_with_care
from acfast.nn.training import History, seeded

FORMAT_VERSION = 1

_MODULES = {"iinn": "acfast.nn.iinn", "pinn": "acfast.nn.pinn", "scadnn": "acfast.nn.scadnn"}
_KINDS: dict[str, type["Model"]] = {}


class Model(torch.nn.Module):
    """A network that can be saved. A subclass names its `kind`, and lists the `settings` that rebuild it.

    Attributes:
        history: What `fit` recorded, by epoch. It is saved with the model.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    def __init__(self) -> None:
        super().__init__()
        self.history: History = {}

    def settings(self) -> dict[str, Any]:
        """The JSON values from which `from_settings` makes an untrained copy."""
        raise NotImplementedError

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a file that `acfast.nn.load` reads. An existing file is replaced only if `overwrite`."""
        with h5py.File(image := io.BytesIO(), "w") as file:
            file.attrs.update(
                acfast_model_format=FORMAT_VERSION,
                acfast_version=acfast.__version__,
                kind=self.kind,
                settings=json.dumps(self.settings()),
            )
            state = {name: tensor.numpy(force=True) for name, tensor in self.state_dict().items()}
            for title, arrays in (("state", state), ("history", self.history)):
                group = file.create_group(title)
                for name, values in arrays.items():
                    group.create_dataset(name, data=values, fletcher32=np.size(values) > 1)
        with whole_or_nothing(path, overwrite) as partial:
            partial.write_bytes(image.getvalue() + END_MARK)


def load(path: PathLike) -> Any:
    """Read a model that `save` or `acfast train` wrote, onto the CPU. Nothing in the file is run."""
    Path(path).open("rb").close()  # for the system's own words on a file that is missing or locked away
    try:
        with open_with_care(path) as file:
            version, kind = file.attrs.get("acfast_model_format"), file.attrs.get("kind")
            if version == FORMAT_VERSION and kind in _MODULES:
                return _read(file, kind)
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or not a model file: {error}") from error
    if version is None or kind is None:
        raise ValueError(f"{path} is an HDF5 file, but not a model; acfast.load reads runs and data sets")
    raise ValueError(
        f"{path} holds a model of the kind {kind!r} in format version {version}, and this acfast reads "
        f"{', '.join(_MODULES)} in version {FORMAT_VERSION}; upgrade it"
    )


def _read(file: h5py.File, kind: str) -> Model:
    importlib.import_module(_MODULES[kind])
    with seeded(0):
        model = _KINDS[kind].from_settings(json.loads(file.attrs["settings"]))
    model.load_state_dict({name: torch.as_tensor(a[()]) for name, a in file["state"].items()}, assign=True)
    model.history = {name: values[()].tolist() for name, values in file["history"].items()}
    return model
