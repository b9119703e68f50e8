"""Tell which instruction set, threads and GPU acfast uses here.

examples:
  acfast info
"""

import argparse

import acfast as ac


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(options: argparse.Namespace) -> None:
    import torch

    print(f"acfast {ac.__version__}, torch {torch.__version__}")
    print(f"instruction set: {ac.backend.current()} (available: {', '.join(ac.backend.available())})")
    print(f"threads: {torch.get_num_threads()}")
    print(f"CUDA: {_cuda_state()}")


def _cuda_state() -> str:
    import torch

    if not ac.backend.has_cuda_kernels():
        build = "this build has no CUDA kernels, so CUDA tensors use plain torch (reinstall with nvcc on the PATH)"
    elif torch.cuda.is_available():
        build = "CUDA tensors run on acfast's own kernels"
    else:
        build = "this build has CUDA kernels"
    if torch.cuda.is_available():
        return f"{build}; the GPU is {torch.cuda.get_device_name()}"
    return f"{build}; {'torch sees no GPU' if torch.version.cuda else 'this torch is built without CUDA'}"
