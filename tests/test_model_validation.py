"""Typed models beside closed forms and published benchmarks. With `-s`, the tests print what they measure."""

import math

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.signal
import torch

import acfast as ac
from acfast.data.model_files import read_model_file
from acfast.data.starts import Starts

SQUARED = "dot(grad(c), grad(c))"


def shown(name, value):
    print(f"\n{name}: {np.array2string(np.asarray(value), precision=6)}")
    return value


def coords(grid):
    return [x.numpy() for x in grid.coords()]


def growth_rates(model, grid, mean, waves, t_end):
    """Those of a faint cosine of each wavenumber, each in a member of its own."""
    modes = np.cos(np.outer(waves, *coords(grid)))
    u = ac.simulate(model, grid, mean + 1e-6 * modes, t_end, rtol=1e-6).u
    first, last = np.einsum("kfx,kx->fk", u - mean, modes)
    return np.log(last / first) / t_end


@pytest.mark.parametrize("spectral", [False, True])
def test_the_linear_stage_with_a_varying_mobility(spectral):
    grid, k, c = ac.Grid(64, spacing=1, spectral=spectral), 2 * np.pi / 64 * np.array([1, 4, 6, 9, 12]), 0.4
    k2 = k**2 if spectral else 4 * np.sin(k / 2) ** 2
    exact = -4 * c * (1 - c) * k2 * (1 / (c * (1 - c)) - 2 * 2.8 + 2 * k2)
    rates = growth_rates(ac.Model.load("regular-solution"), grid, c, k, 1)
    assert shown("linear stage", abs(rates / exact - 1).max()) < 1e-4


def test_ohta_kawasaki_modes():
    grid, k, m = ac.Grid(64, spacing=1, spectral=True), 2 * np.pi / 64 * np.array([1, 4, 7, 9, 12]), 0.2
    rates = growth_rates(ac.Model.load("ohta-kawasaki"), grid, m, k, 2)
    assert shown("Ohta-Kawasaki", abs(rates / ((1 - 3 * m**2) * k**2 - k**4 - 0.06) - 1).max()) < 1e-4


def test_conserved_phases_lie_on_the_common_tangent():
    def f(c):
        return c * np.log(c) + (1 - c) * np.log(1 - c) + c * (1 - c) * (2.4 + 0.9 * c)

    def tangent(c):
        slopes = f(c + 1e-20j).imag / 1e-20
        return slopes - np.diff(f(c)) / np.diff(c)

    energy = f"c*log(c) + (1 - c)*log(1 - c) + c*(1 - c)*(2.4 + 0.9*c) + {SQUARED}"
    model, grid = (
        ac.Model({"c": "div(c*(1 - c)*grad(mu(c)))"}, energy),
        ac.Grid(64, spacing=0.75, bc="neumann"),
    )
    c = ac.simulate(model, grid, np.repeat([0.25, 0.8], 32), 2e4).u[-1]
    exact = scipy.optimize.fsolve(tangent, [0.1, 0.95])
    minimum = scipy.optimize.minimize_scalar(f, bounds=(0.01, 0.4)).x
    assert shown("common tangent", abs(c[[0, -1]] - exact).max()) < 1e-4 < 0.01 < abs(minimum - exact[0])


def test_a_ripple_decays_by_surface_diffusion():
    model = ac.Model({"c": "div(c^2*(1 - c)^2*grad(mu(c)))"}, f"c^2*(1 - c)^2 + {SQUARED}")
    errors = []
    for side in (16, 32):  # half a wave; the profile is tanh(y/2)
        grid = ac.Grid((16, 40), [(0, side), (-10, 10)], "neumann")
        (x, y), k = coords(grid), math.pi / side
        exact = 2 * k**4 / 36
        run = ac.simulate(
            model, grid, (1 + np.tanh((y - 0.3 * np.cos(k * x)) / 2)) / 2, 1 / exact, save_every=0.5 / exact
        )
        heights = (run.u * np.cos(k * x)).sum((1, 2))
        errors.append(2 * math.log(heights[1] / heights[2]) - 1)
    shown("surface diffusion", errors)
    assert abs(errors[1]) < min(0.05, abs(errors[0]) / 2)


