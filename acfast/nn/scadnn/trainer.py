"""Takes a network through its stages: pretraining, then the energy from wide interfaces down to thin ones."""

import math
from collections.abc import Callable

import torch

from acfast.grid import Grid
from acfast.nn.scadnn.losses import with_slopes
from acfast.nn.scadnn.network import Network, points_of
from acfast.nn.scadnn.newton import GaussNewton
from acfast.nn.scadnn.objective import Energy, Hold, Objective, Pretraining
from acfast.nn.scadnn.problem import Problem
from acfast.nn.scadnn.recipes import Recipe
from acfast.nn.scadnn.result import judge
from acfast.nn.scadnn.start import Start
from acfast.nn.training import History, Progress, fit, seeded
from acfast.phases import fast_size

_SHARPENING = 1.7  # ε falls by at most this factor from stage to stage
_EARLY_RESOLUTION, _EARLY_CHANGE, _EARLY_EPOCHS = 0.6, 1e-4, 0.3  # for the stages before the last
_BETWEEN_VERDICTS = 10  # epochs


class Trainer:
    """Holds the `network`, the `grid` of its latest stage, and the `history` of all stages."""

    network: Network
    grid: Grid

    def __init__(
        self, problem: Problem, recipe: Recipe, seed: int, device: torch.device, progress: Progress | None
    ) -> None:
        self.problem, self.recipe, self.seed, self.device = problem, recipe, seed, device
        self.progress, self.steps = progress, 0
        self.history: History = {"loss": []}

    def descend(self, start: Start | None, hold: Hold, widening: float, **opening: float) -> list[float]:
        """Train a new network, beginning at `widening` times ε, and return the forces on what is held.

        `opening` has settings for the first stage alone.
        """
        problem, recipe = self.problem, self.recipe
        self.network = self._new_network()
        if not recipe.resolution:
            if start:
                self._pretrain(problem.grid, start.u, scale=1.0)
            return self._minimise(recipe, problem.grid, 1.0, hold)

        widening = max(widening, 1.0)
        count = math.ceil(math.log(widening, _SHARPENING))
        early = recipe.changed(
            epochs=math.ceil(_EARLY_EPOCHS * recipe.epochs), min_change=max(recipe.min_change, _EARLY_CHANGE)
        )
        grid = self._resolving(widening, _EARLY_RESOLUTION * recipe.resolution, trim=False)
        if start:
            self._pretrain(grid, start.outline(grid, widening * problem.width), problem.half)
        # Unless interfaces are held, the first stage chooses between patterns whose energies differ little.
        first = early if hold.interfaces else recipe.changed(min_change=max(recipe.min_change, 1e-7))
        self._minimise(first.changed(**opening), grid, widening, hold)
        for stage in range(1, count + 1):
            factor = widening ** (1 - stage / count)
            grid = self._resolving(factor, _EARLY_RESOLUTION * recipe.resolution)
            self._minimise(early.changed(variance_weight=0), grid, factor, hold)
        return self.settle(hold)

    def settle(self, hold: Hold) -> list[float]:
        """The last stage: the equation's own ε, and no variance loss to bias it."""
        assert self.recipe.resolution
        grid = self._resolving(1.0, self.recipe.resolution)
        return self._minimise(self.recipe.changed(variance_weight=0), grid, 1.0, hold)

    def refine(self, hold: Hold) -> None:
        """The last stage again until it converges, on about 3 times the points, to expose what lay between them."""
        grid = self.problem.regrid([fast_size(n * 3 ** (1 / self.grid.ndim)) for n in self.grid.shape])
        recipe = self.recipe.changed(variance_weight=0, min_change=self.recipe.min_change / 100)
        self._minimise(
            recipe,
            grid,
            1.0,
            hold,
            lambda: judge(self.network, self.problem, grid, recipe.tolerance).converged,
        )

    def _new_network(self) -> Network:
        recipe, grid = self.recipe, self.problem.grid
        kinds = {"periodic": "periodic"} | ({"neumann": "mirrored"} if recipe.embedding else {})
        inputs = [kinds.get(str(bc), "centred" if recipe.embedding else "raw") for bc in grid.bc]
        shape = (grid.bounds, inputs, recipe.hidden, recipe.activation)
        with seeded(self.seed):
            network = Network(*shape, self.problem.phases, recipe.scaling, recipe.embedding, recipe.spread)
        network.history = self.history
        return network.to(self.device, recipe.dtype)

    def _resolving(self, widening: float, resolution: float, trim: bool = True) -> Grid:
        """A grid with `resolution` points for each width, or fewer along an axis where the field is flatter."""
        problem, ndim = self.problem, self.problem.grid.ndim
        shares = [1.0] * ndim
        if trim and ndim > 1:
            points = self.network.place(points_of(self.grid))
            slopes = with_slopes(self.network, points)[1].detach().abs().amax(0)
            shares = (2 * slopes / slopes.max()).nan_to_num(1).clamp(max=1).tolist()
        least = 24 if ndim == 1 else 6
        widths = [
            share * side / (widening * problem.width)
            for share, side in zip(shares, problem.sides, strict=True)
        ]
        sizes = [max(resolution * max(count, least), 12) for count in widths]
        # With fewer points than weights, a network is free to ripple between the rows of a grid.
        shortage = 2 * sum(p.numel() for p in self.network.parameters()) / math.prod(sizes) if ndim > 1 else 1
        return problem.regrid([fast_size(size * max(shortage, 1) ** (1 / ndim)) for size in sizes])

    def _pretrain(self, grid: Grid, target: torch.Tensor, scale: float) -> None:
        objective = Pretraining(self.network, grid, target, scale)
        history = self._fit(objective, self.recipe.pretrain_epochs, 1e-5 if self.recipe.resolution else 0.0)
        self.history.setdefault("pretraining", []).extend(history["loss"])

    def _minimise(
        self,
        recipe: Recipe,
        grid: Grid,
        widening: float,
        hold: Hold,
        enough: Callable[[], bool] | None = None,
    ) -> list[float]:
        objective = Energy(self.network, self.problem, recipe, grid, widening, hold)
        # An interface's share of the volume, and so of the loss, goes with its width.
        thinness = objective.thinness if recipe.resolution else 1.0
        history = self._fit(objective, recipe.epochs, recipe.min_change * thinness, enough)
        count = len(history["loss"])
        for name in ("loss", "energy", "boundary", "variance", "hold"):
            self.history.setdefault(name, []).extend(history.get(name, [0.0] * count))
        self.history.setdefault("eps", []).extend([objective.eps] * count)
        return objective.forces()

    def _fit(
        self, objective: Objective, epochs: int, min_change: float, enough: Callable[[], bool] | None = None
    ) -> History:
        def settled(history: History) -> bool:
            if enough and len(history["loss"]) % _BETWEEN_VERDICTS == 0 and enough():
                return True
            recent = history["loss"][-self.recipe.patience - 1 :]
            return len(recent) > self.recipe.patience and max(recent) - min(recent) < min_change

        def report(done: int, total: int, loss: float) -> None:
            if self.progress:
                self.progress(self.steps + done, self.steps + total, loss)

        history = fit(
            self.network,
            objective,
            self._optimizer(objective, min_change),
            epochs,
            stop=settled,
            progress=report,
        )
        self.grid, self.steps = objective.grid, self.steps + len(history["loss"])
        if self.network.scaling:
            self.network.scaling.remember(objective.outputs())
        return history

    def _optimizer(self, objective: Objective, min_change: float) -> torch.optim.Optimizer:
        parameters = self.network.parameters()
        if self.recipe.optimizer == "adam":
            return torch.optim.Adam(parameters, self.recipe.learning_rate)
        if self.recipe.optimizer == "lbfgs":
            exhaustive = {"tolerance_grad": 0, "tolerance_change": 0}
            return torch.optim.LBFGS(parameters, line_search_fn="strong_wolfe", **exhaustive)
        return GaussNewton(parameters, objective.outputs, objective.linearise, least_damping=min_change / 10)
