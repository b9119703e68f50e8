"""Progress bars with a time estimate. They show on a terminal, stay quiet in a pipe, and vanish when done."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tqdm import tqdm


def progress_bar(
    total: float | None, label: str = "", *, show: bool = True, **options: Any
) -> "tqdm[NoReturn]":
    """A tqdm bar, for use in a `with`. The `options` are tqdm's."""
    return tqdm(total=total, desc=label, disable=None if show else True, leave=False, **options)


@contextlib.contextmanager
def time_bar(t_start: float, t_end: float) -> Iterator[Callable[[float], None]]:
    """Yield a `progress` function for `simulate`, which takes the time reached."""
    layout = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"
    with progress_bar(1, f"t = {t_start:.4g}", bar_format=layout, miniters=0) as bar:

        def reached(t: float) -> None:
            bar.set_description_str(f"t = {t:.4g}", refresh=False)
            bar.update(min(1, (t - t_start) / (t_end - t_start or 1)) - bar.n)

        yield reached


@contextlib.contextmanager
def epoch_bar(label: str, *, show: bool = True) -> Iterator[Callable[[int, int, float], None]]:
    """Yield a `progress` function for training, which takes the epochs done, their total, and the loss."""
    with progress_bar(None, label, show=show, unit="epoch") as bar:

        def reached(done: int, total: int, loss: float) -> None:
            if bar.total is None:  # the epochs of an earlier run must not count towards the rate
                bar.n = bar.last_print_n = bar.initial = done - 1
            bar.total = total
            bar.set_postfix_str(f"loss {loss:.6g}", refresh=False)
            bar.update()

        yield reached
