"""Data-parallel training. With no process group, each function here is that of a group of one."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import Tensor, distributed

from acfast.data.processes import own_device


@contextlib.contextmanager
def joined(device: str) -> Iterator[torch.device]:
    """Join the other processes if `torchrun` started this one, and yield the device that is its own."""
    own = own_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield own
        return
    distributed.init_process_group(distributed.get_default_backend_for_device(own))
    try:
        yield own
    finally:
        distributed.destroy_process_group()


def _is_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def is_first() -> bool:
    """Whether this is the process that writes files and prints."""
    return not _is_group() or distributed.get_rank() == 0


def share_of(batch: Tensor) -> tuple[Tensor, float]:
    """This process's part of `batch`, and its weight. One that is left with nothing repeats a sample at weight 0."""
    mine = batch[distributed.get_rank() :: distributed.get_world_size()] if _is_group() else batch
    return (mine if len(mine) else batch[:1]), len(mine) / len(batch)


def add_up(tensors: list[Tensor], weight: float) -> None:
    """Replace each tensor by its weighted sum over the processes, in one message."""
    if _is_group():
        flat = torch.nn.utils.parameters_to_vector(tensors) * weight
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))


def broadcast(model: torch.nn.Module) -> None:
    """Give every process the first one's parameters."""
    if _is_group():
        for tensor in model.state_dict().values():
            distributed.broadcast(tensor, 0)
