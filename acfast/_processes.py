"""The processes that share a job: those of `torchrun` or of a process group, or else this one alone."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from acfast import _checks

T = TypeVar("T")

_PATIENCE = datetime.timedelta(days=30)  # a process may wait for the others as long as their shards take


class Processes:
    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.rank, self.count = (dist.get_rank(group), dist.get_world_size(group)) if group else (0, 1)

    def each(self, work: Callable[[], T]) -> list[T]:
        """Do `work` everywhere, and return all the results. An error anywhere is raised everywhere."""
        if self.count == 1:
            return [work()]
        outcomes: list[Any] = [None] * self.count
        try:
            outcome = work(), None
        except Exception as error:
            outcome = None, error  # type: ignore[assignment]
        dist.all_gather_object(outcomes, outcome, self._group)
        for _, failure in (outcome, *outcomes):
            if failure:
                raise failure
        return [result for result, _ in outcomes]

    def first(self, work: Callable[[], T]) -> T:
        """Do `work` in the first process, and return its result in all."""
        return self.each(work if self.rank == 0 else lambda: None)[0]  # type: ignore[return-value]


def is_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def is_first() -> bool:
    """Whether this is the process that writes files and prints."""
    return not is_group() or dist.get_rank() == 0


@contextlib.contextmanager
def joined(device: str | torch.device = "cpu") -> Iterator[Processes]:
    """Join the others if `torchrun` started this process, so that tensors on `device` can pass among them.

    `Processes` sends only small messages, and uses Gloo whatever the device.
    """
    with contextlib.ExitStack() as stack:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not is_group():
            dist.init_process_group(dist.get_default_backend_for_device(device))
            stack.callback(dist.destroy_process_group)
        if not is_group():
            yield Processes()
            return
        group = dist.new_group(backend="gloo", timeout=_PATIENCE)
        stack.callback(dist.destroy_process_group, group)
        yield Processes(group)


def own_device(name: str | torch.device) -> torch.device:
    """Under `torchrun`, plain `cuda` means a GPU of its own for each process of a machine."""
    device = _checks.device("device", name)
    if str(name) == "cuda" and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return device
