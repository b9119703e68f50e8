"""Predicts each measured frame from those before it, with a Kalman filter whose gain is diagonal in the modes.

An innovation is a frame less its prediction. Where a shell of modes has the power `S` in the innovations, and the
noise has the variance `σ²`, the best guess of the true field adds `1 - σ²/S` of the innovation to the prediction, and
the innovation counts with the weight `1/S`. NaN marks what was not measured.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.sparse.linalg

from acfast.grid import Grid

Fields = dict[str, np.ndarray]
Advance = Callable[[Fields, float, float], Fields]

_FINEST = 1e-3  # of a field's variation: a smaller innovation may be the solver's error, so it weighs no more


class Shells:
    """The Fourier or cosine modes of a grid, in shells of like wavenumber that each give a fair mean."""

    def __init__(self, grid: Grid, members: int) -> None:
        self._periodic = [a - grid.ndim for a, bc in enumerate(grid.bc) if bc == "periodic"]
        self._walls = [a for a in range(-grid.ndim, 0) if a not in self._periodic]
        self._shape, waves = grid.shape, []
        for axis, n, dx in zip(range(-grid.ndim, 0), grid.shape, grid.spacing, strict=True):
            frequencies = np.fft.rfftfreq if [axis] == self._periodic[-1:] else np.fft.fftfreq
            waves.append((np.arange(n) / (2 * n) if axis in self._walls else frequencies(n)) / dx)
        k2 = np.asarray(sum(k**2 for k in np.ix_(*waves)))
        self.k2: np.ndarray = k2 / (np.max(k2) or 1)
        ordered, least, edges = np.sort(self.k2, None), math.ceil(16 / members), [0]
        while (edge := edges[-1] + max(least, edges[-1] // 3)) + least <= ordered.size:
            edges.append(edge)
        self._shell = np.searchsorted(np.unique(ordered[edges]), self.k2, side="right") - 1

    def power(self, values: np.ndarray) -> np.ndarray:
        """Each mode's mean square over its shell and the batch. For white noise that is its variance."""
        squares = (abs(self._modes(np.nan_to_num(values))) ** 2).reshape(-1, self._shell.size).mean(0)
        means = np.bincount(self._shell.ravel(), squares) / np.bincount(self._shell.ravel())
        return means[self._shell] / (np.isfinite(values).mean() or 1)

    def filtered(self, values: np.ndarray, gain: np.ndarray) -> np.ndarray:
        result = self._modes(np.nan_to_num(values)) * gain
        if self._periodic:
            sizes = [self._shape[axis] for axis in self._periodic]
            result = scipy.fft.irfftn(result, sizes, self._periodic, norm="ortho")
        return scipy.fft.idctn(result, axes=self._walls, norm="ortho")

    def completed(self, values: np.ndarray) -> np.ndarray:
        """`values` with its gaps filled so that the Laplacian is least, within the range of the rest."""
        gaps = np.isnan(values)
        if not gaps.any():
            return values
        apart = [values.size] * (values.ndim - len(self._shape)) + [1] * len(self._shape)
        nearest = scipy.ndimage.distance_transform_edt(gaps, apart, False, True)
        result = values[tuple(nearest)]

        def bending(change: np.ndarray) -> np.ndarray:
            field = np.zeros(values.shape)
            field[gaps] = change
            return self.filtered(field, self.k2**2)[gaps]

        operator = scipy.sparse.linalg.LinearOperator((gaps.sum(),) * 2, bending, dtype=float)
        result[gaps] -= scipy.sparse.linalg.cg(
            operator, self.filtered(result, self.k2**2)[gaps], maxiter=300
        )[0]
        return result.clip(np.nanmin(values), np.nanmax(values))

    def _modes(self, values: np.ndarray) -> np.ndarray:
        modes = scipy.fft.dctn(values, axes=self._walls, norm="ortho")
        return scipy.fft.rfftn(modes, axes=self._periodic, norm="ortho") if self._periodic else modes


