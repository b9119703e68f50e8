"""Seeded problems, each in two forms: in reduced units for the reference, and in a user's units for acfast.

In reduced units the wells lie near ±1, an interface is about 1 wide, and the mixture separates at a rate of about 1.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import reference
import torch

import acfast as ac

AXES = "xyz"


@dataclasses.dataclass(frozen=True)
class Units:
    """`u = offset + scale v`, and the units of length, energy density and time."""

    offset: float = 0.0
    scale: float = 1.0
    length: float = 1.0
    energy: float = 1.0
    time: float = 1.0

    def field(self, v):
        return self.offset + self.scale * v

    def reduced(self, u):
        return (u - self.offset) / self.scale


@dataclasses.dataclass(frozen=True)
class Bulk:
    """A potential: `F`, `F'` and `F''` in reduced units, and a function that gives it to acfast in any `Units`.

    Attributes:
        farthest: How far from zero, in units of their half distance, the wells may be put.
        placed: The offset and the scale, if a logarithm fixes them. The reduced field then stays inside ±1.
    """

    name: str
    derivatives: tuple[Callable, Callable, Callable]
    build: Callable
    farthest: float = 1000.0
    placed: tuple[float, float] | None = None

    @property
    def concavity(self):
        return -self.derivatives[2](np.linspace(-0.9, 0.9, 181)).min()

    @property
    def well(self):
        """The upper one."""
        v = np.tanh(np.linspace(0.1, 9, 2000)) if self.placed else np.linspace(0.6, 1.4, 2000)
        return v[self.derivatives[0](v).argmin()]


@dataclasses.dataclass(frozen=True)
class Source:
    """`amplitude × pattern(x) × signal(t)` in reduced units. `text` says the same, in `T` and `X`."""

    amplitude: float
    pattern: Callable
    signal: Callable
    text: str
    breaks: tuple[float, ...]
    is_formula: bool


def pick(rng, **weights):
    shares = np.array(list(weights.values()), float)
    return str(rng.choice(list(weights), p=shares / shares.sum()))


def spread(rng, low, high):
    """A number of three digits, whose logarithm is uniform."""
    return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.3g}")


def uniform(rng, low, high):
    return float(f"{rng.uniform(low, high):.3g}")


def _polynomial(name, farthest, *coefficients):
    def build(units):
        v = np.polynomial.Polynomial([-units.offset / units.scale, 1 / units.scale])
        return ac.Polynomial((units.energy * np.polynomial.Polynomial(coefficients)(v)).coef.tolist())

    return Bulk(f"{name} Polynomial{coefficients}", reference.polynomial(*coefficients), build, farthest)


def _function(name, derivatives, function):
    def build(units):
        return ac.Potential(lambda u: units.energy * function(units.reduced(u)))

    return Bulk(f"Potential({name})", derivatives, build)


def _double_well(units):
    return ac.DoubleWell((units.field(-1), units.field(1)), units.energy / 4)


def _flory_huggins(theta):
    def build(units):
        return ac.FloryHuggins(theta * units.energy, units.energy)

    return Bulk(f"FloryHuggins({theta}, 1)", reference.flory_huggins(theta, 1), build, placed=(0, 1))


def _regular_solution(chi):
    def build(units):
        return ac.Potential(
            lambda c: units.energy * (c * c.log() + (1 - c) * (1 - c).log() + chi * c * (1 - c))
        )

    derivatives = reference.flory_huggins(1, chi / 2)
    return Bulk(f"Potential(regular solution, chi={chi})", derivatives, build, placed=(0.5, 0.5))


def draw_bulk(rng):
    match pick(
        rng, well=30, tilted=10, sextic=8, shallow=9, deep=10, regular=13, quartic=6, cosine=5, soft=5
    ):
        case "well":
            return Bulk("DoubleWell", reference.DOUBLE_WELL, _double_well)
        case "tilted":
            return _polynomial("tilted", 30, 0.25, uniform(rng, -0.2, 0.2), -0.5, 0, 0.25)
        case "sextic":
            share = uniform(rng, -0.5, 0.8)
            return _polynomial("sextic", 3, 0, 0, -0.5, 0, share / 4, 0, (1 - share) / 6)
        case "shallow":
            return _flory_huggins(uniform(rng, 0.5, 0.95))
        case "deep":
            return _flory_huggins(uniform(rng, 0.18, 0.4))
        case "regular":
            return _regular_solution(uniform(rng, 2.2, 5))
        case "quartic":
            return _function("quartic", reference.DOUBLE_WELL, lambda v: (v * v - 1) ** 2 / 4)
        case "cosine":
            derivatives = (
                lambda v: np.cos(np.pi * v) / np.pi**2,
                lambda v: -np.sin(np.pi * v) / np.pi,
                lambda v: -np.cos(np.pi * v),
            )
            return _function("cosine", derivatives, lambda v: torch.cos(math.pi * v) / math.pi**2)
        case _:
            derivatives = (
                lambda v: (v * v - np.logaddexp(2 * v, -2 * v)) / 2,
                lambda v: v - np.tanh(2 * v),
                lambda v: 2 * np.tanh(2 * v) ** 2 - 1,
            )
            return _function("log cosh", derivatives, lambda v: (v * v - (2 * v).cosh().log()) / 2)


def draw_units(rng, bulk):
    offset, scale = bulk.placed or (0.0, 1.0)
    if not bulk.placed and rng.random() < 0.5:
        scale = spread(rng, 1e-3, 1e4) if rng.random() < 0.5 else 0.5
        offset = scale * float(
            rng.choice([0, 1, 1, -spread(rng, 1, bulk.farthest), spread(rng, 1, bulk.farthest)])
        )
    if rng.random() < 0.6:
        return Units(offset, scale)
    return Units(offset, scale, spread(rng, 1e-10, 1e-3), spread(rng, 1e-3, 1e10), spread(rng, 1e-9, 1e6))


def draw_grid(rng, bulk, is_large):
    def boundary():
        values = [round(bulk.well * rng.choice([-1, 1, rng.uniform(-1, 1)]), 6) for _ in range(2)]
        kinds = ["periodic", "neumann", "dirichlet", ac.Dirichlet(*map(float, values))]
        return kinds[rng.choice(4, p=[0.35, 0.35, 0.08, 0.22])]

    ndim = 1 if is_large else int(rng.choice([1, 2, 3], p=[0.76, 0.17, 0.07]))
    least, most = (160, 320) if is_large else {1: (12, 96), 2: (5, 14), 3: (3, 6)}[ndim]
    shape = rng.integers(least, most + 1, ndim).tolist()
    finest = 0.1 if ndim == 1 and not is_large else 0.6
    spacing = [spread(rng, finest, 1) for _ in shape]
    return ac.Grid(shape, bc=[boundary() for _ in shape], spacing=spacing, spectral=bool(rng.random() < 0.25))


def draw_start(rng, kind, grid, bulk, faintest):
    """A description, and the flattened field."""
    x, sides = np.array(reference.coords(grid)), np.array([high for _, high in grid.bounds])
    mean = float(rng.choice([0, uniform(rng, -0.5, 0.5), uniform(rng, -0.9, 0.9)]))

    def distance():
        return np.linalg.norm(x - (rng.random(grid.ndim) * sides)[:, None], axis=0)

    def waves():
        wavenumbers = rng.normal(size=(6, grid.ndim)) * np.maximum(spread(rng, 0.2, 1), 3 / sides)
        total = np.cos(wavenumbers @ x + rng.uniform(0, 7, (6, 1))).sum(0)
        return total / np.abs(total).max()

    match kind:
        case "noise" | "smooth" | "tiny":
            amplitude = spread(rng, faintest, max(1e-3, faintest)) if kind == "tiny" else spread(rng, 0.03, 1)
            is_rough = kind == "noise" or (kind == "tiny" and rng.random() < 0.5)
            v = mean + amplitude * (rng.uniform(-1, 1, grid.size) if is_rough else waves())
            kind = f"{'noise' if is_rough else 'waves'} of {amplitude} about {mean}"
        case "fronts":
            width = spread(rng, 0.1, 3)
            radii = rng.uniform(0.15, 0.45, rng.integers(1, 3)) * sides.max()
            v = math.prod(np.tanh((distance() - radius) / width) for radius in radii)
            kind = f"fronts of width {width}"
        case "bump":
            height, has_front = uniform(rng, 0.3, 2), rng.random() < 0.5
            v = height * np.exp(-((distance() / uniform(rng, 1, 4)) ** 2)) - 1
            v = np.maximum(v, np.tanh((x[0] - rng.uniform(0.5, 0.9) * sides[0]) / 2**0.5)) if has_front else v
            kind = f"a bump of {height}" + " and a front" * has_front
        case _:
            v, kind = np.full(grid.size, mean), f"uniformly {mean}"
    return kind, bulk.well * (v.clip(-1, 1) if bulk.placed else v)


def draw_source(rng, kind, duration, grid, bulk):
    is_formula = kind == "late pulse" or rng.random() < 0.6
    amplitude = float(rng.choice([-1, 1])) * spread(rng, 1e-3, 0.6)
    at = duration * uniform(rng, 0.05, 0.9)
    # Nothing tells a solver where the pulse of a Python function lies, so that one lasts a fair part of the run.
    width = duration * (spread(rng, 1e-4, 0.03) if is_formula else spread(rng, 0.03, 0.1))
    rate = spread(rng, 1, 30) / duration
    signal, text, breaks = {
        "constant": (lambda t: 1.0, "1", ()),
        "smooth": (lambda t: math.sin(rate * t), f"sin({rate} * T)", ()),
        "ramp": (lambda t: min(t / at, 1), f"min(T / {at}, 1)", (at,)),
        "jump": (lambda t: float(t > at), f"(T > {at})", (at,)),
        "square": (
            lambda t: math.copysign(1, math.cos(rate * t)),
            f"sign(cos({rate} * T))",
            tuple((k + 0.5) * math.pi / rate for k in range(10)),
        ),
        "pulse": (
            lambda t: float(at < t < at + width),
            f"((T > {at}) & (T < {at + width}))",
            (at, at + width),
        ),
        "gaussian": (
            lambda t: math.exp(-(((t - at) / width) ** 2)),
            f"exp(-((T - {at}) / {width})^2)",
            (at - 6 * width, at - width, at + 6 * width),
        ),
    }[kind.removeprefix("late ")]
    if kind.endswith(("pulse", "gaussian")) and not bulk.placed:
        amplitude = math.copysign(spread(rng, 0.05, 2) * max(1, 1 / width), amplitude)
    side = grid.bounds[0][1]
    centre, wavenumber = uniform(rng, 0, side), spread(rng, 2, 12) / side
    pattern, shape = [
        (lambda x: 1.0, "1"),
        (lambda x: np.cos(wavenumber * x), f"cos({wavenumber} * X)"),
        (lambda x: np.exp(-(((x - centre) / 3) ** 2)), f"exp(-((X - {centre}) / 3)^2)"),
    ][rng.integers(3)]
    return Source(amplitude, pattern, signal, f"{amplitude} * {text} * {shape}", breaks, is_formula)


class Case:
    """Problem number `index`, which depends on nothing else.

    Attributes:
        is_steady: Whether it is one for `steady_state`.
        times: Those of the frames, in reduced units and from zero.
        u0: The start that acfast gets.
        starts: The same for each member, flattened and in reduced units.
    """

    def __init__(self, index):
        rng = np.random.default_rng([2024, index])
        self.index, self.is_steady = index, index % 5 == 4
        self.kind = pick(rng, **{"allen-cahn": 5, "conserved": 2, "cahn-hilliard": 3})
        self.dtype = np.dtype(pick(rng, float32=1, float64=1))
        self.bulk = draw_bulk(rng)
        self.units = draw_units(rng, self.bulk)
        start = pick(rng, noise=5, smooth=4, fronts=4, bump=2, tiny=3, uniform=2)
        self.grid = draw_grid(rng, self.bulk, is_large=start == "bump" and not self.is_steady)
        self._draw_members(rng, start)
        self._draw_times(rng, start)
        self._draw_source(rng, start)

    def _draw_members(self, rng, start):
        count = int(rng.choice([1, 2, 3], p=[0.86, 0.1, 0.04]))
        concavity = self.bulk.concavity
        self.eps = concavity**0.5 * np.array([1, *(spread(rng, 1, 2) for _ in range(count - 1))])
        self.mobility = np.array([1, *(spread(rng, 0.01, 30) for _ in range(count - 1))]) / concavity
        round_off = np.finfo(self.dtype).eps * (1 + abs(self.units.offset) / self.units.scale)
        kinds = [start, *(pick(rng, noise=1, smooth=1, fronts=1, tiny=1) for _ in range(count - 1))]
        drawn = [draw_start(rng, kind, self.grid, self.bulk, max(1e-6, 300 * round_off)) for kind in kinds]
        self._start_names, fields = zip(*drawn, strict=True)
        u0 = self.units.field(np.array(fields)).astype(self.dtype)
        self.starts = self.units.reduced(u0.astype(float))
        self.u0 = u0.reshape(*[count] * (count > 1), *self.grid.shape)

    def _draw_times(self, rng, start):
        is_long = rng.random() < (0.3 if start in ("fronts", "bump", "uniform") else 0.1)
        duration = spread(rng, 30, 1e4) if is_long else spread(rng, 0.02 if rng.random() < 0.2 else 1, 30)
        intervals = int(rng.choice([1, 3, 10, 40, 400], p=[0.2, 0.2, 0.3, 0.24, 0.06]))
        self.times = np.linspace(0, duration, intervals + 1)
        self._save_every = duration * self.units.time / intervals
        is_late = rng.random() < 0.15 and not self.is_steady
        self._first_frame = intervals * int(spread(rng, 1, 1e5)) if is_late else 0

    def _draw_source(self, rng, start):
        none = 2 if start == "uniform" else 14
        if self.is_steady:
            kind = pick(rng, none=none, constant=5, **{"late pulse": 3})
        else:
            kind = pick(rng, none=none, constant=2, smooth=2, ramp=1, jump=3, square=1, pulse=3, gaussian=2)
        is_free = kind == "none" or self.kind == "cahn-hilliard"
        duration = spread(rng, 3, 300) if self.is_steady else float(self.times[-1])
        self.source = None if is_free else draw_source(rng, kind, duration, self.grid, self.bulk)
        if self.source and self.is_steady and "cosine" in self.bulk.name and kind == "constant":
            self.source = None  # it could drive the field over barrier after barrier for ever

    def __str__(self):
        source = self.source and f"{'Formula' if self.source.is_formula else 'function'} {self.source.text}"
        frames = f"{len(self.times)} frames to {self.times[-1]:g}, from frame {self._first_frame}"
        return (
            f"case {self.index}: {'steady state' if self.is_steady else frames}; {self.kind}; {self.dtype}; "
            f"{self.bulk.name}; shape {self.grid.shape}, spacing {self.grid.spacing}, bc {self.grid.bc}"
            f"{', spectral' * self.grid.spectral}; eps {self.eps.round(3)}, mobility {self.mobility.round(3)}; "
            f"from {' | '.join(self._start_names)}; source {source}; {self.units}"
        )

    def problems(self):
        """The reference's form, for each member."""
        forcing = {}
        if source := self.source:
            pattern = self._strength * source.amplitude * source.pattern(reference.coords(self.grid)[0])
            forcing = {"source": lambda t: source.signal(t) * pattern, "breaks": source.breaks}
        return [
            reference.Problem(self.kind, self.grid, eps, mobility, self.bulk.derivatives, **forcing)
            for eps, mobility in zip(self.eps, self.mobility, strict=True)
        ]

    @property
    def _strength(self):
        """The source is scaled to the least mobile member, which it would otherwise push far from the wells."""
        return float(self.mobility.min() / self.mobility[0])

    def arguments(self):
        """The equation, the grid and the start, as acfast gets them."""
        units = self.units
        eps = self.eps * units.length * units.energy**0.5 / units.scale
        mobility = self.mobility * units.scale**2 / (units.energy * units.time)
        eps, mobility = (p if len(p) > 1 else float(p[0]) for p in (eps, mobility))
        if self.kind == "cahn-hilliard":
            equation = ac.CahnHilliard(eps, mobility * units.length**2, self.bulk.build(units))
        else:
            source = self.source and self._source_in_units()
            equation = ac.AllenCahn(eps, mobility, self.bulk.build(units), source, self.kind == "conserved")
        walls = [ac.Dirichlet() if bc == "dirichlet" else bc for bc in self.grid.bc]
        bc = [
            b if isinstance(b, str) else ac.Dirichlet(units.field(b.low), units.field(b.high)) for b in walls
        ]
        spacing = [dx * units.length for dx in self.grid.spacing]
        return (
            equation,
            ac.Grid(self.grid.shape, bc=bc, spacing=spacing, spectral=self.grid.spectral),
            self.u0,
        )

    def schedule(self):
        """The times, as `simulate` gets them."""
        first, every = self._first_frame, self._save_every
        return {"t_start": first * every, "t_end": (first + len(self.times) - 1) * every, "save_every": every}

    def _source_in_units(self):
        source, units, t_start = self.source, self.units, self.schedule()["t_start"]
        size = self._strength * units.scale / units.time
        if source.is_formula:
            time = "t" if (t_start, units.time) == (0, 1) else f"((t - {t_start}) / {units.time})"
            text = source.text.replace("T", time).replace("X", f"(x / {units.length})")
            return ac.data.Formula(f"{size} * {text}", ("t", *AXES[: self.grid.ndim]))
        size *= source.amplitude
        if self.is_steady:
            return lambda t, x, *_: size * source.pattern(x.numpy() / units.length)
        return lambda t, x, *_: (
            size * source.signal((float(t) - t_start) / units.time) * source.pattern(x.numpy() / units.length)
        )
