"""Runs a program on the vectors of a step, in a kernel or in torch."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from acfast import backend
from acfast._tracing import is_intercepted
from acfast.ops.modes import TRANSFORM
from acfast.solvers.flow import Flow
from acfast.solvers.programs import ONE, Program, Term, in_pieces
from acfast.solvers.stepper import dot, new_errors, own_size


def fused_modes(flow: Flow, u: Tensor) -> Tensor | None:
    """The modes of `u`, without its gradient, if the kernels take programs on such a field."""
    if is_intercepted():
        return None
    modes: Tensor | None = backend.kernels_for(u).transform(None, u.detach(), flow.grid.code, False)
    return modes


class FusedSums:
    """Holds `count` vectors like `model` in one stack."""

    def __init__(self, flow: Flow, model: Tensor, count: int) -> None:
        self.vectors = model.new_empty(count, *model.shape)
        self._flow, self._errors, self._model = flow, new_errors(model), self.vectors[0]
        self._kernel = backend.kernels_for(model).runge_kutta

    def run(self, program: Program, weights: Tensor, forcing: Tensor | None, floor: float = 0.0) -> Tensor:
        """Returns the errors. For a potential that the kernel lacks, it takes only the sums."""
        if self._flow.potential.code:
            return self._call(program.code, weights, forcing, floor)
        *pieces, last = in_pieces(program)
        for i, (stage, piece) in enumerate(zip(program.stages, pieces, strict=True)):
            self._call(piece.code, weights, None, floor)
            self.vectors[stage.slope] = _slope(self._flow, self.vectors[stage.result], forcing, i)
        return self._call(last.code, weights, None, floor) if program.error else self._errors

    def _call(self, code: Sequence[float], weights: Tensor, forcing: Tensor | None, floor: float) -> Tensor:
        problem = self._flow.grid.code, self._flow.potential.code
        errors = self._kernel(
            None, self._errors, self._model, self.vectors, weights, forcing, *problem, code, floor
        )
        assert errors is not None, "`fused_modes` has vouched for the field"
        return self._errors


class PlainSums:
    """The same in torch, where gradients of any order can pass."""

    def __init__(self, flow: Flow, model: Tensor, count: int) -> None:
        self.vectors, self._flow, self._errors = [model] * count, flow, torch.zeros(1)

    def run(self, program: Program, weights: Tensor, forcing: Tensor | None, floor: float = 0.0) -> Tensor:
        vectors, each_weight = self.vectors, weights.unbind()
        for i, stage in enumerate(program.stages):
            state = vectors[stage.result] = _sum(stage.terms, each_weight, vectors)
            if stage.slope >= 0:
                vectors[stage.slope] = _slope(self._flow, state, forcing, i)
        if program.error:
            wide = self._flow.precise().zero.dtype
            error = _sum(program.error, each_weight, vectors).flatten(1).to(wide)
            old, new = vectors[program.start].flatten(1)[:, :1].to(wide), state.flatten(1).to(wide)
            self._errors = (dot(error, error).sqrt() / own_size(new[:, 1:], old, new[:, :1], floor))[:, 0]
        return self._errors


def groups(terms: Sequence[Term], vectors: Sequence[Tensor]) -> Iterator[tuple[int, Tensor, float]]:
    """Each weight, with the sum that it multiplies, as a vector and a factor."""
    for weight, (first, *rest) in itertools.groupby(terms, lambda term: term.weight):
        group = vectors[first.vector]
        for term in rest:
            group = group.add(vectors[term.vector], alpha=term.coefficient / first.coefficient)
        yield weight, group, first.coefficient


def _sum(terms: Sequence[Term], weights: Sequence[Tensor], vectors: Sequence[Tensor]) -> Tensor:
    total = vectors[0].new_zeros(())
    for weight, group, factor in groups(terms, vectors):
        total = (
            total.add(group, alpha=factor)
            if weight == ONE
            else total.addcmul(weights[weight], group, value=factor)
        )
    return total


def _slope(flow: Flow, state: Tensor, forcing: Tensor | None, stage: int) -> Tensor:
    grid = flow.grid.code
    slope: Tensor = TRANSFORM(flow.potential.derivative(TRANSFORM(state, grid, True)), grid, False)
    return slope if forcing is None else slope + forcing[stage % len(forcing)]