def test_a_drop_takes_the_wulff_shape():
    model = ac.Model(
        {"c": "mean(mu(c)) - mu(c)"},
        f"c^2*(1 - c)^2 + a^2*{SQUARED}",
        terms={"a": "1 + 0.04*cos(4*atan2(dy(c), dx(c)))"},
    )
    grid = ac.Grid((72, 72), spacing=0.6, bc="neumann")
    c = ac.simulate(model, grid, (1 - np.tanh((np.hypot(*coords(grid)) - 28) / 2)) / 2, 600).u[-1]
    x = grid.points(0).numpy()
    spline = scipy.interpolate.RectBivariateSpline(*[np.r_[-x[::-1], x]] * 2, np.pad(c, (72, 0), "symmetric"))
    axis, diagonal = (
        scipy.optimize.brentq(lambda r, a=a: spline.ev(r * math.cos(a), r * math.sin(a)) - 0.5, 0, 40)
        for a in (0, math.pi / 4)
    )
    assert shown("Wulff", axis / diagonal) == pytest.approx(1.04 / 0.96, abs=0.003)


def test_the_amplitude_of_swift_hohenberg_stripes():
    r, grid = np.array([0.01, 0.1]), ac.Grid(8, (0, 2 * np.pi), spectral=True)
    model = ac.Model({"u": "-mu(u)"}, "(u + laplace(u))^2/2 - r*u^2/2 + u^4/4", parameters={"r": r})
    wave = np.cos(*coords(grid))
    u = ac.simulate(model, grid, np.outer([0.1, 0.1], wave), 500).u[:, -1]
    assert shown("Swift-Hohenberg", u @ wave / 4 / (2 * np.sqrt(r / 3))) == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("rate", "power", "points", "time"),
    [
        ("-mu(c)", 2, 256, 300),
        ("laplace(mu(c))", 3, 128, 1500),
        ("div((1 - c^2)^2*grad(mu(c)))", 4, 96, 6000),
    ],
)
def test_coarsening_follows_its_power_law(rate, power, points, time):
    """A pattern that is twice as large takes `2^power` times as long to lose the same share of its interfaces."""
    model, times = ac.Model({"c": rate}, f"(c^2 - 1)^2/4 + {SQUARED}/2"), []
    coarse = ac.initial.smooth(ac.Grid((8, 8)), seed=1, length=0.03, dtype=torch.float64).numpy()
    for scale in (1, 2):
        side, t_end = points * scale, time * scale**power
        pattern = scipy.signal.resample(scipy.signal.resample(coarse - coarse.mean(), side), side, axis=1)
        c = np.tanh(pattern / np.hypot(*np.gradient(pattern)) / math.sqrt(2))
        grid = ac.Grid((side, side), spacing=1)
        run = ac.simulate(model, grid, c, t_end, save_every=t_end / 40, rtol=1e-2)
        times.append(np.interp(-0.75, -run.energy / run.energy[0], run.t, right=np.nan))
    assert shown(f"coarsening by {rate}", 1 / math.log2(times[1] / times[0])) == pytest.approx(
        1 / power, rel=0.06
    )


def test_a_quench_coarsens_as_the_cube_root_of_time():
    """The energy is that of the interfaces, and so falls as one over the length of the pattern."""
    model, grid = (
        ac.Model({"c": "laplace(mu(c))"}, f"(c^2 - 1)^2/4 + {SQUARED}/2"),
        ac.Grid((192, 192), spacing=1),
    )
    run = ac.simulate(model, grid, ac.initial.noise(grid, seed=0).numpy(), 2400, save_every=300, rtol=1e-2)
    slope = np.polyfit(np.log(run.t[1:]), np.log(run.energy[1:]), 1)[0]
    assert shown("quench", -slope) == pytest.approx(1 / 3, abs=0.04)


def test_pfhub_2a():
    file = read_model_file("ostwald")
    grid = ac.Grid(**file.grid)
    starts = Starts(file.model, file.initial)(grid, (), 0, torch.float64)
    run = ac.simulate(file.model, grid, starts, 100, save_every=1, rtol=1e-2)
    energy = shown("PFHub 2a", run.energy[[1, 10, 20, 100]].numpy())
    assert energy == pytest.approx([3486.0, 2071.0, 1304.1, 916.4], rel=0.05)  # MOOSE
    assert energy == pytest.approx([3479.4, 2068.9, 1348.3, 990.7], rel=0.07)  # FEniCS
    assert energy[:3] == pytest.approx([3494.1, 2000.3, 1262.6], rel=2e-3)  # NumPy's Euler steps of 1/640
    assert run["c"].mean((1, 2)).diff().abs().max() < 1e-14
