"""ES-ScaDNN: steady states of the Allen-Cahn equation, from a network that minimises the energy.

`docs/scadnn.md` describes the two recipes, and compares them with the paper.
"""

from acfast.nn.scadnn.losses import boundary_loss, energy_loss, variance_loss
from acfast.nn.scadnn.network import MinMaxScaling, Network
from acfast.nn.scadnn.recipes import Recipe
from acfast.nn.scadnn.result import Result, SteadyStateWarning
from acfast.nn.scadnn.solver import solve

__all__ = [
    "MinMaxScaling",
    "Network",
    "Recipe",
    "Result",
    "SteadyStateWarning",
    "boundary_loss",
    "energy_loss",
    "solve",
    "variance_loss",
]
