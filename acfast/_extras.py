"""Imports the libraries that acfast installs only on request."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        error.add_note(f"install acfast's extra '{extra}', or run: pip install {module}")
        raise
