"""Pictures and animations of one trajectory. The first axis runs to the right, and the second upward."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
from matplotlib.image import AxesImage

from acfast import _checks
from acfast._frames import AXES, UNCONVERGED, Frames, as_array
from acfast._output import PathLike, whole_or_nothing
from acfast._progress import progress_bar
from acfast.grid import Grid

ANIMATIONS = {".gif": animation.PillowWriter, ".mp4": animation.FFMpegWriter}

_COLOURS, _INK = "RdBu_r", "0.15"
_TIMELESS = {"steady-state": "steady state", "scadnn": "steady state", UNCONVERGED: "not converged"}
_PANEL = 2.3  # inches
_SNAPSHOTS, _MOVIE_FRAMES, _DIAGRAM_ROWS = 4, 200, 1000


def plot(run: Frames, path: PathLike | None, times: Sequence[float] | None, overwrite: bool) -> Figure:
    """`Solution.plot`, for a run with no batch axis. Only the frames that it shows are read."""
    t = as_array(run.t)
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
    t = as_array(run.t)
    if run.grid.ndim == 1:
        panels = _panels(figure, 3 if len(t) > 1 else 1)
        profiles, lines = panels[len(t) > 1], [as_array(run.u[frame]) for frame in frames]
        for frame, u in zip(frames, lines, strict=True):
            profiles.plot(run.grid.points(0), u, label=_caption(run, frame))
        _label_profiles(profiles, run.grid, _scale(run, lines))
        profiles.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        if len(t) > 1:
            _draw_diagram(panels[0], run)
            _draw_energy(panels[2], run, frames)
        return figure

    cuts = [_cuts(as_array(run.u[frame])) for frame in frames]
    scale = _scale(run, list(itertools.chain(*cuts)))
    rows, curve = len(cuts[0]), len(t) > 1
    width = max(_PANEL, 4.5 / len(frames) / rows)
    heights = [width * _tallness(run.grid, plane) for plane in _planes(run.grid)] + [1.2] * curve
    figure.set_size_inches(len(frames) * width + 1.4, sum(heights) + 0.5 * len(heights) + 0.3)
    layout = figure.add_gridspec(len(heights), len(frames), height_ratios=heights)
    for column, frame in enumerate(frames):
        panels = [figure.add_subplot(layout[row, column]) for row in range(rows)]
        images = _draw_cuts(panels, run.grid, cuts[column], scale, labelled=column == 0)
        panels[0].set_title(_caption(run, frame))
    _draw_scale(images[0], figure.axes, aspect=20 * rows, pad=0.02, shrink=0.9)
    if curve:
        _draw_energy(figure.add_subplot(layout[-1, :]), run, frames)
    return figure


def _animate(figure: Figure, run: Frames, frames: list[int], path: Path) -> None:
    if not (writer := ANIMATIONS[path.suffix](fps=20 if len(frames) > 40 else 8)).isAvailable():
        raise ValueError("an .mp4 needs the program ffmpeg on the PATH; install it, or write a .gif")
    t, energy, grid = as_array(run.t), as_array(run.energy), run.grid
    samples = [_cuts(as_array(run.u[frames[k]])) for k in _spread(len(frames), 8)]
    scale = _scale(run, list(itertools.chain(*samples)))
    *panels, curve = _panels(figure, len(samples[0]) + 1)
    if grid.ndim == 1:
        (line,) = panels[0].plot(grid.points(0), samples[0][0])
        _label_profiles(panels[0], grid, scale)
        show: list[Any] = [line.set_ydata]
    else:
        images = _draw_cuts(panels, grid, samples[0], scale, labelled=True)
        _draw_scale(images[0], panels)
        show = [image.set_data for image in images]
    _draw_energy(curve, run, frames[:1])
    title = figure.suptitle("t")
    _freeze(figure, [title, curve.lines[-1], *panels[0].lines])
    with writer.saving(figure, path, dpi=figure.dpi), progress_bar(len(frames), unit="frame") as bar:
        for frame in frames:
            for update, cut in zip(show, _cuts(as_array(run.u[frame])), strict=True):
                update(cut)
            curve.lines[-1].set_data(t[[frame]], energy[[frame]])
            title.set_text(_caption(run, frame))
            writer.grab_frame()
            bar.update()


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


def _panels(figure: Figure, count: int) -> list[Axes]:
    figure.set_size_inches(3.8 * count, 3.4)
    return [figure.add_subplot(1, count, k + 1) for k in range(count)]


def _planes(grid: Grid) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(grid.ndim), 2))


def _cuts(u: np.ndarray) -> list[np.ndarray]:
    """The field, or in 3D its slice through the middle in each plane, with rows that run across the picture."""
    return [u.T] if u.ndim < 3 else [u.take(u.shape[axis] // 2, axis).T for axis in (2, 1, 0)]


def _scale(run: Frames, fields: list[np.ndarray]) -> Normalize:
    """From one phase to the other, or further where the fields go further. Without phases, it fits the fields."""
    least, most = min(float(u.min()) for u in fields), max(float(u.max()) for u in fields)
    try:
        potential = run.equation.potential.suited_to(torch.tensor([least, most]))
        phases = potential.phases(run.equation.conserves_mean)
    except (ValueError, RuntimeError):  # a loaded run lacks its Python functions, or they need another device
        phases = None
    middle = (least + most) / 2
    half = max(most - middle, 1e-4 * abs(middle)) or 1.0
    low, high = phases or (middle - half, middle + half)
    beyond = max(0.0, low - least, most - high)
    return Normalize(low - beyond, high + beyond)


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
    panels: list[Axes], grid: Grid, cuts: list[np.ndarray], scale: Normalize, labelled: bool
) -> list[AxesImage]:
    images = []
    for panel, plane, cut in zip(panels, _planes(grid), cuts, strict=True):
        extent = (*_edges(grid, plane[0]), *_edges(grid, plane[1]))
        stretch = _tallness(grid, plane) / _aspect(grid, plane)
        images.append(panel.imshow(cut, _COLOURS, scale, origin="lower", extent=extent, aspect=stretch))
        others = [axis for axis in range(grid.ndim) if axis not in plane]
        where = "".join(f"{AXES[a]} = {grid.points(a)[grid.shape[a] // 2]:.3g}\n" for a in others)
        panel.set(xlabel=AXES[plane[0]], ylabel=where + AXES[plane[1]] if labelled else None)
        panel.locator_params(nbins=3)
        panel.tick_params(labelleft=labelled)
    return images


def _label_profiles(panel: Axes, grid: Grid, scale: Normalize) -> None:
    """`u` spans both phases, so that the round-off in a uniform field does not look like a pattern."""
    low, high = (float(scale.inverse(share)) for share in (-0.05, 1.05))
    panel.set(xlabel="x", ylabel="u", xlim=grid.bounds[0], ylim=(low, high))


def _draw_diagram(panel: Axes, run: Frames) -> None:
    frames = _spread(len(run.t), _DIAGRAM_ROWS)
    t, u = as_array(run.t)[frames], np.stack([as_array(run.u[frame]) for frame in frames])
    rows = np.concatenate([t[:1], (t[1:] + t[:-1]) / 2, t[-1:]])
    columns = np.linspace(*_edges(run.grid, 0), run.grid.size + 1)
    image = panel.pcolorfast(columns, rows, u, cmap=_COLOURS, norm=_scale(run, [u]))
    panel.set(xlabel="x", ylabel="t")
    _draw_scale(image, [panel])


def _draw_scale(image: ScalarMappable, panels: list[Axes], **placement: Any) -> None:
    low, high = image.get_clim()
    digits = 3 + max(0, round(math.log10(max(-low, high) / (high - low))))
    middle = (low + high) / 2
    ticks = [low, middle if abs(middle) > 1e-6 * (high - low) else 0.0, high]
    bar = panels[0].figure.colorbar(image, ax=panels, ticks=ticks, format=f"%.{digits}g", **placement)
    bar.set_label("u", rotation=0)


def _draw_energy(panel: Axes, run: Frames, marked: list[int]) -> None:
    t, energy = as_array(run.t), as_array(run.energy)
    panel.plot(t, energy, color=_INK)
    panel.plot(t[marked], energy[marked], "o", color="tab:red")
    panel.set(xlabel="t", ylabel="energy")
    panel.spines[["top", "right"]].set_visible(False)
