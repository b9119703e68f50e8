"""Typed models: the time to a given accuracy beside peers, the cost of gradients, and the wait for a first step.

Each peer takes its longest step that is accurate enough, and acfast its default scheme at the loosest such `rtol`.
The error is the distance from the contender's own converged run, since acfast may choose other stencils, and the
two converged runs must agree too. Nobody is charged for compiling.
"""

import functools
import math
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
from model_peers import euler, exponential
from model_problems import PROBLEMS

import acfast as ac


def distance(result, reference):
    """Relative to how much the fields vary."""
    variation = reference - reference.mean(tuple(range(1, reference.ndim)), keepdims=True)
    with np.errstate(all="ignore"):
        return np.linalg.norm(result - reference) / np.linalg.norm(variation)


def grid_of(problem):
    return ac.Grid(next(iter(problem.initial.values())).shape, spacing=problem.spacing)


def by_acfast(problem, rtol):
    run = ac.simulate(ac.Model(**problem.model), grid_of(problem), problem.initial, problem.t_end, rtol=rtol)
    return np.stack([run[name][-1] for name in problem.initial])


def stable_steps(problem):
    return math.ceil(problem.t_end * problem.fastest / 2)


@functools.cache
def converged(name):
    problem = PROBLEMS[name]()
    run, steps = euler(problem), stable_steps(problem)
    return 2 * run(2 * steps)() - run(steps)()


def ladder(name, contender):
    """The runs to try, cheapest first, and what they must come near."""
    problem = PROBLEMS[name]()
    if contender == "acfast":
        own = by_acfast(problem, problem.error / 1e4)
        assert distance(own, converged(name)) <= (problem.agreement or problem.error / 2)
        return (functools.partial(by_acfast, problem, 10 ** (-k / 2)) for k in range(2, 13)), own
    if contender == "pystencils":
        return map(
            euler(problem), (round(stable_steps(problem) * 2 ** (k / 2)) for k in range(8))
        ), converged(name)
    # With more steps than these, transforms cannot keep up with pystencils.
    counts = (round(stable_steps(problem) / 2 ** (k / 4)) for k in range(28, 15, -1))
    return map(exponential(problem, int(contender[-1])), counts), converged(name)


@pytest.mark.parametrize("contender", ["acfast", "pystencils", "jax-2", "jax-4"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_time_to_accuracy(name, contender, contest):
    problem = PROBLEMS[name]()
    with jax.enable_x64():
        runs, reference = ladder(name, contender)
        if (run := next((run for run in runs if distance(run(), reference) <= problem.error), None)) is None:
            pytest.skip("not accurate enough with so few steps")
        contest(f"{name} (runs a second)", contender, run, 1e6, problem.goal)


@pytest.mark.parametrize("contender", ["acfast", "forward pass"])
@pytest.mark.parametrize("name", ["alloy", "ostwald"])
def test_gradient_beside_the_forward_pass(name, contender, contest):
    problem = PROBLEMS[name](n=128, t_end=50)

    def run():
        needs = contender == "acfast"
        start = {field: torch.tensor(u, requires_grad=needs) for field, u in problem.initial.items()}
        values = {
            k: torch.tensor(float(v), requires_grad=needs) for k, v in problem.model["parameters"].items()
        }
        model = ac.Model(**problem.model).with_parameters(**values)
        loss = ac.simulate(model, grid_of(problem), start, problem.t_end)["c"][-1].var()
        return loss.backward() if needs else loss

    contest(f"{name} with gradients (runs a second)", contender, run, 1e6, 1 / 6)


@pytest.mark.parametrize("name", ["regular-solution", "ostwald", "dendrite", "kks"])
def test_the_wait_for_a_first_step(name):
    program = f"""if True:
        import time, torch
        import acfast.data.model_files
        from acfast import Grid, Model, simulate
        start = time.perf_counter()
        model = Model.load({name!r})
        starts = {{field: 0.3 + torch.rand(100, 100) / 3 for field in model.evolving}}
        simulate(model, Grid((100, 100), spacing=1), starts, 1e-6)
        print(time.perf_counter() - start)"""
    seconds = float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    print(f"{name}: {seconds:.2f} s to the first step (goal 1 s)")
    assert seconds < 1
