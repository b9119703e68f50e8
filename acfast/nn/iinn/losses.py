"""What gradient training minimises."""

from typing import NamedTuple

import torch
from torch import Tensor

from acfast import ops
from acfast.nn.iinn.model import IINN


class Weights(NamedTuple):
    """The weights of the paper's losses beside the operator loss, from its Algorithm 2."""

    physics: float = 1.0
    energy: float = 5.0
    stability: float = 2.0


def paper_losses(model: IINN, before: Tensor, after: Tensor, weights: Weights) -> dict[str, Tensor]:
    """The paper's Eq. 33 to 38, as means over couples of pairs, of shape `(couples, 2, points)`.

    The stability loss compares the two members of a couple. `mass`, the squared change of the mean in the
    resolvent, is recorded but not minimised.
    """
    equation, grid, predicted = model.equation, model.grid, model(before)
    reaction = equation.potential.derivative(before)
    rate = equation.mobility * (equation.eps**2 * ops.laplacian(predicted, grid) - reaction)
    old, new = (ops.energy(u, grid, equation.eps, equation.potential) for u in (before, predicted))
    apart, now_apart = (torch.linalg.vector_norm(u[:, 0] - u[:, 1], dim=-1) for u in (before, predicted))
    terms = {
        "operator": (predicted - after).square().sum(-1).mean(),
        "physics": ((predicted - before) / model.dt - rate).square().sum(-1).mean(),
        "energy": (new - old).relu().square().mean(),
        "stability": (now_apart - apart).relu().square().mean(),
        "mass": (predicted - before + model.dt * equation.mobility * reaction).mean(-1).square().mean(),
    }
    total = sum((weight * terms[name] for name, weight in weights._asdict().items()), terms["operator"])
    return {"loss": total, **terms}


def rollout_error(model: IINN, windows: Tensor) -> Tensor:
    """The mean squared error of a rollout from the first frame of each window, `(count, frames, *shape)`."""
    u, errors = windows[:, 0], []
    for frame in windows.unbind(1)[1:]:
        u = model(u)
        errors.append((u - frame).square().mean())
    return torch.stack(errors).mean()
