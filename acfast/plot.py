"""Pictures and animations of one trajectory. The first axis runs to the right, and the second upward."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import animation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec, SubplotSpec
from matplotlib.image import AxesImage

from acfast import _checks
from acfast._frames import AXES, UNCONVERGED, Frames, as_array
from acfast._output import PathLike, whole_or_nothing
from acfast._progress import progress_bar
from acfast.equations import Equation
from acfast.grid import Grid

ANIMATIONS = {".gif": animation.PillowWriter, ".mp4": animation.FFMpegWriter}

_PHASES, _VALUES, _INK = "RdBu_r", "viridis", "0.15"
_TIMELESS = {"steady-state": "steady state", "scadnn": "steady state", UNCONVERGED: "not converged"}
_PANEL = 2.3  # inches
_SNAPSHOTS, _MOVIE_FRAMES, _DIAGRAM_ROWS = 4, 200, 1000
_SCALE_FRAMES, _MOVIE_COLUMNS = 32, 4


class _Scale(NamedTuple):
    """How the values of one field turn into colours."""

    name: str
    colours: str
    norm: Normalize


def plot(
    run: Frames,
    path: PathLike | None,
    times: Sequence[float] | None,
    overwrite: bool,
    fields: str | Sequence[str] | None = None,
) -> Figure:
    """`Solution.plot`, for a run with no batch axis. Only the frames that it shows are read."""
    run, t = run if fields is None else _only(run, fields), as_array(run.t)
    if len(t) == 0:
        raise ValueError("the run has no frames to draw")
    chosen = None if times is None else _nearest(t, times)
    if path is None:
        from matplotlib import pyplot

        return _draw(pyplot.figure(layout="constrained"), run, chosen or _snapshots(len(t)))

    suffix = require_picture(path)
    figure = Figure(layout="constrained")
    with whole_or_nothing(path, overwrite, suffix) as partial:
        if suffix in ANIMATIONS:
            _animate(figure, run, chosen or _spread(len(t), _MOVIE_FRAMES), partial)
        else:
            _draw(figure, run, chosen or _snapshots(len(t))).savefig(partial, dpi=110, bbox_inches="tight")
    return figure


def require_picture(path: PathLike) -> str:
    """The extension of `path`, if it is that of a picture or an animation."""
    known = {*(f".{name}" for name in FigureCanvasBase.get_supported_filetypes()), *ANIMATIONS}
    return _checks.one_of("a picture's extension", Path(path).suffix.lower(), sorted(known))


def _only(run: Frames, fields: str | Sequence[str]) -> Frames:
    groups, keys = run.equation.groups, [fields] if isinstance(fields, str) else list(fields)
    if not keys:
        raise ValueError("fields must name at least one field")
    names = [name for key in keys for name in groups.get(key, [key])]
    known = [*groups, *run.fields]
    return dataclasses.replace(
        run, fields={n: run[_checks.one_of("each of the fields", n, known)] for n in names}
    )


def _caption(run: Frames, frame: int) -> str:
    return _TIMELESS.get(run.scheme, f"t = {run.t[frame]:g}")


def _nearest(t: np.ndarray, times: Sequence[float]) -> list[int]:
    wanted = [_checks.real("each of the times", time) for time in np.atleast_1d(times)]
    if not all(t[0] - 1e-9 * abs(t[0]) <= time <= t[-1] + 1e-9 * abs(t[-1]) for time in wanted):
        raise ValueError(f"times must lie from {t[0]:g} to {t[-1]:g}, not {wanted}")
    return [int(np.abs(t - time).argmin()) for time in wanted]


def _spread(frames: int, most: int) -> list[int]:
    return np.linspace(0, frames - 1, min(frames, most)).round().astype(int).tolist()


def _snapshots(frames: int) -> list[int]:
    """Closer together at first, when a field changes fastest."""
    count = min(frames, _SNAPSHOTS)
    return [k + round((frames - count) * (k / max(count - 1, 1)) ** 2.5) for k in range(count)]


def _draw(figure: Figure, run: Frames, frames: list[int]) -> Figure:
    (_draw_lines if run.grid.ndim == 1 else _draw_snapshots)(figure, run, frames)
    return figure


def _draw_lines(figure: Figure, run: Frames, frames: list[int]) -> None:
    """A row for each field, with its diagram and its profiles. The energy stands beside the first."""
    moves, rows = len(run.t) > 1, len(run.fields)
    curve = moves and run.energy is not None
    layout = _panels(figure, rows, 1 + moves + curve)
    for row, (name, field) in enumerate(run.fields.items()):
        panels = [figure.add_subplot(layout[row, column]) for column in range(1 + moves)]
        if curve and row == 0:
            _draw_energy(figure.add_subplot(layout[0, 2]), run, frames)
        profiles, lines = panels[-1], [as_array(field[frame]) for frame in frames]
        for frame, u in zip(frames, lines, strict=True):
            profiles.plot(run.grid.points(0), u, label=_caption(run, frame))
        _label_profiles(profiles, run.grid, _scale(run, name, lines))
        if row == 0:
            profiles.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        if moves:
            _draw_diagram(panels[0], run, name)


def _draw_snapshots(figure: Figure, run: Frames, frames: list[int]) -> None:
    """A column for each frame, and a row for each field and plane. The energy stands below."""
    planes, curve = _planes(run.grid), len(run.t) > 1 and run.energy is not None
    width = max(_PANEL, 4.5 / len(frames) / len(planes) / len(run.fields))
    heights = [width * _tallness(run.grid, plane) for plane in planes] * len(run.fields) + [1.2] * curve
    figure.set_size_inches(len(frames) * width + 1.4, sum(heights) + 0.5 * len(heights) + 0.3)
    layout = figure.add_gridspec(len(heights), len(frames), height_ratios=heights)
    for number, (name, field) in enumerate(run.fields.items()):
        cuts = [_cuts(as_array(field[frame])) for frame in frames]
        scale, own = _scale(run, name, itertools.chain(*cuts)), []
        for column, frame in enumerate(frames):
            rows = range(number * len(planes), (number + 1) * len(planes))
            own += (panels := [figure.add_subplot(layout[row, column]) for row in rows])
            images = _draw_cuts(panels, run.grid, cuts[column], scale, labelled=column == 0)
            if number == 0:
                panels[0].set_title(_caption(run, frame))
        _draw_scale(images[0], name, own, aspect=20 * len(planes), pad=0.02, shrink=0.9)
    if curve:
        _draw_energy(figure.add_subplot(layout[-1, :]), run, frames)


def _animate(figure: Figure, run: Frames, frames: list[int], path: Path) -> None:
    if not (writer := ANIMATIONS[path.suffix](fps=20 if len(frames) > 40 else 8)).isAvailable():
        raise ValueError("an .mp4 needs the program ffmpeg on the PATH; install it, or write a .gif")
    places, updates = _movie_places(figure, run), []
    moving: list[Artist] = []
    for name in run.fields:
        panels = [figure.add_subplot(next(places)) for _ in range(max(1, len(_planes(run.grid))))]
        updates.append(_field_in_motion(panels, run, name, frames))
        moving += panels[0].lines
    if run.energy is not None:
        t, energy = as_array(run.t), as_array(run.energy)
        _draw_energy(curve := figure.add_subplot(next(places)), run, frames[:1])
        updates.append(lambda frame: curve.lines[-1].set_data(t[[frame]], energy[[frame]]))
        moving.append(curve.lines[-1])
    title = figure.suptitle("t")
    _freeze(figure, [title, *moving])
    with writer.saving(figure, path, dpi=figure.dpi), progress_bar(len(frames), unit="frame") as bar:
        for frame in frames:
            for update in updates:
                update(frame)
            title.set_text(_caption(run, frame))
            writer.grab_frame()
            bar.update()


def _movie_places(figure: Figure, run: Frames) -> Iterator[SubplotSpec]:
    """For the panels of each field, and then for the energy. In 3D each field has a row."""
    fields, curve = len(run.fields), run.energy is not None
    if run.grid.ndim == 3:
        layout = _panels(figure, fields, 3 + curve)
        return itertools.chain((layout[row, k] for row in range(fields) for k in range(3)), [layout[0, -1]])
    rows = math.ceil((fields + curve) / max(_MOVIE_COLUMNS, math.sqrt(fields)))
    layout = _panels(figure, rows, math.ceil((fields + curve) / rows))
    return (layout[k] for k in range(fields + curve))


def _field_in_motion(panels: list[Axes], run: Frames, name: str, frames: list[int]) -> Callable[[int], None]:
    """Draw the first of the `frames`, and return what shows another."""

    def cuts(frame: int) -> list[np.ndarray]:
        return _cuts(as_array(run[name][frame]))

    scale = _scale(run, name, (cut for k in _spread(len(frames), _SCALE_FRAMES) for cut in cuts(frames[k])))
    if run.grid.ndim == 1:
        (line,) = panels[0].plot(run.grid.points(0), *cuts(frames[0]))
        _label_profiles(panels[0], run.grid, scale)
        setters: list[Any] = [line.set_ydata]
    else:
        images = _draw_cuts(panels, run.grid, cuts(frames[0]), scale, labelled=True)
        _draw_scale(images[0], name, panels)
        setters = [image.set_data for image in images]

    def show(frame: int) -> None:
        for setter, cut in zip(setters, cuts(frame), strict=True):
            setter(cut)

    return show


def _freeze(figure: Figure, moving: list[Artist]) -> None:
    """Fix the layout, and turn the ticks and labels into a backdrop. Drawing them takes most of a frame's time."""
    figure.set_dpi(100)
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    for part in moving:
        part.set_visible(False)
    (canvas := FigureCanvasAgg(figure)).draw()
    figure.figimage(np.array(canvas.buffer_rgba()), origin="upper", zorder=-1)
    for part in (part for axes in figure.axes for part in (axes.xaxis, axes.yaxis, axes.patch)):
        part.set_visible(False)
    for part in moving:
        part.set_visible(True)


