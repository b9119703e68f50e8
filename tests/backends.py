"""Every back end, behind one suite of tests on CPU tensors."""

import contextlib
import importlib.util
import os
from unittest import mock

import torch

from acfast import backend

CPU_KERNELS = backend.available()[:-1]
HAS_EMULATION = importlib.util.find_spec("acfast_kernels.emulated") is not None
EMULATED = ["emulated-forward", "emulated-reversed"] if HAS_EMULATION else []
NAMES = [*backend.available(), *EMULATED, *(["gpu"] if torch.cuda.is_available() else [])]


def moved(tensor, device):
    """A copy with the same strides and alignment."""
    if not isinstance(tensor, torch.Tensor):
        return tensor
    tensor = tensor.detach().resolve_neg()
    memory = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
    return memory.to(device, copy=True).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Detour:
    """Takes the place of the CPU kernels, and runs each registered operator on copies on another device."""

    def __init__(self, device):
        self.device = device

    def need(self, *arguments):
        return backend.DISPATCHER

    def __getattr__(self, name):
        def kernel(out, *arguments):
            results = self.run(name, [moved(argument, self.device) for argument in arguments])
            for slot, result in zip(
                *(x if isinstance(x, tuple) else [x] for x in (out, results)), strict=True
            ):
                slot.detach().copy_(result)
            return out

        return kernel

    def run(self, name, arguments):
        numbers = [torch.tensor(a, dtype=torch.float64) if type(a) is float else a for a in arguments]
        return getattr(torch.ops.acfast, name)(*numbers)


@contextlib.contextmanager
def use(name):
    if name in EMULATED:
        kernels = importlib.import_module("acfast_kernels.emulated.kernels")
        order = mock.patch.dict(os.environ, ACFAST_THREAD_ORDER=name.removeprefix("emulated-"))
        with order, mock.patch.object(backend, "_cpu_kernels", kernels):
            yield
    else:
        detour = mock.patch.object(backend, "_cpu_kernels", Detour("cuda"))
        with detour if name == "gpu" else backend.use(name):
            yield
