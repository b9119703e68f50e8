"""Arnoldi's process and GMRES (Saad and Schultz, 1986), for each member of a batch on its own."""

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, on_host
from acfast.systems.base import LinearMap

_RESTART = 40


class Arnoldi:
    """An orthonormal basis of at most `size + 1` vectors, for the Krylov space of `apply` from `start`.

    Attributes:
        length: That of `start`, for each member.
        hessenberg: For each member, `apply` in that basis.
        count: How many of its columns are known.
    """

    def __init__(self, apply: LinearMap, start: Tensor, size: int) -> None:
        self._apply, self._shape, self.count = apply, start.shape, 0
        self._basis = start.new_empty(len(start), min(size + 1, 4), start[0].numel())
        self._size, self.hessenberg = size, np.zeros((len(start), size + 1, size))
        self.length = self._store(0, start.reshape(len(start), 1, -1))

    def extend(self) -> np.ndarray:
        """The next column."""
        k = self.count = self.count + 1
        if k == self._basis.shape[1]:  # most solves need few vectors
            known, self._basis = (
                self._basis,
                self._basis.new_empty(len(self._basis), self._size + 1, self._basis.shape[2]),
            )
            self._basis[:, :k] = known
        known, column = self._basis[:, :k], self.hessenberg[:, : k + 1, k - 1]
        image = self._apply(known[:, -1].view(self._shape)).reshape(len(known), 1, -1)
        parts = image.bmm(known.mT)
        column[:, :k] = on_host(parts)[:, 0]
        # What is left may be mere round-off, which is not orthogonal to the basis. Then the space is complete.
        noise = 256 * torch.finfo(image.dtype).eps * np.abs(column).max(1)
        column[:, k] = self._store(k, image.baddbmm(parts, known, alpha=-1), noise)
        return column

    def combined(self, weights: np.ndarray) -> Tensor:
        factors = torch.from_numpy(weights[:, None]).to(self._basis)
        return factors.bmm(self._basis[:, : weights.shape[1]]).view(self._shape)

    def _store(self, k: int, vector: Tensor, noise: Values = 0.0) -> np.ndarray:
        length = torch.linalg.vector_norm(vector, dim=2, keepdim=True)
        lengths = on_host(length).ravel()
        torch.div(vector, length, out=self._basis[:, k : k + 1])
        if not (is_good := (lengths > noise) & (lengths < np.inf)).all():
            self._basis[torch.from_numpy(~is_good).to(vector.device), k] = 0
        return lengths * (lengths > noise)


@np.errstate(all="ignore")
def gmres(
    apply: LinearMap, right: Tensor, reduction: Values, most: Values
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """The `x` for which `apply(x)` is `right`, to a residual that has fallen by the factor `reduction`.

    Also, for each member, the factor that it came to, and its count of iterations, which is at most `most`.
    """
    members = len(right)
    iterations, space = np.zeros(members, int), Arnoldi(apply, right, _RESTART)
    first = left = space.length
    enough, x = reduction * first, None
    active = left > enough
    while True:
        # The residual is a multiple of the vector that the Hessenberg matrix has on its left as a null vector.
        null, counts = np.zeros((members, _RESTART + 1)), np.zeros(members, int)
        null[:, 0] = 1
        while active.any() and space.count < _RESTART:
            column, k = space.extend(), space.count
            entry = -(null[:, :k] * column[:, :k]).sum(1) / np.maximum(column[:, k], 1e-100)
            active = active & np.isfinite(entry)
            null[:, k], counts = np.where(active, entry, 0), counts + active
            left = np.where(active, space.length / np.sqrt((null * null).sum(1)), left)
            active = active & (left > enough) & (iterations + counts < most)
        change = space.combined(_weights(space, null, counts))
        x, iterations = change if x is None else x + change, iterations + counts
        if not (active := active & (left < 0.98 * space.length)).any():
            return x, np.where(first == 0, 0, left / first), iterations
        space = Arnoldi(apply, right - apply(x), _RESTART)


def _weights(space: Arnoldi, null: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Those of the least residual, among each member's first `counts` vectors."""
    k = max(space.count, 1)
    is_used = np.arange(k) < counts[:, None]
    target = (np.arange(k) == 0) - null[:, :k] / (null * null).sum(1, keepdims=True)
    matrix = np.where(is_used[:, None] & is_used[..., None], space.hessenberg[:, :k, :k], 0) + np.eye(k) * (
        ~is_used[:, None] + 1e-150
    )
    right = np.where(is_used, target * space.length[:, None], 0)[..., None]
    try:
        return np.linalg.solve(matrix, right)[..., 0]
    except np.linalg.LinAlgError:
        return (np.linalg.pinv(matrix) @ right)[..., 0]