def _panels(figure: Figure, rows: int, columns: int) -> GridSpec:
    figure.set_size_inches(3.8 * columns, 2.8 * rows + 0.6)
    return figure.add_gridspec(rows, columns)


def _planes(grid: Grid) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(grid.ndim), 2))


def _cuts(u: np.ndarray) -> list[np.ndarray]:
    """The field, or in 3D its slice through the middle in each plane, with rows that run across the picture."""
    return [u.T] if u.ndim < 3 else [u.take(u.shape[axis] // 2, axis).T for axis in (2, 1, 0)]


def _scale(run: Frames, name: str, shown: Iterable[np.ndarray]) -> _Scale:
    """From one phase to the other, or further where the field goes further. Without phases, it fits the field."""
    ends = [(float(u.min()), float(u.max())) for u in shown]
    least, most, equation, phases = (
        min(low for low, _ in ends),
        max(high for _, high in ends),
        run.equation,
        None,
    )
    if isinstance(equation, Equation):
        # A loaded run lacks its Python functions, or they need another device.
        with contextlib.suppress(ValueError, RuntimeError):
            phases = equation.potential.suited_to(torch.tensor([least, most])).phases(equation.conserves_mean)
    middle = (least + most) / 2
    half = max(most - middle, 1e-4 * abs(middle)) or 1.0
    low, high = phases or (middle - half, middle + half)
    beyond = max(0.0, low - least, most - high)
    colours = _PHASES if isinstance(equation, Equation) else _VALUES
    return _Scale(name, colours, Normalize(low - beyond, high + beyond))


def _edges(grid: Grid, axis: int) -> tuple[float, float]:
    points, half = grid.points(axis), grid.spacing[axis] / 2
    return float(points[0]) - half, float(points[-1]) + half


def _aspect(grid: Grid, plane: tuple[int, int]) -> float:
    across, up = (grid.shape[axis] * grid.spacing[axis] for axis in plane)
    return up / across


def _tallness(grid: Grid, plane: tuple[int, int]) -> float:
    """Height over width of a panel: true to scale, unless that would leave a sliver."""
    return min(max(_aspect(grid, plane), 1 / 6), 3)


def _draw_cuts(
    panels: list[Axes], grid: Grid, cuts: list[np.ndarray], scale: _Scale, labelled: bool
) -> list[AxesImage]:
    images = []
    for panel, plane, cut in zip(panels, _planes(grid), cuts, strict=True):
        extent = (*_edges(grid, plane[0]), *_edges(grid, plane[1]))
        stretch = _tallness(grid, plane) / _aspect(grid, plane)
        images.append(
            panel.imshow(cut, scale.colours, scale.norm, origin="lower", extent=extent, aspect=stretch)
        )
        others = [axis for axis in range(grid.ndim) if axis not in plane]
        where = "".join(f"{AXES[a]} = {grid.points(a)[grid.shape[a] // 2]:.3g}\n" for a in others)
        panel.set(xlabel=AXES[plane[0]], ylabel=where + AXES[plane[1]] if labelled else None)
        panel.locator_params(nbins=3)
        panel.tick_params(labelleft=labelled)
    return images


def _label_profiles(panel: Axes, grid: Grid, scale: _Scale) -> None:
    """The axis spans the whole scale, so that the round-off in a uniform field does not look like a pattern."""
    low, high = (float(scale.norm.inverse(share)) for share in (-0.05, 1.05))
    panel.set(xlabel="x", ylabel=scale.name, xlim=grid.bounds[0], ylim=(low, high))


def _draw_diagram(panel: Axes, run: Frames, name: str) -> None:
    frames = _spread(len(run.t), _DIAGRAM_ROWS)
    t, u = as_array(run.t)[frames], np.stack([as_array(run[name][frame]) for frame in frames])
    rows = np.concatenate([t[:1], (t[1:] + t[:-1]) / 2, t[-1:]])
    columns = np.linspace(*_edges(run.grid, 0), run.grid.size + 1)
    scale = _scale(run, name, [u])
    image = panel.pcolorfast(columns, rows, u, cmap=scale.colours, norm=scale.norm)
    panel.set(xlabel="x", ylabel="t")
    _draw_scale(image, name, [panel])


def _draw_scale(image: ScalarMappable, name: str, panels: list[Axes], **placement: Any) -> None:
    low, high = image.get_clim()
    digits = 3 + max(0, round(math.log10(max(-low, high) / (high - low))))
    ticks = [low, (low + high) / 2, high]
    bar = panels[0].figure.colorbar(image, ax=panels, **placement)
    labels = [f"{tick if abs(tick) > 1e-4 * (high - low) else 0:.{digits}g}" for tick in ticks]
    bar.set_ticks(ticks, labels=labels)
    bar.ax.set_title(name, loc="left", pad=10)


def _draw_energy(panel: Axes, run: Frames, marked: list[int]) -> None:
    t, energy = as_array(run.t), as_array(run.energy)
    panel.plot(t, energy, color=_INK)
    panel.plot(t[marked], energy[marked], "o", color="tab:red")
    panel.set(xlabel="t", ylabel="energy")
    panel.spines[["top", "right"]].set_visible(False)
