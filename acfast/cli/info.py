"""Tell which instruction set, threads and GPU acfast uses here."""

import argparse

import acfast as ac


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(options: argparse.Namespace) -> None:
    import torch

    gpu = (
        f"{torch.cuda.get_device_name()}, through plain torch"
        if torch.cuda.is_available()
        else "torch sees no GPU"
    )
    print(f"acfast {ac.__version__}, torch {torch.__version__}")
    print(f"instruction set: {ac.backend.current()} (available: {', '.join(ac.backend.available())})")
    print(f"threads: {torch.get_num_threads()}")
    print(f"CUDA: {gpu}")
