"""Kernels for NVIDIA's cards: one launch for each pass, with one thread for each point of each member.

Members with different plans share a launch whenever they call the same sweep. Before its passes, one thread for each
of them fills in a frame: where the arrays of its call lie, and the uniform values, which it computes in float64.
No thread waits for another or shares memory with one, so the order of every sum is fixed by the grid's shape.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast.compiler import driver
from acfast.compiler.code import Code, Kind, Value
from acfast.compiler.emitter import Emitter, is_literal, is_number
from acfast.compiler.layout import Layout, Padded, Roles
from acfast.compiler.program import Call, Program
from acfast.compiler.schedule import Pass, Place, Routine
from acfast.formulas.graph import EVERY_AXIS, Node

SECTOR_BYTES = 32
"""The unit in which a card reads its memory, to which rows are aligned."""

_POINTS_A_THREAD, _MOST_THREADS = 8, 2**17  # in a pass that reduces, for each member
_FOLD = 64  # partial results that a thread joins
_DOUBLE, _WORD = Kind("double"), Kind("i64")


class _Arguments(NamedTuple):
    """Those of every kernel. The first five are addresses.

    Attributes:
        entries: For each member of the launch, its number and the place of its call among the `words`.
        words: The `Array` of traversal.h for each array, and then each call: its arrays' numbers and its constants.
        partials: For each member of the launch and each reduction, `room` results.
        threads: How many have work, of which each member or row of partial results has `share`.
        length: Of such a row, before it is folded.
    """

    entries: int
    words: int
    frames: int
    partials: int
    numbers: int
    numbers_stride: int
    slices: int
    rows: int
    columns: int
    row_stride: int
    room: int
    threads: int = 0
    share: int = 0
    length: int = 0


class _Thread:
    """The code of a kernel for thread `index` of those that have the same `owner`, which counts from 0."""

    def __init__(self) -> None:
        self.code = Code()
        block, size, thread = (
            self.code.call(Kind("i32"), f"llvm.nvvm.read.ptx.sreg.{name}.x").cast("zext", "i64")
            for name in ("ctaid", "ntid", "tid")
        )
        number = block * size + thread
        self.code.return_unless(number < self["threads"])
        self.owner, self.index = _divided(number, self["share"])

    def __getitem__(self, argument: str) -> Value:
        return Value(self.code, _WORD, f"%{argument}")

    def load(self, kind: Kind, start: Value, index: Value | int) -> Value:
        return self.code.load(kind, self._pointer(kind, start, index))

    def store(self, value: Value, start: Value, index: Value | int) -> None:
        self.code.store(value, self._pointer(value.kind, start, index))

    def _pointer(self, kind: Kind, start: Value, index: Value | int) -> str:
        """Address space 1 is a card's global memory."""
        pointer = self.code.emit(f"inttoptr {start} to ptr addrspace(1)")
        pointer = self.code.emit(f"addrspacecast ptr addrspace(1) {pointer} to ptr")
        return self.code.element(pointer, kind.element, start.like(index).text)

    def member(self) -> tuple[Value, Value]:
        """Its number, and the address of its numbers."""
        member = self.load(_WORD, self["entries"], self.owner * 2)
        return member, self["numbers"] + member * self["numbers_stride"] * 8

    def text(self) -> str:
        arguments = ", ".join(f"i64 %{name}" for name in _Arguments._fields)
        return self.code.module(f"ptx_kernel void @kernel({arguments})")


def _divided(a: Value, b: Value) -> tuple[Value, Value]:
    quotient = a / b
    return quotient, a - quotient * b


def _joined(is_largest: bool, a: Value, b: Value) -> Value:
    return b.where(b > a, a) if is_largest else a + b


