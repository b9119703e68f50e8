"""Which code runs the operators.

CUDA tensors go to the CUDA kernels, if the build has them. CPU tensors go to the kernels for the best instruction
set that this processor has. `ACFAST_BACKEND` in the environment, or `use`, chooses another of `available()`.
"""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterator
from types import ModuleType

import torch

from acfast import _checks
from acfast._tracing import is_intercepted

_INSTRUCTION_SETS = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}

# What the arguments of a kernel need of torch, by its module's `need`: nothing, a node in autograd's graph, or
# the dispatcher, which unwraps them.
NOTHING, GRADIENT, DISPATCHER = range(3)


def available() -> list[str]:
    """The back ends that run here, fastest first. `"torch"` is the plain-torch path that other devices take."""
    return [*_INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), []), "baseline", "torch"]


def current() -> str:
    return _name


@contextlib.contextmanager
def use(name: str) -> Iterator[None]:
    """Run the operators on the back end `name` inside a `with` block, on all threads."""
    global _name, _cpu_kernels
    previous = _name, _cpu_kernels
    _name, _cpu_kernels = _load("the back end", name)
    try:
        yield
    finally:
        _name, _cpu_kernels = previous


def has_cuda_kernels() -> bool:
    """Whether nvcc was found when acfast was built."""
    return importlib.util.find_spec("acfast_kernels.cuda") is not None


def kernels_for(tensor: torch.Tensor) -> ModuleType | None:
    """The extension module that can take the memory of `tensor` right now. Its kernels record no gradients.

    There is none on a device without kernels, for a subclass or a wrapper, or while a tracer or transform watches.
    """
    if is_intercepted() or (kernels := device_kernels(tensor)) is None:
        return None
    return None if kernels.need(tensor) == DISPATCHER else kernels


def device_kernels(tensor: torch.Tensor) -> ModuleType | None:
    """The extension module for the device of `tensor`, if there is one. `csrc/bindings.cpp` describes it."""
    if tensor.is_cpu:
        return _cpu_kernels
    return _cuda_kernels() if tensor.is_cuda and torch.version.cuda and _name != "torch" else None


@functools.cache
def _cuda_kernels() -> ModuleType | None:
    return importlib.import_module("acfast_kernels.cuda.kernels") if has_cuda_kernels() else None


def _load(setting: str, name: str) -> tuple[str, ModuleType | None]:
    name = _checks.one_of(setting, name, available())
    # torch is already imported, so the kernels find and share its OpenMP runtime.
    return name, None if name == "torch" else importlib.import_module(f"acfast_kernels.{name}.kernels")


_name, _cpu_kernels = _load("ACFAST_BACKEND", os.environ.get("ACFAST_BACKEND") or available()[0])
