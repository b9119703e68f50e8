"""A graph as a differentiable torch function. Its backward pass is the compiled transpose, and so on to any order."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from acfast import backend
from acfast._tracing import is_intercepted, is_plain, is_tracked
from acfast.compiler import driver
from acfast.compiler.cpu import REGISTER_BYTES, CpuProgram
from acfast.compiler.cuda import SECTOR_BYTES, CudaProgram
from acfast.compiler.layout import Layout, Padded, Roles, layout_of
from acfast.compiler.opaque import Functions
from acfast.compiler.plain import Interpreter
from acfast.compiler.program import Call, Program
from acfast.compiler.rewriting import optimised
from acfast.compiler.schedule import Outputs, Routine
from acfast.formulas.derivatives import cotangents
from acfast.formulas.graph import EVERY_AXIS, OPAQUE, Node, in_order, node, substituted, symbol
from acfast.grid import Grid


class Target(NamedTuple):
    """What code is compiled for: the `name` of a back end, a precision, and the roles of the axes."""

    name: str
    is_double: bool
    roles: Roles


def program_for(routines: Mapping[str, Routine], target: Target) -> Program:
    if target.name == "cuda":
        return CudaProgram(routines, target.roles, target.is_double)
    return CpuProgram(routines, target.roles, target.is_double, REGISTER_BYTES[target.name])


@dataclass(frozen=True, eq=False)
class Setting:
    """Where functions are evaluated, and those of their inputs that stay the same from call to call.

    An input has the shape `(members, components)` if it is numbers, and else `(members, components, *grid.shape)`.
    Along the members, and along an axis on which it does not vary, it may have a length of 1.

    Attributes:
        zero: A scalar with the dtype and device of the fields.
    """

    grid: Grid
    zero: Tensor
    inputs: Mapping[str, Tensor]
    functions: Functions = field(default_factory=dict)
    _padded: dict[tuple[str, Layout], Padded] = field(default_factory=dict, init=False)

    def machine(self) -> tuple[Target, Layout] | None:
        """None where plain torch must serve."""
        if is_intercepted():
            return None
        if driver.serves(self.zero):
            name, row_bytes = "cuda", SECTOR_BYTES
        elif self.zero.is_cpu and (name := backend.current()) in REGISTER_BYTES:
            row_bytes = REGISTER_BYTES[name]
        else:
            return None
        layout = layout_of(self.grid.shape, self.zero.dtype, row_bytes // self.zero.itemsize)
        return Target(name, self.zero.dtype is torch.float64, layout.roles), layout

    def padded(self, name: str, values: Tensor, axes: int, layout: Layout) -> Padded:
        if values is not self.inputs.get(name):
            return layout.padded(values, axes)
        if (name, layout) not in self._padded:
            self._padded[name, layout] = layout.padded(values, axes)
        return self._padded[name, layout]

    def numbers(self, program: Program, inputs: Mapping[str, Tensor], members: int) -> Tensor:
        """Those of a run of `program`, with zero for all that are not among the `inputs`."""
        numbers = self.zero.new_zeros(members, program.size, dtype=torch.float64)
        for name, slots in program.numbers.items():
            if name in inputs:
                numbers[:, slots] = inputs[name].detach()[:, : slots.stop - slots.start]
        return numbers

    def interpreter(self, members: int) -> Interpreter:
        return Interpreter(self.grid, self.zero, members, self.functions)

    def entry(self, inputs: Mapping[str, Tensor], of: Node) -> Tensor:
        """The value of a symbol, as an `Interpreter` takes it."""
        values = inputs[of.data[0]][:, of.data[1]]
        return values if of.axes else values.reshape(-1, *[1] * self.grid.ndim)


def symbols_in(nodes: Sequence[Node]) -> dict[str, list[Node]]:
    """By the name of their input."""
    found: dict[str, list[Node]] = {}
    for each in in_order(nodes):
        if each.op == "symbol":
            found.setdefault(each.data[0], []).append(each)
    return found


class Function:
    """Computes stacks of `arrays`, and then stacks of `numbers`, which have the shapes of inputs."""

    def __init__(self, arrays: Sequence[Sequence[Node]] = (), numbers: Sequence[Sequence[Node]] = ()) -> None:
        self._stacks, self._count = [tuple(stack) for stack in (*arrays, *numbers)], len(arrays)
        self._nodes = [each for stack in self._stacks for each in stack]
        self._symbols = symbols_in(self._nodes)
        self._programs: dict[Target, tuple[Program, Any]] = {}
        self._transposes: dict[tuple[tuple[str, int], ...], Function] = {}

    def __call__(self, setting: Setting, members: int, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """`inputs` join those of the `setting`."""
        inputs = {**setting.inputs, **inputs}
        if self._opaque:
            operations, before, after = self._opaque
            (args,) = before(setting, members, inputs)
            each_arg, apply = iter(args.unbind(1)), setting.interpreter(members).apply
            results = {
                name: apply(n, [next(each_arg) for _ in n.args])[:, None] for name, n in operations.items()
            }
            return after(setting, members, inputs | results)
        tensors = [inputs[name] for name in self._symbols]
        if not all(map(is_plain, tensors)):
            return self._in_torch(setting, members, inputs)
        if is_tracked(*tensors):
            return list(_Differentiable.apply(self, setting, members, *tensors))
        return self._evaluate(setting, members, inputs)

    @functools.cached_property
    def _opaque(self) -> "tuple[dict[str, Node], Function, Function] | None":
        """The first operations that torch must carry out, what gives their arguments, and the rest."""
        depth: dict[Node, int] = {}
        for each in in_order(self._nodes):
            depth[each] = max((depth[arg] for arg in each.args), default=0) + (each.op in OPAQUE)
        first = [each for each, d in depth.items() if each.op in OPAQUE and d == 1]
        operations = {f"#opaque{max(depth.values())}.{k}": each for k, each in enumerate(first)}
        if not operations:
            return None
        results = {each: symbol(name, 0, EVERY_AXIS) for name, each in operations.items()}
        results |= {each: node("difference", [x]) for each, x in results.items() if each.is_slope}
        stacks = [substituted(stack, results) for stack in self._stacks]
        before = Function([[arg for each in first for arg in each.args]])
        return operations, before, Function(stacks[: self._count], stacks[self._count :])

    @functools.cached_property
    def _optimised(self) -> list[Node]:
        return optimised(self._nodes)

    def _in_torch(self, setting: Setting, members: int, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        values = iter(setting.interpreter(members)(self._optimised, functools.partial(setting.entry, inputs)))
        shape, results = (members, *setting.grid.shape), []
        for k, stack in enumerate(self._stacks):
            if k < self._count:
                results.append(
                    torch.stack([next(values).to(setting.zero.dtype).expand(shape) for _ in stack], 1)
                )
            else:
                results.append(torch.stack([next(values).reshape(-1).expand(members) for _ in stack], 1))
        return results

    def _evaluate(self, setting: Setting, members: int, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        if not (members and (machine := setting.machine())):
            return self._in_torch(setting, members, inputs)
        target, layout = machine
        read = {name: symbols[0].axes for name, symbols in self._symbols.items() if symbols[0].axes}
        outputs: Outputs = tuple((f"#output{k}", stack) for k, stack in enumerate(self._stacks))
        if target not in self._programs:
            written = [name for name, _ in outputs[: self._count]]
            routine = Routine(outputs[: self._count], outputs[self._count :], local=frozenset(written))
            program = program_for({"": routine}, target)
            plan = program.plan([Call("", {name: k for k, name in enumerate((*read, *written))})])
            self._programs[target] = program, plan
        (program, plan), device = self._programs[target], setting.zero.device
        arrays = [setting.padded(name, inputs[name], axes, layout) for name, axes in read.items()]
        results = [layout.empty(members, len(stack), device=device) for stack in self._stacks[: self._count]]
        numbers = setting.numbers(program, inputs, members)
        program.run(layout, [plan] * members, [*arrays, *map(layout.described, results)], numbers)
        return [*results, *(numbers[:, program.numbers[name]] for name, _ in outputs[self._count :])]

    def _weights(self) -> list[str]:
        """The names that the transpose has for the cotangent of each output."""
        return [f"#weight{len(self._symbols)}.{self._nodes[0].rank}.{k}" for k in range(len(self._stacks))]

    def _transposed(self, wanted: tuple[tuple[str, int], ...]) -> "Function":
        """It gives the gradients by those inputs, which have so many components. Arrays come first."""
        if wanted not in self._transposes:
            outputs, weights = [], []
            for k, (name, stack) in enumerate(zip(self._weights(), self._stacks, strict=True)):
                for index, each in enumerate(stack):
                    assert k < self._count or each.op == "total", "of the numbers, only totals have gradients"
                    outputs.append(each)
                    weights.append(symbol(name, index, EVERY_AXIS * (k < self._count)))
            stacks = gradients(outputs, weights, dict(wanted), self._symbols)
            arrays = [
                stack for (name, _), stack in zip(wanted, stacks, strict=True) if self._symbols[name][0].axes
            ]
            self._transposes[wanted] = Function(arrays, stacks[len(arrays) :])
        return self._transposes[wanted]


def gradients(
    outputs: Sequence[Node],
    weights: Sequence[Node],
    wanted: Mapping[str, int],
    symbols: Mapping[str, list[Node]],
) -> list[list[Node]]:
    """A stack for each `wanted` input, which has so many components: of fields for an array, and else of totals."""
    inputs = [
        [symbol(name, k, symbols[name][0].axes) for k in range(count)] for name, count in wanted.items()
    ]
    densities = iter(cotangents(outputs, weights, [each for stack in inputs for each in stack]))
    return [
        [next(densities) if each.axes else node("total", [next(densities)]) for each in stack]
        for stack in inputs
    ]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, function: Function, setting: Setting, members: int, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.call = function, setting, members
        ctx.save_for_backward(*tensors)
        inputs = dict(zip(function._symbols, tensors, strict=True))
        return tuple(result.contiguous() for result in function._evaluate(setting, members, inputs))

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor | None, ...]:
        function, setting, members = ctx.call
        inputs = dict(zip(function._symbols, ctx.saved_tensors, strict=True))
        names = [name for name, need in zip(inputs, ctx.needs_input_grad[3:], strict=True) if need]
        names.sort(key=lambda name: not function._symbols[name][0].axes)
        transposed = function._transposed(tuple((name, inputs[name].shape[1]) for name in names))
        results = transposed(setting, members, inputs | dict(zip(function._weights(), weights, strict=True)))
        found = {
            name: result.sum_to_size(inputs[name].shape).to(inputs[name].dtype)
            for name, result in zip(names, results, strict=True)
        }
        return None, None, None, *map(found.get, inputs)