class _Sweep:
    """The texts of the kernels of some `passes`, or of a sweep without any that computes `results`.

    A frame has three words for each array, which are the member's address in it and two strides, and then the uniforms.

    Attributes:
        arrays: The names of those of a call, with None for the one that holds the temporaries.
    """

    def __init__(
        self, program: Program, routine: str, passes: Sequence[Pass], results: Mapping[Place, Node]
    ) -> None:
        self._program, self._kind = program, _DOUBLE if program.is_double else Kind("float")
        nodes = dict.fromkeys(n for each in passes for n in each.nodes())
        places = [*(n.data for n in nodes if n.op == "load"), *(p for each in passes for p, _ in each.stores)]
        self.arrays = list(dict.fromkeys(p.name if isinstance(p.name, str) else None for p in places))
        self.temporaries = max((p.name + 1 for p in places if isinstance(p.name, int)), default=0)
        uniforms = [n for n in nodes if not (n.axes or is_literal(n))]
        self._uniforms = {n: k for k, n in enumerate(uniforms, 3 * len(self.arrays))}
        self.frame_words = 3 * len(self.arrays) + len(uniforms)
        self.reductions = [each for each, _ in passes[-1].reductions] if passes else []
        self.prepare, self.passes = self._preparation(results), [*map(self._pass, passes)]
        self.fold, self.finish = (self._fold(), self._finish(routine)) if self.reductions else ("", "")

    def _frame(self, thread: _Thread) -> Value:
        return thread["frames"] + thread.owner * (8 * self.frame_words)

    def _preparation(self, results: Mapping[Place, Node]) -> str:
        thread, slot = _Thread(), self._program.slot
        (member, numbers), frame, words = thread.member(), self._frame(thread), thread["words"]
        call = words + thread.load(_WORD, thread["entries"], thread.owner * 2 + 1) * 8
        for k in range(len(self.arrays)):
            array = words + thread.load(_WORD, call, k) * 32
            address, member_stride, *strides = (thread.load(_WORD, array, i) for i in range(4))
            for i, word in enumerate((address + member * member_stride, *strides), 3 * k):
                thread.store(word, frame, i)

        def read(n: Node) -> Value:
            k = slot(n)
            return thread.load(_DOUBLE, *((numbers, k) if k >= 0 else (call, len(self.arrays) + ~k)))

        emit = Emitter(thread.code, _DOUBLE, is_number, read, self._program.is_double)
        for each, k in self._uniforms.items():
            thread.store(emit(each).to(self._kind.element), frame + 8 * k, 0)
        for place, value in [(place, emit(each)) for place, each in results.items()]:
            thread.store(value, numbers, slot(place))
        return thread.text()

    def _pass(self, of: Pass) -> str:
        """If there are fewer threads than points, each takes every so many."""
        thread, roles = _Thread(), self._program.roles
        code, frame = thread.code, self._frame(thread)
        starts = [code.constant(_DOUBLE, -math.inf if n.op == "largest" else 0) for n, _ in of.reductions]
        loop, (point, *totals) = code.open_loop([thread.index, *starts])
        counts, position, rest = (
            [thread[name] for name in ("slices", "rows", "columns")],
            list[Value](),
            point,
        )
        for axis, count in reversed(list(zip(roles, counts, strict=True))):
            rest, index = (rest, point.like(0)) if axis is None else _divided(rest, count)
            position.insert(0, index)

        @functools.cache
        def wrapped(role: int, step: int) -> Value:
            index, last = position[role], counts[role] - 1
            if step > 0:
                return (index + 1).where(index < last, 0)
            return (index - 1).where(index > 0, last) if step else index

        def located(place: Place, axes: int) -> tuple[Value, Value | int]:
            name, component = (
                (place.name, place.component) if isinstance(place.name, str) else (None, place.name)
            )
            first = 3 * self.arrays.index(name)
            address, component_stride, slice_stride = (thread.load(_WORD, frame, first + i) for i in range(3))
            steps = (0 if axis is None else place.offset[axis] for axis in roles)
            slice_, row, column = map(wrapped, range(3), steps)
            start = address + component_stride * component + slice_stride * slice_
            return start, row * thread["row_stride"] + column if roles.varies_within_a_slice(axes) else 0

        def read(n: Node) -> Value:
            where = located(n.data, n.axes) if n.axes else (frame + 8 * self._uniforms[n], 0)
            return thread.load(self._kind, *where)

        emit = Emitter(
            code, self._kind, lambda n: not n.axes or n.op == "load", read, self._program.is_double
        )
        for k, (each, operand) in enumerate(of.reductions):
            totals[k] = _joined(each.op == "largest", totals[k], emit(operand).to("double"))
        # An output may lie where an input does, so all loads come before the first store.
        for value, where in [(emit(each), located(place, EVERY_AXIS)) for place, each in of.stores]:
            thread.store(value, *where)
        following = point + thread["share"]
        code.close_loop(loop, [following, *totals], following < counts[0] * counts[1] * counts[2])
        for k, total in enumerate(totals):
            thread.store(total, self._partials(thread, k), thread.index)
        return thread.text()

    def _partials(self, thread: _Thread, reduction: int) -> Value:
        return thread["partials"] + (thread.owner * len(self.reductions) + reduction) * thread["room"] * 8

    def _fold(self) -> str:
        """It leaves `share` results in each row. A thread writes to a place that no other one reads."""
        thread = _Thread()
        code, row = thread.code, thread["partials"] + thread.owner * thread["room"] * 8
        reduction = _divided(thread.owner, row.like(len(self.reductions)))[1]
        tests = (reduction.equals(k) for k, each in enumerate(self.reductions) if each.op == "largest")
        is_largest = functools.reduce(Value.__or__, tests, code.constant(Kind("i1"), 0))
        loop, (i, total) = code.open_loop(
            [thread.index, code.constant(_DOUBLE, -math.inf).where(is_largest, 0)]
        )
        part = thread.load(_DOUBLE, row, i)
        total, i = _joined(True, total, part).where(is_largest, total + part), i + thread["share"]
        code.close_loop(loop, [i, total], i < thread["length"])
        thread.store(total, row, thread.index)
        return thread.text()

    def _finish(self, routine: str) -> str:
        thread = _Thread()
        numbers = thread.member()[1]
        points = (thread["slices"] * thread["rows"] * thread["columns"]).cast("uitofp", "double")
        for k, each in enumerate(self.reductions):
            value = thread.load(_DOUBLE, self._partials(thread, k), 0)
            value = value / points if each.op == "mean" else value
            for slot in self._program.targets(routine, each):
                thread.store(
                    value + thread.load(_DOUBLE, numbers, slot) if each.op == "total" else value,
                    numbers,
                    slot,
                )
        return thread.text()


