"""Machine code for a function of one value, which takes any contiguous array as one row, with no padding."""

import ctypes

import numpy as np

from acfast.compiler.code import Code, Kind, Value
from acfast.compiler.cpu import machine_code
from acfast.compiler.emitter import Emitter, is_literal
from acfast.compiler.rewriting import optimised
from acfast.formulas.graph import Node, in_order

_INDEX = Kind("i64")
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


class RowFunction:
    """Computes `root`, whose one symbol with axes is the row. Each other symbol is an entry of some `numbers`."""

    def __init__(self, root: Node, is_double: bool, register_bytes: int) -> None:
        (root,), code = optimised([root]), Code()
        kind = Kind("double", register_bytes // 8) if is_double else Kind("float", register_bytes // 4)
        wide, self._lanes, self._size = Kind("double"), kind.lanes, kind.bits // 8

        def number(n: Node) -> Value:
            return code.load(wide, code.element("%numbers", "double", n.data[1]))

        before = Emitter(code, wide, lambda n: n.op == "symbol", number, is_double)
        uniforms = {
            n: before(n).to(kind.element).spread(kind.lanes)
            for n in in_order([root], lambda n: n.axes)
            if not (n.axes or is_literal(n))
        }
        loop, (i,) = code.open_loop([code.constant(_INDEX, 0)])
        row = code.load(kind, code.element("%row", kind.element, i.text))
        emit = Emitter(
            code, kind, lambda n: n in uniforms or n.op == "symbol", lambda n: uniforms.get(n, row), is_double
        )
        code.store(emit(root), code.element("%out", kind.element, i.text))
        following = i + kind.lanes
        code.close_loop(loop, [following], following < Value(code, _INDEX, "%length"))
        signature = "void @kernel(ptr %row, ptr %out, i64 %length, ptr %numbers)"
        text = code.module(f'{signature} nounwind "min-legal-vector-width"="{8 * register_bytes}"')
        self._code = machine_code(text, register_bytes)
        self._kernel = _SIGNATURE(self._code.address)

    def __call__(self, row: int, out: int, length: int, numbers: np.ndarray) -> None:
        """From the address of one array to that of another, or of the same. `numbers` are in float64."""
        whole, rest = length - length % self._lanes, length % self._lanes * self._size
        if whole:
            self._kernel(row, out, whole, numbers.ctypes.data)
        if rest:
            last = ctypes.create_string_buffer(self._lanes * self._size)
            ctypes.memmove(last, row + whole * self._size, rest)
            self._kernel(last, last, self._lanes, numbers.ctypes.data)
            ctypes.memmove(out + whole * self._size, last, rest)
