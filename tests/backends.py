"""Every back end, behind one suite of tests on CPU tensors."""

import contextlib
import importlib.util
import os
from unittest import mock

import emulated_driver
import torch

from acfast import backend
from acfast.compiler import driver
from acfast.compiler.cuda import CudaProgram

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


def detoured(device):
    """Takes the place of `CudaProgram.run`, and runs on copies on another device, which overlap as the arrays do."""
    run = CudaProgram.run

    def detour(program, layout, plans, arrays, numbers):
        views = [numbers, *(each.view for each in arrays)]
        storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for x in views}
        here = {at: torch.empty(0, dtype=torch.uint8).set_(storage) for at, storage in storages.items()}
        there = {at: memory.to(device, copy=True) for at, memory in here.items()}
        numbers, *copies = (
            torch.empty(0, dtype=x.dtype, device=device).set_(
                there[x.untyped_storage().data_ptr()].untyped_storage(),
                x.storage_offset(),
                x.shape,
                x.stride(),
            )
            for x in views
        )
        run(program, layout, plans, [*map(layout.described, copies)], numbers)
        for at, memory in here.items():
            memory.copy_(there[at])

    return mock.patch.object(CudaProgram, "run", detour)


@contextlib.contextmanager
def as_cuda(kernels):
    """CPU tensors take those `kernels` and the generated CUDA code, but not within the use of another back end."""
    serves = driver.serves
    with (
        mock.patch.object(backend, "_cpu_kernels", kernels),
        mock.patch.object(
            driver, "serves", lambda x: backend._cpu_kernels is kernels if x.is_cpu else serves(x)
        ),
    ):
        yield


@contextlib.contextmanager
def use(name):
    if name in EMULATED:
        order = name.removeprefix("emulated-")
        with (
            mock.patch.dict(os.environ, ACFAST_THREAD_ORDER=order),
            emulated_driver.emulating(order == "reversed"),
            as_cuda(importlib.import_module("acfast_kernels.emulated.kernels")),
        ):
            yield
    elif name == "gpu":
        with detoured("cuda"), as_cuda(Detour("cuda")):
            yield
    else:
        with backend.use(name):
            yield
