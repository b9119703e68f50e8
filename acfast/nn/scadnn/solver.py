"""`solve`, and its choice of what to hold in place while the energy falls."""

import copy
import math
import warnings
from typing import Any

import numpy as np
import torch

from acfast import _checks
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.nn.scadnn import interfaces, recipes
from acfast.nn.scadnn.interfaces import Interface
from acfast.nn.scadnn.objective import Hold
from acfast.nn.scadnn.problem import Problem
from acfast.nn.scadnn.recipes import Recipe
from acfast.nn.scadnn.result import Result, SteadyStateWarning, is_uniform, judge
from acfast.nn.scadnn.start import Start
from acfast.nn.scadnn.trainer import Trainer
from acfast.nn.training import Progress

_RESTLESS = 0.01  # an interface that pulls harder than this on its hold is nowhere near rest
_BELOW_ONSET = 0.9  # here only the longest wave grows, and it becomes the shortest interface
_REFINEMENTS = 2
_SLIDES = 24


def solve(
    equation: Equation,
    grid: Grid,
    initial: Any = None,
    *,
    recipe: str | Recipe = "default",
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Find a steady state with both phases, by training a network to minimise the energy.

    Args:
        equation: An `AllenCahn` with one `eps`, no source and no conserved mean.
        grid: The domain, its boundaries, and the points of `Result.u`. The paper's recipe also trains on it.
        initial: A field, or a function of the coordinates. The default recipe keeps its interfaces in place.
            With None, training starts from random weights.
        recipe: `"default"`, `"paper"` or a `Recipe`.
        seed: For the weights.
        device: Where to train: by default that of `initial`, or the CPU.
        progress: Called after each epoch with the epochs done, those at the latest end of its stage, and the loss.
        settings: Fields of `Recipe` to change, such as `epochs=100` or `scaling=False`.

    Raises:
        TrainingError: If the loss stops being finite.

    Warns:
        SteadyStateWarning: If the result has not converged, has collapsed, or has let interfaces go.
    """
    problem, seed = Problem(equation, grid), _checks.integer("seed", seed)
    place = _checks.device("device", getattr(initial, "device", "cpu") if device is None else device)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of (done, total, loss), not {progress!r}")
    start = None if initial is None else Start(initial, problem)
    found = start.interfaces() if start else None
    if not isinstance(recipe, Recipe):
        recipe = recipes.named(recipe, grid, _layers(found or [], problem))
    recipe = recipe.changed(**settings)
    if recipe.derivatives == "autograd" and grid.has_fixed_walls and not recipe.boundary_weight:
        raise ValueError(
            "with autograd derivatives only the boundary loss sees Dirichlet walls; give it a weight"
        )

    trainer = Trainer(problem, recipe, seed, place, progress)
    with torch.inference_mode(False), torch.enable_grad():
        hold, released = _train(trainer, start, found)
        verdict = judge(trainer.network, problem, trainer.grid, recipe.tolerance)
        for _ in range(_REFINEMENTS if recipe.resolution else 0):
            if verdict.converged or verdict.collapsed:
                break
            trainer.refine(hold)
            before, verdict = verdict, judge(trainer.network, problem, trainer.grid, recipe.tolerance)
            if verdict.relative_residual > max(before.relative_residual / 2, 10 * recipe.tolerance):
                break

    u = trainer.network.eval().on(grid)
    result = Result(
        u.numpy(force=True) if isinstance(initial, np.ndarray) else u,
        *verdict,
        released=released,
        model=trainer.network,
        history=trainer.history,
        equation=problem.equation,
        grid=grid,
        training_grid=trainer.grid,
        recipe=recipe,
    )
    if result.released or not result.converged:
        warnings.warn(f"ES-ScaDNN: {result.message}", SteadyStateWarning, stacklevel=2)
    return result


def _layers(found: list[Interface], problem: Problem) -> float:
    return sum(interface.area for interface in found) * max(problem.sides) / math.prod(problem.sides)


def _train(trainer: Trainer, start: Start | None, found: list[Interface] | None) -> tuple[Hold, int]:
    """Hold the initial interfaces that can rest, or else the balance. Return the hold, and how many were let go."""
    problem, kept = trainer.problem, found or []
    if not (trainer.recipe.hold_weight and problem.levels) or found == []:
        return _hold_nothing(trainer, start), 0

    def pulls(held: list[Interface]) -> list[float]:
        spacing = max(problem.sides) / _layers(kept, problem)
        width = min(interfaces.clearance(kept, problem.grid) / 8, spacing / 4)
        widening = min(width / problem.width, problem.widening_at_onset() / 2)
        if start and start.defies_walls():
            widening = 1.0  # or the walls' own interfaces would sweep the others away
        forces = trainer.descend(start, Hold(held), widening)
        lost = [interface.is_reversed_in(trainer.network) for interface in held]
        if any(lost) and not _is_uniform(trainer):
            forces = [math.inf if gone else force for force, gone in zip(forces, lost, strict=True)]
        return [abs(force) for force in forces]

    # Interfaces that cross are a saddle of many directions, so it takes a hold on each arm to keep them.
    if any(interface.branched for interface in kept):
        blocks = 2 * math.ceil(_layers(kept, problem))
        pieces = [piece for interface in kept for piece in interface.pieces(problem.grid, blocks)]
        if max(pulls(pieces)) < _RESTLESS:
            return Hold(pieces), 0
    while kept:
        resting = [interface for interface, pull in zip(kept, pulls(kept), strict=True) if pull < _RESTLESS]
        if len(resting) == len(kept) or not _has_settled(trainer):
            break
        kept = resting
    return Hold(kept) if kept else _hold_balance(trainer, start), len(found or ()) - len(kept)


def _hold_nothing(trainer: Trainer, start: Start | None) -> Hold:
    trainer.descend(start, Hold(), trainer.problem.widening_at_onset() / 2)
    return Hold()


def _hold_balance(trainer: Trainer, start: Start | None) -> Hold:
    problem, recipe, hold = trainer.problem, trainer.recipe, Hold(balance=0.0)
    onset = problem.widening_at_onset()
    (force,) = trainer.descend(start, hold, _BELOW_ONSET * onset)
    if not (recipe.resolution and _has_settled(trainer)):
        return hold
    if _is_uniform(trainer) and onset > 1:  # as in a shallow well between the phases, which traps weak waves
        (force,) = trainer.descend(start, hold, onset / 4, variance_threshold=0.8)
    uniform = _is_uniform(trainer)
    if abs(force) <= recipe.tolerance / 10 and not uniform:
        return hold
    if problem.grid.has_fixed_walls:
        return _hold_nothing(trainer, start)  # the walls decide between the phases
    return hold if uniform else _slide(trainer, force)


def _is_uniform(trainer: Trainer) -> bool:
    return is_uniform(trainer.network.on(trainer.grid), trainer.problem)


def _has_settled(trainer: Trainer) -> bool:
    """Whether the loss has nearly stopped falling. Until it has, the force on a hold says little."""
    recent = trainer.history["loss"][-trainer.recipe.patience - 1 :]
    return len(recent) > trainer.recipe.patience and recent[0] - recent[-1] < 0.01 * abs(recent[-1]) + 1e-12


def _slide(trainer: Trainer, force: float) -> Hold:
    """Move the held balance until the hold carries no force.

    Between free walls a two-phase state is a saddle, the top of the least energy as a function of the balance.
    So the search goes against the force, by secants within a bracket that ends at a pure phase.
    """
    near, far, balance = 0.0, -math.copysign(1, force), 0.0
    guess, direction = far / 20, force
    for _ in range(_SLIDES):
        if abs(force) <= trainer.recipe.tolerance / 30:
            break
        kept = copy.deepcopy(trainer.network.state_dict()), trainer.grid
        (pull,) = trainer.settle(Hold(balance=guess))
        if _is_uniform(trainer):
            trainer.network.load_state_dict(kept[0])
            trainer.grid, far, guess = kept[1], guess, (near + guess) / 2
            continue
        near, far = (guess, far) if pull * direction > 0 else (near, guess)
        secant = guess - pull * (guess - balance) / (pull - force or math.nan)
        balance, force = guess, pull
        guess = secant if min(near, far) < secant < max(near, far) else (near + far) / 2
    return Hold(balance=balance)
