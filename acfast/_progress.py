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
