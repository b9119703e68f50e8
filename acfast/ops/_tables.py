"""Keeps the tables that depend only on a grid, such as its eigenvalues, from one call to the next."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from acfast._tracing import is_intercepted

_MOST_TABLES, _MOST_POINTS = 16, 2**20

Maker = TypeVar("Maker", bound=Callable[..., Any])


def remembered(make: Maker) -> Maker:
    """For a function whose first argument is a `Grid` or an `Axis`. Its results are shared: never change one."""

    @functools.wraps(make)
    def table(space: Any, *rest: Any) -> Any:
        if is_intercepted() or space.size > _MOST_POINTS:
            return make(space, *rest)
        return _kept(make, space, *rest)

    return cast(Maker, table)


@functools.lru_cache(maxsize=_MOST_TABLES)
def _kept(make: Callable[..., Any], *arguments: Any) -> Any:
    with torch.inference_mode(False):  # or autograd could not use it later
        return make(*arguments)
