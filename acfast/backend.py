"""Which code runs the operators.

CUDA tensors go to the CUDA kernels, if the build has them. CPU tensors go to the kernels for the best instruction
set that this processor has. `ACFAST_BACKEND` in the environment, or `use`, chooses another of `available()`.
"""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterator
from typing import Any

import torch

from acfast import _checks

_INSTRUCTION_SETS = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}


def available() -> list[str]:
    """The back ends that run here, fastest first. `"torch"` is the plain-torch path that other devices take."""
    return [*_INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), []), "baseline", "torch"]


def current() -> str:
    return _name


@contextlib.contextmanager
def use(name: str) -> Iterator[None]:
    """Run the operators on the back end `name` inside a `with` block, on all threads."""
    previous = current()
    _select(_checks.one_of("the back end", name, available()))
    try:
        yield
    finally:
        _select(previous)


def has_cuda_kernels() -> bool:
    """Whether nvcc was found when acfast was built."""
    return importlib.util.find_spec("acfast_kernels.cuda") is not None


def kernels_for(tensor: torch.Tensor) -> Any:
    """The module whose functions are described in `csrc/bindings.cpp`."""
    if tensor.is_cpu:
        return kernels
    return _cuda_kernels() if tensor.is_cuda and torch.version.cuda and _name != "torch" else _NoKernels()


@functools.cache
def _cuda_kernels() -> Any:
    return importlib.import_module("acfast_kernels.cuda.kernels") if has_cuda_kernels() else _NoKernels()


class _NoKernels:
    """Declines every call, as a kernel does with one that it does not cover."""

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: None


def _select(name: str) -> None:
    global _name, kernels
    # torch is already imported, so the kernels find and share its OpenMP runtime.
    kernels = _NoKernels() if name == "torch" else importlib.import_module(f"acfast_kernels.{name}.kernels")
    _name = name


_name: str
kernels: Any
_select(_checks.one_of("ACFAST_BACKEND", os.environ.get("ACFAST_BACKEND") or available()[0], available()))
