"""NVIDIA's driver API, which compiles PTX for a card and launches it beside torch's own work."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_uint, c_void_p
from typing import Any

import llvmlite.binding as llvm
import torch
from torch import Tensor

from acfast import backend

BLOCK = 128  # threads, each of which may then have all 255 registers
_OLDEST_CARD = "sm_50"  # the driver compiles its PTX for any later one

# As cuda.h declares them. Each returns a CUresult, and the handles are pointers.
PROTOTYPES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)],
}

Launch = Callable[[str, int, Sequence[int]], None]
"""Takes the text of a module, the least number of threads, and the arguments of its `kernel`, of 64 bits each."""


def serves(tensor: Tensor) -> bool:
    """ROCm's tensors also count as CUDA's to torch."""
    return tensor.is_cuda and torch.version.cuda is not None and backend.current() != "torch"


def ptx_of(module: str) -> str:
    """From LLVM's assembly language."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(_OLDEST_CARD, opt=2)
    parsed = llvm.parse_assembly(module)
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_assembly(parsed)


class Card:
    """The device of that `index`, in its primary context, which is the one that torch uses."""

    def __init__(self, library: Any, index: int) -> None:
        self._functions = {name: getattr(library, name) for name in PROTOTYPES}
        for name, function in self._functions.items():
            function.argtypes, function.restype = PROTOTYPES[name], c_int
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device := c_int()), index)
        self._context = c_void_p()
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), device)
        self._kernels: dict[str, c_void_p] = {}

    @contextlib.contextmanager
    def launching(self, stream: int) -> Iterator[Launch]:
        """The calling thread may be on another device, or on none."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield functools.partial(self._launch, stream)
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _launch(self, stream: int, module: str, threads: int, arguments: Sequence[int]) -> None:
        values = (c_int64 * len(arguments))(*arguments)
        first = ctypes.addressof(values)
        addresses = (c_void_p * len(values))(*range(first, first + ctypes.sizeof(values), 8))
        shape = -(-threads // BLOCK), 1, 1, BLOCK, 1, 1
        self._call("cuLaunchKernel", self._kernel(module), *shape, 0, stream, addresses, None)

    def _kernel(self, module: str) -> c_void_p:
        if module not in self._kernels:
            self._call("cuModuleLoadData", byref(loaded := c_void_p()), ptx_of(module).encode())
            self._call("cuModuleGetFunction", byref(kernel := c_void_p()), loaded, b"kernel")
            self._kernels[module] = kernel
        return self._kernels[module]

    def _call(self, name: str, *arguments: Any) -> None:
        if error := self._functions[name](*arguments):
            self._functions["cuGetErrorString"](error, byref(text := c_char_p()))
            raise RuntimeError(
                f"CUDA's {name} failed with error {error}: {(text.value or b'unknown').decode()}; "
                "ACFAST_BACKEND=torch runs a model in plain torch instead"
            )


@functools.cache
def _card(index: int) -> Card:
    return Card(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), index)


def launching(device: torch.device) -> contextlib.AbstractContextManager[Launch]:
    """On torch's current stream for `device`, where torch's allocator also keeps the order of its memory."""
    return _card(device.index).launching(torch.cuda.current_stream(device).cuda_stream)
