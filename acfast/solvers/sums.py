"""Runs a program on the vectors of a step, in a kernel or in torch."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values
from acfast.ops.modes import TRANSFORM
from acfast.solvers.programs import ONE, Program, Term, in_pieces
from acfast.solvers.stepper import measure
from acfast.solvers.weights import Weights
from acfast.systems.base import System


class PlainSums:
    """Holds `count` vectors like `model`. It works in torch, where gradients of any order can pass."""

    def __init__(self, system: System, model: Tensor, count: int) -> None:
        self.vectors: Any = [model] * count
        self.nonlinear, self._grid = system.splitting.nonlinear, system.grid.code

    def step(
        self,
        program: Program,
        weights: Callable[[Values], Tensor],
        h: Values,
        forcing: Tensor | None,
        rows: np.ndarray | None,
    ) -> None:
        """Run the program of a step `h`."""
        self.run(program, weights(h), forcing, rows)

    def run(
        self, program: Program, weights: Tensor, forcing: Tensor | None, rows: np.ndarray | None = None
    ) -> None:
        """The measures go into any `rows`."""
        vectors, each_weight = self.vectors, weights.unbind()
        for i, stage in enumerate(program.stages):
            state = vectors[stage.result] = _sum(stage.terms, each_weight, vectors)
            if stage.nonlinear >= 0:
                vectors[stage.nonlinear] = self._evaluate(state, forcing, i)
        if rows is not None:
            error, *differences = (
                _sum(terms, each_weight, vectors) for terms in (program.error, *program.differences)
            )
            measure(
                rows,
                *(TRANSFORM(x, self._grid, True) for x in (error, state, vectors[program.start])),
                *differences,
            )

    def _evaluate(self, state: Tensor, forcing: Tensor | None, stage: int) -> Tensor:
        modes: Tensor = TRANSFORM(self.nonlinear(TRANSFORM(state, self._grid, True)), self._grid, False)
        return modes if forcing is None else modes + forcing[stage % len(forcing)]


class FusedSums(PlainSums):
    """Holds the vectors in one stack. If the kernel cannot evaluate `N`, it takes only the sums."""

    def __init__(self, system: System, model: Tensor, count: int) -> None:
        super().__init__(system, model, count)
        assert system.kernels.sums is not None
        self.vectors = model.new_empty(count, *model.shape)
        self._kernel, self._is_whole, self._model = (
            system.kernels.sums.run,
            bool(system.kernels.program),
            self.vectors[0],
        )

    def step(
        self,
        program: Program,
        weights: Callable[[Values], Tensor],
        h: Values,
        forcing: Tensor | None,
        rows: np.ndarray | None,
    ) -> None:
        if self._is_whole and isinstance(weights, Weights) and weights.are_exponentials:
            arguments = weights.for_kernel(h)
            self._kernel(rows, self._model, self.vectors, *arguments, forcing, code=program.code)
        else:
            self.run(program, weights(h), forcing, rows)

    def run(
        self, program: Program, weights: Tensor, forcing: Tensor | None, rows: np.ndarray | None = None
    ) -> None:
        given = self._model, self.vectors, weights, None, None, None
        if self._is_whole:
            return self._kernel(rows, *given, forcing, code=program.code)
        *pieces, last = in_pieces(program)
        for i, (stage, piece) in enumerate(zip(program.stages, pieces, strict=True)):
            self._kernel(None, *given, None, code=piece.code)
            if stage.nonlinear >= 0:
                points = TRANSFORM(self.vectors[stage.result], self._grid, True)
                TRANSFORM.fill(
                    modes := self.vectors[stage.nonlinear], self.nonlinear(points), self._grid, False
                )
                if forcing is not None:
                    modes += forcing[i % len(forcing)]
        if rows is not None:
            self._kernel(rows, *given, None, code=last.code)


def groups(terms: Sequence[Term], vectors: Sequence[Tensor]) -> Iterator[tuple[int, Tensor, float]]:
    """Each weight, with the sum that it multiplies, as a vector and a factor."""
    for weight, (first, *rest) in itertools.groupby(terms, lambda term: term.weight):
        group = vectors[first.vector]
        for term in rest:
            group = group.add(vectors[term.vector], alpha=term.coefficient / first.coefficient)
        yield weight, group, first.coefficient


def _sum(terms: Sequence[Term], weights: Sequence[Tensor], vectors: Sequence[Tensor]) -> Tensor:
    total = torch.zeros((), dtype=vectors[0].dtype, device=vectors[0].device)
    for weight, group, factor in groups(terms, vectors):
        total = (
            total.add(group, alpha=factor)
            if weight == ONE
            else total.addcmul(weights[weight], group, value=factor)
        )
    return total