@dataclass(frozen=True, eq=False)
class _Plan:
    """Each of the `sweeps` has its call among the `words`, from its entry of `starts` on."""

    sweeps: list[_Sweep]
    starts: list[int]
    words: np.ndarray


class _Launches(NamedTuple):
    """The `sweeps` that some members' plans come to, each with its count of `entries`."""

    sweeps: list[tuple[_Sweep, int]]
    entries: np.ndarray
    words: np.ndarray


@functools.lru_cache(maxsize=32)
def _merged(plans: tuple[_Plan | None, ...], first_word: int) -> _Launches:
    """The plan with the most left goes on, and all that wait at the same sweep join it."""
    members: dict[_Plan, list[int]] = {}
    for member, plan in enumerate(plans):
        if plan and plan.sweeps:
            members.setdefault(plan, []).append(member)
    bases = dict(zip(members, np.cumsum([first_word, *(len(plan.words) for plan in members)]), strict=False))
    left, sweeps, entries = {plan: len(plan.sweeps) for plan in members}, [], []
    while left:
        longest = max(left, key=left.__getitem__)
        sweep = longest.sweeps[-left[longest]]
        joining = [plan for plan, count in left.items() if plan.sweeps[-count] is sweep]
        sweeps.append((sweep, sum(len(members[plan]) for plan in joining)))
        for plan in joining:
            entries.append(
                np.stack(np.broadcast_arrays(members[plan], bases[plan] + plan.starts[-left[plan]]), 1)
            )
            left[plan] -= 1
            if not left[plan]:
                del left[plan]
    none = np.zeros(0, np.int64)
    return _Launches(
        sweeps, np.concatenate([none, *entries], None), np.concatenate([none, *(p.words for p in members)])
    )


class CudaProgram(Program):
    def __init__(self, routines: Mapping[str, Routine], roles: Roles, is_double: bool) -> None:
        super().__init__(routines, roles, is_double)
        self._sweeps = functools.cache(self._compiled)

    def _compiled(self, routine: str) -> list[_Sweep]:
        schedule = self.schedules[routine]
        sweeps = [_Sweep(self, routine, passes, {}) for passes in schedule.sweeps]
        return [*sweeps, _Sweep(self, routine, (), schedule.numbers)] if schedule.numbers else sweeps

    def plan(self, calls: Sequence[Call]) -> _Plan:
        sweeps, starts, words = [], [], list[int]()
        for routine, arrays, constants in calls:
            for sweep in self._sweeps(routine):
                sweeps.append(sweep)
                starts.append(len(words))
                words += [0 if name is None else 1 + arrays[name] for name in sweep.arrays]
                words += np.array(constants, np.float64).view(np.int64).tolist()
        return _Plan(sweeps, starts, np.array(words, np.int64))

    def run(
        self, layout: Layout, plans: Sequence[_Plan | None], arrays: Sequence[Padded], numbers: Tensor
    ) -> None:
        sweeps, entries, calls = _merged(tuple(plans), 4 * (1 + len(arrays)))
        if not sweeps:
            return
        device, points = numbers.device, math.prod(layout.shape)
        room = min(-(-points // _POINTS_A_THREAD), _MOST_THREADS)
        temporaries = layout.empty(len(plans), max(sweep.temporaries for sweep, _ in sweeps), device=device)
        frames = numbers.new_empty(max(count * sweep.frame_words for sweep, count in sweeps))
        partials = numbers.new_empty(max(count * len(sweep.reductions) for sweep, count in sweeps) * room)
        described = np.array([each.array for each in (layout.described(temporaries), *arrays)], np.int64)
        table = torch.from_numpy(np.concatenate([entries, described, calls], None))
        table = (table.pin_memory() if numbers.is_cuda else table).to(device, non_blocking=True)
        addresses = (x.data_ptr() for x in (table, table[len(entries) :], frames, partials, numbers))
        shape = numbers.stride(0), layout.slices, layout.rows, layout.columns, layout.row_stride, room
        common = _Arguments(*addresses, *shape)  # type: ignore[call-arg]

        with driver.launching(device) as launch:

            def each(text: str, owners: int, share: int, length: int = 0) -> None:
                launch(
                    text, owners * share, common._replace(threads=owners * share, share=share, length=length)
                )

            for sweep, count in sweeps:
                each(sweep.prepare, count, 1)
                for text in sweep.passes:
                    each(text, count, room if sweep.reductions and text is sweep.passes[-1] else points)
                if sweep.reductions:
                    length = room
                    while length > 1:
                        each(sweep.fold, count * len(sweep.reductions), share := -(-length // _FOLD), length)
                        length = share
                    each(sweep.finish, count, 1)
                common = common._replace(entries=common.entries + 16 * count)
