"""A stand-in for libcuda, which runs the text of the generated CUDA kernels on this processor, thread by thread.

Its functions are C functions to ctypes, so acfast's calls of the driver are marshalled as they are for a card.
"""

import contextlib
import ctypes
import re
import types
from unittest import mock

from acfast.compiler import cpu, driver

STREAM, CONTEXT, INVALID_VALUE, INVALID_CONTEXT = 0x7F00_0000_0123, 0x7F00_0000_0456, 1, 201
REGISTERS = ("ctaid", "ntid", "tid")
LAUNCHER = """
define void @kernel(ptr %parameters, i32 %blocks, i32 %size, i32 %is_reversed) {{
entry:
  {loads}
  %count = mul i32 %blocks, %size
  %last = sub i32 %count, 1
  %reverses = trunc i32 %is_reversed to i1
  br label %loop
loop:
  %i = phi i32 [0, %entry], [%next, %loop]
  %opposite = sub i32 %last, %i
  %number = select i1 %reverses, i32 %opposite, i32 %i
  %block = udiv i32 %number, %size
  %thread = urem i32 %number, %size
  call void @thread(i32 %block, i32 %size, i32 %thread, {arguments})
  %next = add i32 %i, 1
  %goes_on = icmp ult i32 %next, %count
  br i1 %goes_on, label %loop, label %end
end:
  ret void
}}
"""


def for_the_host(module):
    """The same text, with the thread's indices as arguments, in a loop over the threads."""
    count = re.search(r"@kernel\((.*)\)", module)[1].count("%")
    module = re.sub(r"declare .*nvvm.*", "", module)
    module = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"add i32 %\1, 0", module)
    indices = "".join(f"i32 %{name}, " for name in REGISTERS)
    loads = "\n".join(
        f"%p{k} = getelementptr ptr, ptr %parameters, i64 {k}\n%q{k} = load ptr, ptr %p{k}\n%a{k} = load i64, ptr %q{k}"
        for k in range(count)
    )
    launcher = LAUNCHER.format(loads=loads, arguments=", ".join(f"i64 %a{k}" for k in range(count)))
    return module.replace("ptx_kernel void @kernel(", f"void @thread({indices}") + launcher


class Library:
    """`launches` has the text and the number of threads of each launch so far."""

    def __init__(self):
        self.launches, self.is_reversed, self.contexts, self._modules = [], False, [], [None]
        self._message = ctypes.create_string_buffer(b"the stand-in refuses")
        self.exports = types.SimpleNamespace(**{name: self._exported(name) for name in driver.PROTOTYPES})

    def _exported(self, name):
        """ctypes only prints what a callback raises, and so that must become an error code."""

        def function(*arguments):
            try:
                return getattr(self, name)(*arguments) or 0
            except Exception as error:
                self._message = ctypes.create_string_buffer(repr(error).encode())
                return INVALID_VALUE

        return ctypes.CFUNCTYPE(ctypes.c_int, *driver.PROTOTYPES[name])(function)

    def cuInit(self, flags):
        assert flags == 0

    def cuGetErrorString(self, error, text):
        text[0] = ctypes.addressof(self._message)

    def cuDeviceGet(self, device, index):
        device[0] = 40 + index

    def cuDevicePrimaryCtxRetain(self, context, device):
        assert device == 40
        context[0] = CONTEXT

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent_v2(self, context):
        context[0] = self.contexts.pop()

    def cuModuleLoadData(self, module, image):
        if self.contexts[-1:] != [CONTEXT]:
            return INVALID_CONTEXT
        code = cpu.machine_code(for_the_host(text := image.decode()), 32)
        run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_uint] * 3)(code.address)
        module[0] = len(self._modules)
        self._modules.append((text, run, code))

    def cuModuleGetFunction(self, function, module, name):
        assert f"@{name.decode()}(" in self._modules[module][0]
        function[0] = module

    def cuLaunchKernel(self, function, blocks, gy, gz, size, by, bz, shared, stream, parameters, extra):
        if self.contexts[-1:] != [CONTEXT]:
            return INVALID_CONTEXT
        assert (gy, gz, by, bz, shared, stream, bool(extra)) == (1, 1, 1, 1, 0, STREAM, False)
        assert 0 < blocks < 2**31
        assert 0 < size <= 1024
        text, run, _ = self._modules[function]
        self.launches.append((text, blocks * size))
        run(parameters, blocks, size, self.is_reversed)


LIBRARY = Library()
CARD = driver.Card(LIBRARY.exports, 0)


@contextlib.contextmanager
def emulating(is_reversed):
    with (
        mock.patch.object(LIBRARY, "is_reversed", is_reversed),
        mock.patch.object(LIBRARY, "launches", []),
        mock.patch.object(driver, "ptx_of", lambda module: module),
        mock.patch.object(driver, "launching", side_effect=lambda device: CARD.launching(STREAM)),
    ):
        yield LIBRARY
