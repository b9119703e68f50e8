"""The jobs that are timed, each with its goal, and acfast's way of doing them."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
import torch

import acfast as ac
from acfast import ops

DX, DT = 0.01, 0.01


@dataclass(frozen=True)
class Case:
    job: str
    shape: tuple  # (batch, *grid)
    goal: float  # times the fastest peer
    r: float = 0.1  # dt * eps^2 / dx^2: how stiff the implicit solve is
    dtype: str = "float32"
    budget: int = 2**24  # points times steps in a call

    def __str__(self):
        stiffness = f"-r{self.r:g}" if self.job.startswith(("imex", "resolvent")) else ""
        return f"{self.job}-{len(self.shape) - 1}d-{'x'.join(map(str, self.shape))}-{self.dtype}{stiffness}"

    @property
    def work(self):
        """Points times steps."""
        return math.prod(self.shape) * self.steps

    @property
    def steps(self):
        return min(300, max(10, self.budget // math.prod(self.shape))) if self.job.startswith("imex") else 1


STENCILS = ("laplacian", "gradient", "chemical-potential", "energy")
CASES = [
    Case("imex", (1024, 256), 6, r=0.002),
    Case("imex", (1024, 256), 3.5, r=0.002, dtype="float64"),
    Case("imex", (256, 1000), 5, r=2),
    Case("imex", (1, 1024), 10),
    Case("imex", (1, 1024), 6, dtype="float64"),
    Case("imex", (1, 2**20), 10, r=2),
    Case("imex", (1, 512, 512), 5),
    Case("imex", (1, 512, 512), 3, dtype="float64"),
    Case("imex", (64, 64, 64), 8, r=0.002),
    Case("imex", (1, 300, 500), 3, r=2),
    Case("imex", (1, 2048, 2048), 5),
    Case("imex", (1, 128, 128, 128), 4),
    Case("imex", (1, 128, 128, 128), 3, dtype="float64"),
    Case("imex", (4, 48, 60, 50), 3, r=2),
    Case("imex-walls", (1024, 256), 25),
    Case("imex-walls", (1, 512, 512), 5),
    Case("imex-walls", (1, 512, 512), 4, dtype="float64"),
    Case("imex-walls", (1, 96, 96, 96), 3, r=2),
    Case("imex-backward", (256, 256), 15),
    Case("imex-backward", (4, 128, 128), 5),
    Case("resolvent", (1024, 256), 3),
    Case("resolvent", (1, 512, 512), 3, r=50),
    Case("resolvent", (1, 96, 96, 96), 2, r=2, dtype="float64"),
    Case("tridiagonal", (1024, 256), 3),
    Case("tridiagonal", (1024, 256), 2, dtype="float64"),
    *[Case(job, (1, 256), 2) for job in STENCILS],
    *[Case(job, (256, 1024), 3) for job in STENCILS],
    *[Case(job, (1, 512, 512), 3) for job in STENCILS[1:]],
    Case("laplacian", (1, 512, 512), 1.2),  # the numba peer is already near the cache's speed
    *[Case(job, (1, 256, 256, 256), 1.2) for job in STENCILS],  # bound by memory and page faults
    Case("energy-backward", (256, 1024), 2),
    Case("energy-backward", (1, 512, 512), 2),
]


def arguments_for(case):
    """The field and the remaining arguments that the peers of this job take."""
    rng = np.random.default_rng(0)
    noise = scipy.ndimage.uniform_filter(rng.normal(size=case.shape), [1] + [3] * (len(case.shape) - 1))
    u = np.tanh(2 * noise).astype(case.dtype)
    if case.job.startswith("imex"):
        return u, (case.r, DT, case.steps)
    if case.job == "tridiagonal":
        lower, diagonal, upper = rng.uniform(-1, 1, (3, *case.shape)).astype(case.dtype)
        lower[:, 0] = upper[:, -1] = 0
        return u, (lower, diagonal + 4, upper)
    return u, {"resolvent": (case.r,), "laplacian": (DX,), "gradient": (DX,)}.get(case.job, (DX, 2 * DX))


def acfast_call(case, u, arguments, device="cpu"):
    grid = ac.Grid(case.shape[1:], spacing=DX, bc="neumann" if case.job == "imex-walls" else "periodic")
    v, leaf = torch.from_numpy(u).to(device), torch.from_numpy(u).to(device).requires_grad_()
    eps, steps = DX * math.sqrt(case.r / DT) if case.job.startswith("imex") else 2 * DX, case.steps
    bands = [torch.from_numpy(band) for band in arguments] if case.job == "tridiagonal" else []

    def step(field):
        return ops.imex_step(field, grid, eps, DT, steps=steps)

    return {
        "imex": lambda: step(v),
        "imex-walls": lambda: step(v),
        "imex-backward": lambda: torch.autograd.grad(step(leaf).square().sum(), leaf)[0],
        "resolvent": lambda: ops.resolvent(v, grid, case.r * DX**2),
        "tridiagonal": lambda: ops.tridiagonal_solve(*bands, v),
        "laplacian": lambda: ops.laplacian(v, grid),
        "gradient": lambda: ops.gradient(v, grid),
        "chemical-potential": lambda: ops.chemical_potential(v, grid, eps),
        "energy": lambda: ops.energy(v, grid, eps),
        "energy-backward": lambda: torch.autograd.grad(ops.energy(leaf, grid, eps).sum(), leaf)[0],
    }[case.job]
