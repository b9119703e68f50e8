"""Puts bytes at their place in a file."""

import errno
import fcntl
import os

import numpy as np

PAGE = 4096

_DIRECT, _WORTH_WAITING_FOR = getattr(os, "O_DIRECT", 0), 2**19


def put(descriptor: int, offset: int, data: np.ndarray) -> None:
    while len(data):  # a write may stop short
        done = os.pwrite(descriptor, data.data, offset)
        data, offset = data[done:], offset + done


def put_past_cache(descriptor: int, offset: int, data: np.ndarray) -> None:
    """`put`, but whole pages go straight to the disk. A copy into the system's cache would take a core from a solver.

    That needs `data` to start as far into a page of memory as `offset` is into a page of the file.
    """
    if len(data) < _WORTH_WAITING_FOR or (data.ctypes.data - offset) % PAGE:
        put(descriptor, offset, data)
        return
    start, stop = -offset % PAGE, len(data) - (offset + len(data)) % PAGE
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | _DIRECT)
        put(descriptor, offset + start, data[start:stop])
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        stop = start  # this file system always goes through the cache
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
    put(descriptor, offset, data[:start])
    put(descriptor, offset + stop, data[stop:])
