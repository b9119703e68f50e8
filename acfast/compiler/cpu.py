"""Machine code for this processor: a vectorised loop over one slice for each pass, compiled in memory by LLVM."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
import torch
from torch import Tensor

from acfast.compiler.code import Code, Kind, Value
from acfast.compiler.emitter import Emitter, is_literal, is_number
from acfast.compiler.layout import UNROLLING, Layout, Padded, Roles, native
from acfast.compiler.program import Call, Program
from acfast.compiler.schedule import Pass, Place, Routine, cost_of
from acfast.formulas.graph import HERE, REDUCTIONS, Node, in_order

REGISTER_BYTES = {"avx512": 64, "avx2": 32, "baseline": 16}
_LONG_PASS = 300  # operations
_REAL_POINTS = "#real"  # the first array of every run
_DOUBLE, _INDEX = Kind("double"), Kind("i64")


class MachineCode(NamedTuple):
    """The code lives as long as its `engine`."""

    address: int
    engine: Any


@functools.lru_cache(maxsize=512)
def machine_code(module: str, register_bytes: int) -> MachineCode:
    """Of the function `kernel` in the text of a `module`."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = (
        (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()) if register_bytes > 16 else ()
    )
    machine = llvm.Target.from_default_triple().create_target_machine(*processor, opt=2, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(module), machine)
    engine.finalize_object()
    return MachineCode(engine.get_function_address("kernel"), engine)


class _Pointer(NamedTuple):
    name: str | int
    component: int
    slice_offset: int
    row_offset: int


class _Sweep(NamedTuple):
    """A sweep of traversal.h, the names of its arrays, and its code."""

    native: Any
    arrays: list[str]
    code: list[MachineCode]


