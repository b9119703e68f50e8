"""With a `dt`, a random source is drawn once for each step, and the backward pass uses the same draws."""

import math

import numpy as np
import pytest
import reference
import torch
from flows import EQUATIONS, SCHEMES, line, waves

import acfast as ac

GENERATORS = ["torch", "numpy", "private torch", "private numpy"]
PROBES = 4  # the calls that a run may spend on learning what the source is


class WhiteNoise:
    """A source of unit white noise in time, times `strength`. Each new one starts the same sequence."""

    def __init__(self, generator, shape, dt, strength=1.0):
        torch.manual_seed(1)
        np.random.seed(1)
        private, rng = torch.Generator().manual_seed(1), np.random.default_rng(1)
        self._draw = {
            "torch": lambda: torch.randn(shape, dtype=torch.float64),
            "numpy": lambda: torch.from_numpy(np.random.standard_normal(shape)),
            "private torch": lambda: torch.randn(shape, dtype=torch.float64, generator=private),
            "private numpy": lambda: torch.from_numpy(rng.standard_normal(shape)),
        }[generator]
        self._dt, self._strength, self.calls = dt, strength, 0

    def __call__(self, t, x):
        self.calls += 1
        return self._strength * self._draw() / math.sqrt(self._dt)


@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize("scheme", ["auto", *SCHEMES])
def test_one_draw_for_each_step(scheme, generator):
    source = WhiteNoise(generator, (16,), 0.05, 0.1)
    equation, grid = ac.AllenCahn(1, source=source), line(16)
    run = ac.simulate(equation, grid, waves(grid), 1, dt=0.05, scheme=scheme, save_every=0.1)
    assert run.steps == 20
    assert 20 <= source.calls <= 20 + PROBES


@pytest.mark.parametrize(
    ("scheme", "kind", "walls", "generator", "dtype"),
    [
        *((scheme, "allen-cahn", "periodic", "torch", torch.float64) for scheme in SCHEMES),
        ("auto", "allen-cahn", "dirichlet", "numpy", torch.float32),
        ("auto", "conserved", "neumann", "private torch", torch.float32),
        ("rkc2", "conserved", "periodic", "private numpy", torch.float64),
    ],
)
def test_the_temperature_is_that_of_the_noise(scheme, kind, walls, generator, dtype):
    """In a parabolic well, a mode that decays at the rate `λ` has the variance `(1 - exp(-2λt)) / 2λ`."""
    grid, shape = ac.Grid(8, bc=walls, spacing=1), (2048, 8)
    equation = EQUATIONS[kind](0.5, 1, ac.Polynomial([0, 0, 0.5]), WhiteNoise(generator, shape, 0.02))
    u = ac.simulate(equation, grid, torch.zeros(shape, dtype=dtype), 1, dt=0.02, scheme=scheme).u[:, -1]
    rates = np.linalg.eigvalsh(np.eye(8) - 0.25 * reference.laplacian(grid)[0])[kind == "conserved" :]
    variance = (-np.expm1(-2 * rates) / (2 * rates)).sum() / 8
    assert float(u.square().mean()) == pytest.approx(variance, rel=0.06)


@pytest.mark.parametrize("by", ["u0", "eps", "strength"])
@pytest.mark.parametrize(
    ("scheme", "generator"),
    [
        *(("auto", generator) for generator in GENERATORS),
        *zip(SCHEMES[1:], GENERATORS * 2, strict=False),
    ],
)
def test_the_backward_pass_uses_the_draws_of_the_forward_pass(scheme, generator, by):
    grid = line(16)

    def loss(change):
        change = torch.tensor(change, dtype=torch.float64, requires_grad=True)
        size, eps, strength = (1 + change if by == name else 1.0 for name in ("u0", "eps", "strength"))
        equation = ac.AllenCahn(eps, source=WhiteNoise(generator, (16,), 0.05, 0.2 * strength))
        u = ac.simulate(equation, grid, size * torch.tensor(waves(grid)), 0.5, dt=0.05, scheme=scheme).u
        return u[-1].square().mean(), change

    (gradient,) = torch.autograd.grad(*loss(0.0))
    assert gradient.item() == pytest.approx((loss(1e-4)[0] - loss(-1e-4)[0]).item() / 2e-4, rel=1e-3)


@pytest.mark.parametrize("generator", ["torch", "numpy"])
def test_the_backward_pass_leaves_the_generator_where_it_was(generator):
    def next_draw(goes_back):
        source, u0 = (
            WhiteNoise(generator, (16,), 0.05, 0.2),
            torch.tensor(waves(line(16)), requires_grad=True),
        )
        u = ac.simulate(ac.AllenCahn(1, source=source), line(16), u0, 1, dt=0.05).u
        if goes_back:
            u.sum().backward()
        return source(0, None)

    assert torch.equal(next_draw(True), next_draw(False))