def noise_variance(values: np.ndarray, ndim: int) -> float:
    """An upper bound on that of the white noise in `values`, which is sharp if the rest is smooth.

    Differences of order `n` multiply the variance of such noise by `C(2n, n)`, and all but remove the rest.
    """
    estimates = []
    for axis in range(-ndim, 0):
        differences = values
        for order in range(min(7, values.shape[axis])):
            if count := np.isfinite(differences).sum():
                variance = np.nansum(differences**2) / count / math.comb(2 * order, order)
                estimates.append(
                    (variance * (1 + 8 / math.sqrt(count)) if count > 30 or not order else math.inf, variance)
                )
            differences = np.diff(differences, axis=axis)
    return float(min(estimates, default=(0, 0))[1])


@dataclasses.dataclass
class Filter:
    """The measured frames, and what is known so far of how to trust them.

    Attributes:
        frames: By field, `(frames, *batch, *grid.shape)`.
        known: The starts that are exact. The first frame serves for the other fields.
        is_first_exact: Whether that frame is taken to be free of noise.
    """

    grid: Grid
    times: np.ndarray
    frames: Fields
    known: Fields
    evolving: tuple[str, ...]
    is_first_exact: bool = False

    def __post_init__(self) -> None:
        shape = next(iter(self.frames.values())).shape[1:]
        self.batch = shape[: -self.grid.ndim]
        self._shells = shells = Shells(self.grid, math.prod(self.batch))
        self._first = {f: shells.completed(self.frames[f][0]) for f in self.evolving if f not in self.known}
        # Gaps in the start spoil the first prediction, so that frame only corrects it, if it can be spared.
        measured = np.flatnonzero(
            sum(np.isfinite(y[1:]).reshape(len(y) - 1, -1).any(1) for y in self.frames.values())
        )
        is_patchy = any(np.isnan(self.frames[f][0]).mean() > 0.01 for f in self._first)
        self._counted = measured[1:] if is_patchy and len(measured) > 2 else measured
        self._scales = {f: float(np.nanstd(y) or np.nanmax(abs(y)) or 1) for f, y in self.frames.items()}
        self._ceiling = {f: noise_variance(y[1:], self.grid.ndim) for f, y in self.frames.items()}
        self.variances = dict(self._ceiling)
        self._bounds: dict[int, Fields] = {}
        # Without innovations to go by, restart from all of each frame that stands above the noise.
        self._gains = {
            f: [self._gain(self._variation(frame), f) for frame in y[1:]] for f, y in self.frames.items()
        }
        self._weights = {f: [np.array(1 / self._scales[f])] * (len(y) - 1) for f, y in self.frames.items()}
        self._weigh_first()

    def tune(self, innovations: Fields) -> None:
        """Set the noise, the gains and the weights from the `innovations` of one copy."""
        for f, each in innovations.items():
            self.variances[f] = variance = min(self._ceiling[f], noise_variance(each, self.grid.ndim))
            for k, innovation in enumerate(each):
                # An error that neither grows nor decays, as in the place of an interface, is best averaged.
                self._gains[f][k] = self._gain(innovation, f).clip(
                    1 / (k + 2) if self._first and not self.is_first_exact else 0
                )
                power = self._shells.power(innovation).clip(variance) + (_FINEST * self._scales[f]) ** 2
                self._weights[f][k] = power**-0.5
        self._weigh_first()

    def innovations(self, advance: Advance, copies: int, rng: np.random.Generator | None = None) -> Fields:
        """By field, `(frames - 1, copies, *batch, *grid.shape)`. With `rng`, each copy gains noise of its own."""
        shape = (copies, *self.batch, *self.grid.shape)

        def noise(variance: float) -> np.ndarray:
            return rng.normal(0, math.sqrt(variance), shape) if rng else np.zeros(())

        state = dict(self.known)
        for f, first in self._first.items():
            variance, gain = (0.0, np.ones(())) if self.is_first_exact else self._first_gains[f]
            state[f] = (
                first + self._shells.filtered(first - self._mean(first), gain - 1) if variance else first
            )
            if rng:  # the error that remains in such a guess
                state[f] = state[f] + self._shells.filtered(
                    noise(variance), np.sqrt(np.where(self._shells.k2, gain, 1))
                )
        result = {f: np.empty((len(self.times) - 1, *shape)) for f in self.frames}
        for k in range(len(self.times) - 1):
            state = self._predict(advance, {f: np.broadcast_to(u, shape) for f, u in state.items()}, k)
            for f, y in self.frames.items():
                result[f][k] = y[k + 1] + noise(self.variances[f]) - state[f]
                if f in self.evolving:
                    state[f] = state[f] + self._shells.filtered(self._spread(result[f][k]), self._gains[f][k])
        return result

    def residuals(self, innovations: Fields) -> np.ndarray:
        """The weighted innovations at the measured points, `(copies, points)`."""
        parts = [
            self._shells.filtered(innovations[f][k], self._weights[f][k])[:, seen]
            for f, k, seen in self._seen()
        ]
        return np.concatenate(parts, 1)

    def squares(self, innovations: Fields) -> np.ndarray:
        """For each field, the mean square of those that count, relative to the field's variation."""
        parts = ((innovations[f][self._counted] / scale) ** 2 for f, scale in self._scales.items())
        return np.array([np.nansum(part) / (np.isfinite(part).sum() or 1) for part in parts])

    def noise_squares(self) -> np.ndarray:
        """What the noise of the frames themselves adds to those."""
        return np.array([self.variances[f] / scale**2 for f, scale in self._scales.items()])

    def tiles(self, count: int) -> np.ndarray:
        """For each of the `residuals`, which of about `count` blocks of the members and the grid it lies in."""
        members, long_axes = math.prod(self.batch), max(1, sum(n >= 8 for n in self.grid.shape))
        cuts = math.ceil((count / members) ** (1 / long_axes))
        labels = np.arange(members).reshape(self.batch)
        for n in self.grid.shape:
            labels = labels[..., None] * cuts + np.arange(n) * (cuts if n >= 8 else 1) // n
        return np.concatenate([labels[seen] for _, _, seen in self._seen()])

    def _predict(self, advance: Advance, state: Fields, k: int) -> Fields:
        """Noise may carry a field out of the domain of a logarithm. Then its tails are cut, now and from now on."""
        bounds, tails = self._bounds.get(k, {}), [0.15, 0.05, 1e-2, 2e-3, 3e-4]
        while True:
            try:
                clipped = {f: u.clip(*bounds[f]) if f in bounds else u for f, u in state.items()}
                result = advance(clipped, *self.times[k : k + 2])
            except ValueError:
                if not tails:
                    raise
                tail, noisy = (
                    tails.pop(),
                    (self._first if k == 0 else self.frames).keys() & set(self.evolving),
                )
                bounds = {f: np.quantile(clipped[f], [tail, 1 - tail]) for f in noisy}
            else:
                self._bounds[k] = bounds
                return result

    def _spread(self, innovation: np.ndarray) -> np.ndarray:
        """A gap takes the mean of the measured points beside it."""
        if not (gaps := np.isnan(innovation)).any():
            return innovation
        modes = ["wrap" if bc == "periodic" else "reflect" for bc in self.grid.bc]
        sums, shares = (
            scipy.ndimage.gaussian_filter(values, 0.7, mode=modes, axes=range(-self.grid.ndim, 0))
            for values in (np.nan_to_num(innovation), 1.0 - gaps[:1])
        )
        return np.where(gaps, sums / (shares + 0.01), innovation)

    def _seen(self) -> Iterator[tuple[str, int, np.ndarray]]:
        return ((f, k, np.isfinite(y[k + 1])) for f, y in self.frames.items() for k in self._counted)

    def _weigh_first(self) -> None:
        """Its prediction is its mean. Left whole, its noise would grow, and a fit would slow the growth."""
        self._first_gains: dict[str, tuple[float, np.ndarray]] = {}
        for f, first in self._first.items():
            variance = min(self.variances[f], 2 * noise_variance(self.frames[f][0], self.grid.ndim))
            power = self._shells.power(first - self._mean(first))
            self._first_gains[f] = variance, _share_of_signal(power, variance)

    def _gain(self, innovation: np.ndarray, f: str) -> np.ndarray:
        return _share_of_signal(self._shells.power(innovation), self.variances[f])

    def _variation(self, frame: np.ndarray) -> np.ndarray:
        return frame - np.nanmean(frame) if np.isfinite(frame).any() else frame

    def _mean(self, field: np.ndarray) -> np.ndarray:
        return field.mean(tuple(range(-self.grid.ndim, 0)), keepdims=True)


def _share_of_signal(power: np.ndarray, variance: float) -> np.ndarray:
    return 1 - variance / power.clip(variance or 1)