class CpuProgram(Program):
    def __init__(
        self, routines: Mapping[str, Routine], roles: Roles, is_double: bool, register_bytes: int
    ) -> None:
        super().__init__(routines, roles, is_double)
        self._register_bytes, self._sweeps = register_bytes, dict[str, list[_Sweep]]()
        self._kind = Kind("double", register_bytes // 8) if is_double else Kind("float", register_bytes // 4)

    def plan(self, calls: Sequence[Call]) -> Any:
        plan = native.Plan()
        for name, arrays, constants in calls:
            if name not in self._sweeps:
                self._sweeps.setdefault(
                    name, self._compiled(name)
                )  # another thread's plan may hold the first
            for sweep in self._sweeps[name]:
                numbers = [0 if array == _REAL_POINTS else 1 + arrays[array] for array in sweep.arrays]
                plan.append(sweep.native, numbers, constants)
        return plan

    def run(self, layout: Layout, plans: Sequence[Any], arrays: Sequence[Padded], numbers: Tensor) -> None:
        table = np.array([layout.real_points.array, *(each.array for each in arrays)], np.int64)
        native.run(layout.native, plans, table, numbers.numpy(), torch.get_num_threads())

    def _compiled(self, routine: str) -> list[_Sweep]:
        schedule = self.schedules[routine]
        sweeps = [self._sweep(routine, passes, {}) for passes in schedule.sweeps]
        return [*sweeps, self._sweep(routine, (), schedule.numbers)] if schedule.numbers else sweeps

    def _sweep(self, routine: str, passes: Sequence[Pass], results: Mapping[Place, Node]) -> _Sweep:
        passes = [
            each._replace(reductions=tuple(r for r in each.reductions for _ in self.targets(routine, r[0])))
            for each in passes
        ]
        uniforms = list(
            dict.fromkeys(n for each in passes for n in each.nodes() if not (n.axes or is_literal(n)))
        )
        prepare, numbers = self._preparation(uniforms, results)
        loops = [
            _Loop(each, self, self._kind_for(each, routine), uniforms, self.schedules[routine].routine)
            for each in passes
        ]
        code = [
            machine_code(text, self._register_bytes) for text in (prepare, *(loop.text for loop in loops))
        ]

        # A pass runs as far ahead as the passes that read its temporaries do, and as they reach.
        writers = {place.name: k for k, each in enumerate(passes[:-1]) for place, _ in each.stores}
        halos, oldest, reach = [0] * len(passes), dict.fromkeys(writers, math.inf), 0
        for k, loop in reversed(list(enumerate(loops))):
            for name, _, offset, _ in loop.read:
                if name in writers:
                    halos[writers[name]] = max(halos[writers[name]], halos[k] + abs(offset))
                    oldest[name] = min(oldest[name], halos[k] + offset)
                else:
                    reach = max(reach, halos[k] + abs(offset))
            if k:
                halos[k - 1] = max(halos[k - 1], halos[k])
        rings = [
            native.Ring(int(max(halos[k] - oldest[name], 0)) + 1, halos[k]) for name, k in writers.items()
        ]
        arrays = list(
            dict.fromkeys(p.name for loop in loops for p in loop.pointers if isinstance(p.name, str))
        )
        wrapped = {name for loop in loops for name in loop.read_beside}
        wrapped |= {name for name, _ in self.schedules[routine].routine.arrays} - self.schedules[
            routine
        ].routine.local

        def access(pointer: _Pointer, is_written: bool) -> Any:
            source = [*(writers if pointer.name in writers else arrays)].index(pointer.name)
            return native.Access(
                pointer.name in writers, source, *pointer[1:], is_written, pointer.name in wrapped
            )

        native_passes = [
            native.Pass(kernel.address, halo, [access(p, p not in loop.read) for p in loop.pointers])
            for kernel, halo, loop in zip(code[1:], halos, loops, strict=True)
        ]
        reduced = dict.fromkeys(each for part in passes for each, _ in part.reductions)
        reductions = [
            native.Reduction(REDUCTIONS.index(each.op), slot)
            for each in reduced
            for slot in self.targets(routine, each)
        ]
        slots, waits = [*map(self.slot, numbers)], bool(results) or any(n.op in REDUCTIONS for n in numbers)
        particulars = slots, len(uniforms), native_passes, rings, reductions, reach, waits, cost_of(passes)
        return _Sweep(native.Sweep(code[0].address, *particulars), arrays, code)

    def _kind_for(self, each: Pass, routine: str) -> Kind:
        """A short pass takes several registers at a time, whose chains of operations then overlap."""
        is_short = self.schedules[routine].routine.is_hot and cost_of([each]) < _LONG_PASS
        return self._kind._replace(lanes=self._kind.lanes * (UNROLLING if is_short else 1))

    def _preparation(self, uniforms: Sequence[Node], results: Mapping[Place, Node]) -> tuple[str, list[Node]]:
        """The function that computes the `uniforms` of a sweep and some `results`, and the numbers that it reads."""
        code, numbers = Code(), list[Node]()

        def read(n: Node) -> Value:
            numbers.append(n)
            return code.load(_DOUBLE, code.element("%numbers", "double", len(numbers) - 1))

        emit, element = Emitter(code, _DOUBLE, is_number, read, self.is_double), self._kind.element
        for k, each in enumerate(uniforms):
            code.store(emit(each).to(element), code.element("%uniforms", element, k))
        for place, each in results.items():
            code.store(emit(each), code.element("%results", "double", self.slot(place)))
        return code.module("void @kernel(ptr %numbers, ptr %uniforms, ptr %results)"), numbers


class _Loop:
    """The `text` of the kernel of a pass, and the `pointers` that it takes.

    Attributes:
        read: Those of them that it reads.
        read_beside: The arrays whose ghosts it reads.
    """

    def __init__(
        self, of: Pass, program: Program, kind: Kind, uniforms: Sequence[Node], routine: Routine
    ) -> None:
        self._code, self._kind, self._roles = (code := Code()), kind, program.roles
        nodes = of.nodes()
        loads = [n for n in nodes if n.op == "load"]
        needs_real = bool(of.reductions) or any(n.op == "iterate" for n in nodes)
        places = [*(n.data for n in loads), *[Place(_REAL_POINTS)] * needs_real]
        self.read = dict.fromkeys(map(self._pointer, places))
        self.read_beside = {
            p.name for p in places if p.offset[self._roles.columns] or self._pointer(p).row_offset
        }
        self.pointers = [*self.read, *(self._pointer(place) for place, _ in of.stores)]
        self._bases = {
            pointer: code.emit(f"load ptr, ptr {code.element('%pointers', 'ptr', k)}")
            for k, pointer in enumerate(self.pointers)
        }

        def is_level(n: Node) -> bool:
            """Whether it is the same all over a slice, and so is computed before the loop."""
            return not self._roles.varies_within_a_slice(n.axes)

        def level_leaf(n: Node) -> Value:
            address = (
                self._bases[self._pointer(n.data)]
                if n.axes
                else code.element("%uniforms", kind.element, index[n])
            )
            return code.load(Kind(kind.element), address).spread(kind.lanes)

        index = {n: k for k, n in enumerate(uniforms)}
        before = Emitter(code, kind, lambda n: not n.axes or n.op == "load", level_leaf, program.is_double)
        level = {n: before(n) for n in nodes if is_level(n)}
        wide = Kind("double", kind.lanes)
        starts = [code.constant(wide, -math.inf if each.op == "largest" else 0) for each, _ in of.reductions]
        loop, (self._i, *totals) = code.open_loop([code.constant(_INDEX, 0), *starts])
        is_real = functools.cache(lambda: code.load(kind, self._address(Place(_REAL_POINTS))) > 0)
        emit = Emitter(
            code,
            kind,
            lambda n: n in level or n.op == "load",
            lambda n: level.get(n) or code.load(kind, self._address(n.data)),
            program.is_double,
            is_real,
        )
        for place, value in of.stores:
            for load in loads:
                if load.data.name in routine.overwritten and load.data.component == place.component:
                    emit(load)
            for each in _longest_chains_first(value):
                emit(each)
            code.store(emit(value), self._address(place))
        for k, (each, operand) in enumerate(of.reductions):
            totals[k] = _included(each.op, totals[k], emit(operand), is_real())
        following = self._i + kind.lanes
        code.close_loop(loop, [following, *totals], following < Value(code, _INDEX, "%length"))
        for k, ((each, _), total) in enumerate(zip(of.reductions, totals, strict=True)):
            result = functools.reduce(functools.partial(_joined, each.op), map(total.lane, range(kind.lanes)))
            code.store(result, code.element("%totals", "double", k))
        signature = "void @kernel(ptr %pointers, ptr %uniforms, i64 %length, ptr %totals)"
        self.text = code.module(f'{signature} nounwind "min-legal-vector-width"="{kind.lanes * kind.bits}"')

    def _pointer(self, place: Place) -> _Pointer:
        slices, rows = (0 if axis is None else place.offset[axis] for axis in self._roles[:2])
        return _Pointer(place.name, place.component, slices, rows)

    def _address(self, place: Place) -> str:
        here = self._code.element(self._bases[self._pointer(place)], self._kind.element, self._i.text)
        return (
            here
            if place.offset == HERE
            else self._code.element(here, self._kind.element, place.offset[self._roles.columns])
        )


def _longest_chains_first(root: Node) -> list[Node]:
    """An order of the nodes in which those side by side do not wait for each other."""
    order = in_order([root], lambda n: n.axes)
    distance = dict.fromkeys(order, 0)
    for each in reversed(order):
        distance |= {arg: max(distance[arg], distance[each] + 1) for arg in each.args if each.axes}
    return sorted(order, key=distance.__getitem__, reverse=True)


def _joined(op: str, a: Value, b: Value) -> Value:
    return b.where(b > a, a) if op == "largest" else a + b


def _included(op: str, total: Value, x: Value, is_real: Value) -> Value:
    return _joined(op, total, x.where(is_real, -math.inf if op == "largest" else 0).to("double"))
