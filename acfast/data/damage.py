"""Opens HDF5 files that may end in zeros, as an interrupted download or copy leaves them."""

import contextlib
import io
import os
import struct
from collections.abc import Iterator
from typing import Any

import h5py

from acfast._output import PathLike

END_MARK = b"\nacfast\n"
"""Ends a file, since zeros in an array would pass for numbers. It lies past all that HDF5 reads."""

_VERSION = struct.Struct("<8xB")  # of the superblock, which from 2 on has a checksum and another layout
_LENGTHS = struct.Struct("<40xQ"), struct.Struct("<28xQ")  # where HDF5 takes the file to end
_HEAP_MARK = b"GCOL\x01\0\0\0"
_HEADER = struct.Struct("<H6xQ")  # of a heap, and of each object in it: an index, and a size


@contextlib.contextmanager
def open_with_care(path: PathLike) -> Iterator[h5py.File]:
    """Open a file to read, or raise an `OSError` at the damage that HDF5 would miss or hang on."""
    with _Checked(path) as raw, h5py.File(raw, "r") as file:
        (length,) = raw.unpack(_LENGTHS[raw.unpack(_VERSION, 0)[0] >= 2], 0)
        tail = os.pread(raw.fileno(), len(END_MARK) + 1, min(length, 2**62))
        if tail == bytes(len(END_MARK)):
            raise OSError("it ends in zeros")
        if 0 < len(tail) < len(END_MARK) and END_MARK.startswith(tail):
            raise OSError("it has been cut short")
        yield file


class _Checked(io.FileIO):
    """Walks each heap of strings as HDF5 asks for it. Its own walk never gets past an object of no size."""

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        if bytes(buffer[: len(_HEAP_MARK)]) == _HEAP_MARK:
            place, end = start + _HEADER.size, start + self.unpack(_HEADER, start)[1]
            while place + _HEADER.size <= end:
                index, size = self.unpack(_HEADER, place)
                if index == size == 0:
                    raise OSError("its header holds zeros")
                place += _HEADER.size + size + -size % 8 if index else size  # index 0 is the free space
        return count

    def unpack(self, layout: struct.Struct, place: int) -> tuple[int, ...]:
        return layout.unpack(os.pread(self.fileno(), layout.size, place).ljust(layout.size, b"\0"))
