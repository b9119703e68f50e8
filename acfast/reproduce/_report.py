"""A folder of tables and figures, with a page that presents them."""

import contextlib
import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from acfast._output import PathLike, whole_or_nothing


class Report:
    """Prints what is added, and keeps `report.md` in `folder` up to date, so a run cut short loses little."""

    def __init__(self, folder: PathLike, title: str) -> None:
        self.folder, self.parts = Path(folder), list[str]()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.text(f"# {title}")

    def text(self, paragraph: str) -> None:
        print(paragraph, end="\n\n", flush=True)
        self.parts.append(paragraph)
        with self._writing("report.md") as path:
            path.write_text("\n\n".join(self.parts) + "\n", encoding="utf-8")

    def table(self, name: str, caption: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Write `name.csv` in full precision, and show three digits. None stands for a figure not measured."""
        lines = [header, *rows]
        with self._writing(f"{name}.csv") as path, path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(lines)
        cells = [[_shown(value) for value in line] for line in lines]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        body = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)
        self.text(f"**{caption}**\n\n{body}")

    @contextlib.contextmanager
    def figure(
        self, name: str, caption: str, rows: int = 1, columns: int = 1, **options: Any
    ) -> Iterator[Any]:
        """Yield what `Figure.subplots(rows, columns, **options)` gives, and then write `name.png`."""
        figure = Figure(figsize=(1 + 3.2 * columns, 0.3 + 2.8 * rows), layout="constrained")
        yield figure.subplots(rows, columns, **options)
        with self._writing(f"{name}.png") as path:
            figure.savefig(path, dpi=100, format="png")
        self.text(f"**{caption}**\n\n![{name}]({name}.png)")

    def _writing(self, name: str) -> contextlib.AbstractContextManager[Path]:
        return whole_or_nothing(self.folder / name, overwrite=True)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return "-" if value is None else str(value)
