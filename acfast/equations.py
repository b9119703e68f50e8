"""Evolution equations: what is solved, apart from where and how."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from acfast import _checks, potentials
from acfast.potentials import Polynomial, require_potential


def _positive(name: str, value: Any) -> Any:
    """A number, or one for each member of a batch."""
    if not isinstance(value, torch.Tensor):
        if not _checks.is_sequence(value):
            return _checks.positive(name, value)
        value = np.asarray(value)
    for number in value.reshape(-1).tolist():
        _checks.positive(name, number)
    return value


@dataclass(frozen=True)
class AllenCahn:
    """`u_t = -M μ`, with `μ = F'(u) - ε² Δu`.

    Args:
        eps: ε, which sets the width of an interface. A number, or an array of the batch shape.
        mobility: M, likewise.
        potential: F.
    """

    eps: float | torch.Tensor | np.ndarray
    mobility: float | torch.Tensor | np.ndarray = 1.0
    potential: Polynomial = potentials.DEFAULT

    def __post_init__(self) -> None:
        for name in ("eps", "mobility"):
            object.__setattr__(self, name, _positive(name, getattr(self, name)))
        require_potential(self.potential)
