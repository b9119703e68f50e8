"""Writes LLVM's assembly language, with Python's operators on values of any precision and number of lanes."""

import struct
from typing import NamedTuple

import numpy as np


class Kind(NamedTuple):
    """`element` is a type of LLVM: `float`, `double`, `i1`, `i32` or `i64`."""

    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_real(self) -> bool:
        return self.element in ("float", "double")

    @property
    def bits(self) -> int:
        return {"float": 32, "double": 64}.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic says it."""
        return f"{f'v{self.lanes}' * (self.lanes > 1)}{'f' if self.is_real else 'i'}{self.bits}"


class Code:
    """The body of one function. `label` names the block that is being written."""

    def __init__(self) -> None:
        self.lines, self.label, self._count = ["entry:"], "entry", 0
        self._declarations: dict[str, None] = {}

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def emit(self, instruction: str) -> str:
        """The name of its result."""
        self.lines.append(f"%{(name := self.name())} = {instruction}")
        return f"%{name}"

    def value(self, kind: Kind, instruction: str) -> "Value":
        return Value(self, kind, self.emit(instruction))

    def constant(self, kind: Kind, number: float) -> "Value":
        text = str(number)
        if kind.is_real:
            with np.errstate(over="ignore"):
                text = f"0x{struct.pack('>d', np.float32(number) if kind.bits == 32 else number).hex()}"
        return Value(self, kind, text if kind.lanes == 1 else f"splat ({kind.element} {text})")

    def call(self, result: Kind, function: str, *args: "Value") -> "Value":
        self._declarations[f"declare {result} @{function}({', '.join(str(arg.kind) for arg in args)})"] = None
        return self.value(result, f"call {result} @{function}({', '.join(map(str, args))})")

    def element(self, pointer: str, element: str, index: object) -> str:
        """The address of an element of an array."""
        return self.emit(f"getelementptr {element}, ptr {pointer}, i64 {index}")

    def load(self, kind: Kind, pointer: str) -> "Value":
        return self.value(kind, f"load {kind}, ptr {pointer}, align {kind.bits // 8}")

    def store(self, value: "Value", pointer: str) -> None:
        self.lines.append(f"store {value}, ptr {pointer}, align {value.kind.bits // 8}")

    def open_loop(self, starts: list["Value"]) -> tuple["Loop", list["Value"]]:
        """A loop that runs at least once, and the values that it carries from round to round."""
        loop = Loop(self.name(), self.label, len(self.lines) + 2, starts)
        carried = [Value(self, start.kind, f"%{self.name()}") for start in starts]
        self.lines += [f"br label %{loop.label}", f"{loop.label}:", *(value.text for value in carried)]
        self.label = loop.label
        return loop, carried

    def close_loop(self, loop: "Loop", following: list["Value"], goes_on: "Value") -> None:
        for line, (start, value) in enumerate(zip(loop.starts, following, strict=True), loop.line):
            self.lines[line] += (
                f" = phi {start.kind} [{start.text}, %{loop.before}], [{value.text}, %{self.label}]"
            )
        self.label = self.name()
        self.lines += [f"br {goes_on}, label %{loop.label}, label %{self.label}", f"{self.label}:"]

    def return_unless(self, test: "Value") -> None:
        self.label, end = self.name(), self.name()
        self.lines += [
            f"br {test}, label %{self.label}, label %{end}",
            f"{end}:",
            "ret void",
            f"{self.label}:",
        ]

    def module(self, signature: str) -> str:
        return "\n".join([*self._declarations, f"define {signature} {{", *self.lines, "ret void", "}"])


class Loop(NamedTuple):
    label: str
    before: str
    line: int
    starts: list["Value"]


class Value:
    """Products and sums may be fused, but nothing is reordered."""

    __slots__ = ("code", "kind", "text")

    def __init__(self, code: Code, kind: Kind, text: str) -> None:
        self.code, self.kind, self.text = code, kind, text

    def __str__(self) -> str:
        return f"{self.kind} {self.text}"

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.kind, other)

    def _binary(self, real: str, whole: str, other: "Value | float") -> "Value":
        operation = f"{real} contract" if self.kind.is_real else whole
        return self.code.value(self.kind, f"{operation} {self}, {self.like(other).text}")

    def compared(self, real: str, whole: str, other: "Value | float") -> "Value":
        test = f"fcmp {real}" if self.kind.is_real else f"icmp {whole}"
        return self.code.value(Kind("i1", self.kind.lanes), f"{test} {self}, {self.like(other).text}")

    def __add__(self, other: "Value | float") -> "Value":
        return self._binary("fadd", "add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._binary("fsub", "sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: "Value | float") -> "Value":
        return self._binary("fmul", "mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._binary("fdiv", "udiv", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __and__(self, other: "Value | int") -> "Value":
        return self._binary("", "and", other)

    def __or__(self, other: "Value | int") -> "Value":
        return self._binary("", "or", other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self._binary("", "xor", other)

    def __lshift__(self, count: int) -> "Value":
        return self._binary("", "shl", count)

    def __rshift__(self, count: int) -> "Value":
        return self._binary("", "lshr", count)

    def __neg__(self) -> "Value":
        return self.code.value(self.kind, f"fneg contract {self}")

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def __lt__(self, other: "Value | float") -> "Value":
        return self.compared("olt", "slt", other)

    def __le__(self, other: "Value | float") -> "Value":
        return self.compared("ole", "sle", other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self.compared("ogt", "sgt", other)

    def equals(self, other: "Value | float") -> "Value":
        return self.compared("oeq", "eq", other)

    __radd__, __rmul__ = __add__, __mul__

    def where(self, test: "Value", otherwise: "Value | float") -> "Value":
        return self.code.value(self.kind, f"select {test}, {self}, {self.like(otherwise)}")

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        return self.code.call(self.kind, f"llvm.{name}.{self.kind.suffix}", self, *others)

    def cast(self, how: str, element: str) -> "Value":
        kind = Kind(element, self.kind.lanes)
        return self.code.value(kind, f"{how} {self} to {kind}")

    def as_bits(self) -> "Value":
        return self.cast("bitcast", f"i{self.kind.bits}")

    def as_real(self) -> "Value":
        return self.cast("bitcast", "float" if self.kind.bits == 32 else "double")

    def to(self, element: str) -> "Value":
        """In another precision."""
        return (
            self
            if element == self.kind.element
            else self.cast("fpext" if element == "double" else "fptrunc", element)
        )

    def spread(self, lanes: int) -> "Value":
        """A scalar in every lane."""
        if lanes == 1:
            return self
        kind = Kind(self.kind.element, lanes)
        first = self.code.value(kind, f"insertelement {kind} poison, {self}, i32 0")
        return self.code.value(kind, f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, number: int) -> "Value":
        scalar = Kind(self.kind.element)
        return (
            self if self.kind.lanes == 1 else self.code.value(scalar, f"extractelement {self}, i32 {number}")
        )

    def in_any_lane(self) -> "Value":
        if self.kind.lanes == 1:
            return self
        return self.code.call(Kind("i1"), f"llvm.vector.reduce.or.{self.kind.suffix}", self)
