"""The time to a given accuracy, beside exponax on periodic grids and py-pde between walls.

Each gets its best settings: exponax its order and step, py-pde Runge-Kutta at its largest stable step, and acfast
the loosest `rtol` that is accurate enough. The rate is in runs a second.
"""

import functools
import math
from dataclasses import dataclass

import exponax
import jax
import numpy as np
import pde
import pytest
import scipy.ndimage
import torch

import acfast as ac

jax.config.update("jax_enable_x64", True)


@dataclass(frozen=True)
class Problem:
    shape: tuple  # (batch, *grid), on the unit cube
    eps: float
    t_end: float
    error: float  # relative L2, at t_end
    goal: float = 3
    conserved: bool = False
    walls: bool = False

    @functools.cached_property
    def u0(self):
        noise = np.random.default_rng(0).normal(size=self.shape)
        smooth = scipy.ndimage.gaussian_filter(
            noise, [0] + [2 * self.eps * n for n in self.shape[1:]], mode="wrap"
        )
        return 0.2 * smooth / smooth.std()

    @functools.cached_property
    def reference(self):
        return by_py_pde(self)() if self.walls else by_exponax(self, 4, 2048 if self.conserved else 512)()

    def first_accurate(self, runs):
        allowed = self.error * np.linalg.norm(self.reference)
        return next((run for run in runs if np.linalg.norm(run() - self.reference) <= allowed), None)


PROBLEMS = {
    "ac-1d": Problem((1, 512), 0.004, 10, 1e-6, goal=1),
    "ac-1d-batch": Problem((256, 256), 0.008, 10, 1e-4),
    "ac-2d": Problem((1, 256, 256), 0.006, 50, 1e-3),
    "ac-3d": Problem((1, 64, 64, 64), 0.02, 15, 1e-3),
    "ch-2d": Problem((1, 128, 128), 0.012, 100, 1e-3, conserved=True),
    "walls-2d": Problem((1, 256, 256), 0.006, 50, 1e-3, goal=5, walls=True),
    "walls-3d": Problem((1, 64, 64, 64), 0.02, 15, 1e-3, goal=5, walls=True),
}


def by_exponax(problem, order, steps):
    kappa, steppers = problem.eps**2, exponax.stepper.reaction
    kind = functools.partial(steppers.CahnHilliard, gamma=kappa) if problem.conserved else steppers.AllenCahn
    size = len(problem.shape) - 1, 1.0, problem.shape[1], problem.t_end / steps
    stepper = kind(*size, diffusivity=kappa, order=order, dealiasing_fraction=2.0)
    run, u0 = (
        jax.jit(jax.vmap(exponax.RepeatedStepper(stepper, steps))),
        jax.numpy.asarray(problem.u0[:, None]),
    )
    return lambda: np.asarray(run(u0))[:, 0]


def by_py_pde(problem):
    grid = pde.CartesianGrid([(0, 1)] * (len(problem.shape) - 1), problem.shape[1:])
    steps = math.ceil(problem.t_end * (2 + sum(4 * (problem.eps * n) ** 2 for n in grid.shape)) / 2.7)
    solver = pde.solvers.RungeKuttaSolver(pde.AllenCahnPDE(problem.eps**2), backend="numba")
    advance = solver.make_stepper(pde.ScalarField(grid), problem.t_end / steps)

    def run():
        advance(field := pde.ScalarField(grid, problem.u0[0]), 0.0, float(problem.t_end))
        return field.data[None]

    return run


def by_acfast(problem, rtol):
    grid = ac.Grid(
        problem.shape[1:], bc="neumann" if problem.walls else "periodic", spectral=not problem.walls
    )
    equation = (
        ac.CahnHilliard(problem.eps, problem.eps**2) if problem.conserved else ac.AllenCahn(problem.eps)
    )
    return lambda: ac.simulate(equation, grid, problem.u0, problem.t_end, rtol=rtol).u[:, -1]


def ladder(problem, contender):
    if contender == "acfast":
        return (by_acfast(problem, 10 ** (-k / 2)) for k in range(2, 21))
    if contender == "py-pde":
        return [by_py_pde(problem)]
    return (by_exponax(problem, int(contender[-1]), round(2 ** (k / 2))) for k in range(8, 21))


@pytest.mark.parametrize(
    ("name", "contender"),
    [
        (name, contender)
        for name, problem in PROBLEMS.items()
        for contender in ["acfast", *(["py-pde"] if problem.walls else ["exponax-2", "exponax-4"])]
    ],
)
def test_time_to_accuracy(name, contender, contest):
    problem = PROBLEMS[name]
    if (run := problem.first_accurate(ladder(problem, contender))) is None:
        pytest.skip("not accurate enough within 1,024 steps")
    contest(f"{name} (runs a second)", contender, run, 1e6, problem.goal)


@pytest.mark.parametrize("shape", [(1024, 256), (1, 512, 512), (1, 64, 64, 64)], ids=str)
@pytest.mark.parametrize("contender", ["acfast", "imex_step"])
def test_simulate_beside_the_bare_steps(shape, contender, contest):
    grid, u0, eps = ac.Grid(shape[1:]), 0.1 * torch.randn(shape), 2 / shape[1]
    runs = {
        "acfast": lambda: ac.simulate(
            ac.AllenCahn(eps), grid, u0, 10, dt=0.01, scheme="imex-euler", save_every=5
        ),
        "imex_step": lambda: ac.ops.imex_step(u0, grid, eps, 0.01, 1000),
    }
    contest(f"simulate {shape}", contender, runs[contender], 1000 * u0.numel(), 0.91)
