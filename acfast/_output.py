"""Writes files that appear whole or not at all, and replace others only on request."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]

PARTIAL_FILES = ".*.partial"
"""The pattern of the files that a killed writer leaves behind."""


def require_writable(path: PathLike, overwrite: bool) -> None:
    """Raise now what writing `path` would raise after the work is done."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "This is a folder, not a file", str(path))
    if path.exists() and not overwrite:
        remedy = "choose another name, or pass --overwrite (in Python, overwrite=True)"
        raise FileExistsError(errno.EEXIST, f"The file exists; {remedy}", str(path))
    if path.exists() and not path.is_file():
        raise FileExistsError(errno.EEXIST, "This is a device or a pipe, not a file", str(path))
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise FileNotFoundError(errno.ENOENT, "No such folder, or no right to write there", str(path.parent))


@contextlib.contextmanager
def whole_or_nothing(path: PathLike, overwrite: bool = False, suffix: str = "") -> Iterator[Path]:
    """Yield a hidden name that ends in `suffix`. If the block ends well, that file is synced and becomes `path`."""
    require_writable(path, overwrite)
    target = Path(path).resolve()
    partial = target.with_name(PARTIAL_FILES.replace("*", uuid.uuid4().hex) + suffix)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file)
        require_writable(path, overwrite)  # another process may have taken the name meanwhile
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
