"""Data-parallel training. With no process group, each function here is that of a group of one."""

import torch
from torch import Tensor, distributed

from acfast._processes import is_group


def share_of(batch: Tensor) -> tuple[Tensor, float]:
    """This process's part of `batch`, and its weight. One that is left with nothing repeats a sample at weight 0."""
    mine = batch[distributed.get_rank() :: distributed.get_world_size()] if is_group() else batch
    return (mine if len(mine) else batch[:1]), len(mine) / len(batch)


def add_up(tensors: list[Tensor], weight: float) -> None:
    """Replace each tensor by its weighted sum over the processes, in one message."""
    if is_group():
        flat = torch.nn.utils.parameters_to_vector(tensors) * weight
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))


def broadcast(model: torch.nn.Module) -> None:
    """Give every process the first one's parameters."""
    if is_group():
        for tensor in model.state_dict().values():
            distributed.broadcast(tensor, 0)
