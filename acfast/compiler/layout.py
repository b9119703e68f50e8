"""How the arrays of generated kernels lie in memory. csrc/generated/traversal.h describes slices and ghosts."""

import functools
import importlib
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

native: Any = importlib.import_module("acfast_kernels.generated.kernels")

UNROLLING = 2
"""A kernel may take so many registers at a time."""

_LINE = 64  # bytes of a cache line
_SHORT_ROW, _SMALL_PLANE = 32, 2048
_DEPTH = 4


class Roles(NamedTuple):
    """The axis that counts the slices, that which counts the rows of a slice, and that along a row; or None."""

    slices: int | None
    rows: int | None
    columns: int

    def varies_within_a_slice(self, axes: int) -> bool:
        return any(axis is not None and axes >> axis & 1 for axis in (self.rows, self.columns))


class Padded(NamedTuple):
    """A `view` of the shape `(members, components, *shape)`, and its `Array` as traversal.h has it."""

    view: Tensor
    array: tuple[int, int, int, int]


class Layout:
    """That of fields of one `shape` and `dtype`, for kernels with so many `lanes`."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, lanes: int) -> None:
        self.shape, self.dtype, self.lanes = shape, dtype, lanes
        axes = list(range(len(shape)))
        if shape[-1] < _SHORT_ROW // 2:
            axes.sort(key=shape.__getitem__)
        *others, last = axes
        is_one_slice = len(others) < 2 and (math.prod(shape) <= _SMALL_PLANE or shape[last] < _SHORT_ROW)
        first, middle = [*[None] * is_one_slice, *others, None, None][:2]
        self.roles = Roles(first, middle, last)
        self.slices, self.rows, self.columns = (1 if axis is None else shape[axis] for axis in self.roles)

        has_ghost_rows, covered = middle is not None, _round_up(self.columns, UNROLLING * lanes)
        self.row_stride = _round_up(max(self.columns + 1, covered * (not has_ghost_rows)) + 1, lanes)
        self.slice_stride = self.row_stride * (self.rows + 2 * has_ghost_rows)
        length = _round_up(self.rows * self.row_stride, UNROLLING * lanes) if has_ghost_rows else covered
        self._line = _LINE // dtype.itemsize
        self._lead = _round_up(self.row_stride * has_ghost_rows + 1, self._line)
        counts = self.slices, self.rows, self.columns, self.row_stride, self.slice_stride, length
        self.native = native.Layout(dtype.itemsize, *counts, has_ghost_rows, _DEPTH)

    def empty(self, *counts: int, device: Any, has_slices: bool = True) -> Tensor:
        """A view of the shape `(*counts, *shape)`. Without `has_slices`, all slices are one."""
        # An odd count of cache lines between two arrays spreads them over the cache's sets.
        size = _round_up((self.slices if has_slices else 1) * self.slice_stride + self._lead, 2 * self._line)
        size += self._line * (5 if size % 512 == 0 else 1)
        memory = torch.empty(math.prod(counts) * size + 2 * self._line, dtype=self.dtype, device=device)
        if memory.is_cpu:
            native.prefer_huge_pages(memory.data_ptr(), memory.nbytes)
        steps = dict(zip(self.roles, (self.slice_stride * has_slices, self.row_stride, 1), strict=True))
        strides = [size * math.prod(counts[k + 1 :]) for k in range(len(counts))]
        strides += [steps[axis] for axis in range(len(self.shape))]
        return memory.as_strided((*counts, *self.shape), strides, self._lead)

    def described(self, view: Tensor) -> Padded:
        """`view` is of the shape `(members, components, *shape)`, and from `empty`."""
        size, slices = view.itemsize, self.roles.slices
        strides = (
            view.stride(0) * (len(view) > 1),
            view.stride(1),
            0 if slices is None else view.stride(2 + slices),
        )
        return Padded(view, (view.data_ptr(), strides[0] * size, strides[1] * size, strides[2] * size))

    def padded(self, values: Tensor, axes: int) -> Padded:
        """A copy of `values`, which vary only along those `axes`, with its ghosts."""
        slices = self.roles.slices
        if not self.roles.varies_within_a_slice(axes):
            return self.described(values.detach().to(self.dtype).contiguous())
        has_slices = slices is not None and bool(axes >> slices & 1)
        view = self.empty(*values.shape[:2], device=values.device, has_slices=has_slices)
        (view if has_slices or slices is None else view.narrow(2 + slices, 0, 1)).copy_(values.detach())
        if view.is_cpu:
            count, stride = len(view) * view.shape[1], view.stride(1)
            native.fill_ghosts(self.native, view.data_ptr(), count, stride, self.slices if has_slices else 1)
        return self.described(view)

    @functools.cached_property
    def real_points(self) -> Padded:
        """A slice that is 1 at its points, and 0 in the padding that a kernel covers too."""
        view = self.empty(1, 1, device="cpu", has_slices=False)
        view.as_strided((view.untyped_storage().nbytes() // view.itemsize,), (1,), 0).zero_()
        return self.described(view.fill_(1))


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


layout_of = functools.lru_cache(maxsize=64)(Layout)
