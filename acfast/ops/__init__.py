"""Operators on fields of shape `(*batch, *grid.shape)`.

A tensor gives back a tensor on its device, and a NumPy array a NumPy array, of the same dtype. Parameters
such as `eps` are numbers, or arrays with one value for each member of the batch. On tensors, every operator
has derivatives of any order, in both modes, and works under `torch.func` and `torch.compile`.

`out=` takes an array like the result to write into. It records no gradients.
"""

from acfast.ops.implicit import imex_step, resolvent
from acfast.ops.modes import eigenvalues, transform
from acfast.ops.stencils import chemical_potential, energy, gradient, laplacian
from acfast.ops.tridiagonal import tridiagonal_solve

__all__ = [
    "chemical_potential",
    "eigenvalues",
    "energy",
    "gradient",
    "imex_step",
    "laplacian",
    "resolvent",
    "transform",
    "tridiagonal_solve",
]
