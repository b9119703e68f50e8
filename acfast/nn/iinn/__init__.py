"""IMEX-informed neural networks: a time step whose explicit part is exact, and whose resolvent is learned."""

from acfast.nn.iinn.diagnostics import Attenuation, attenuation, energies, operator_norm
from acfast.nn.iinn.losses import Weights
from acfast.nn.iinn.model import IINN
from acfast.nn.iinn.pairs import training_pairs
from acfast.nn.iinn.recipes import train

__all__ = [
    "IINN",
    "Attenuation",
    "Weights",
    "attenuation",
    "energies",
    "operator_norm",
    "train",
    "training_pairs",
]
