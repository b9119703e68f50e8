"""acfast's CUDA kernels beside torch.fft, torch.compile and JAX, and beside a plain copy."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would otherwise take most of the card

import numpy as np
import peers
import pytest
import torch
from cases import DT, DX, STENCILS, Case, acfast_call, arguments_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = "cuda"

STEPS = [
    Case("imex", (1024, 256), 20, r=0.002, budget=2**29),
    Case("imex", (16384, 1000), 20, r=2, budget=2**29),
    Case("imex", (256, 64, 64), 3, r=0.002, budget=2**29),
    Case("imex", (1, 2048, 2048), 3, budget=2**29),
    Case("imex", (1, 2048, 2048), 3, r=2, budget=2**29),
    Case("imex", (1, 256, 256, 256), 3, r=0.002, budget=2**29),
    Case("imex", (1, 256, 256, 256), 3, budget=2**29),
]
LARGE = [(1, 16384, 8192), (1, 512, 512, 512)]
FORMULAS = {
    "laplacian": peers._laplacian,
    "gradient": peers._gradient,
    "chemical-potential": peers._chemical_potential,
    "energy": peers._energy,
}


def finished(call):
    def run():
        result = call()
        torch.cuda.synchronize()
        return result

    return run


def torch_steps(u, r, steps, compiled):
    symbol, start = (torch.from_numpy(a).to(DEVICE) for a in (peers._resolvent_symbol(u, r), u))

    def step(v):
        return peers._resolvent(torch.fft, v + DT * (v - v * v * v), symbol)

    torch.compiler.reset()
    step = torch.compile(step, dynamic=False) if compiled else step

    def run():
        v = start
        for _ in range(steps):
            v = step(v)
        return v

    return run


def compare(contest, case, u, arguments, name, make):
    ours = acfast_call(case, u, arguments, DEVICE)
    call = ours if name == "acfast" else make()
    result, expected = (
        x.cpu().numpy() if isinstance(x, torch.Tensor) else np.asarray(x) for x in (call(), ours())
    )
    assert np.abs(result - expected).max() <= 3e-4 * np.abs(expected).max()
    contest(f"gpu-{case}", name, finished(call), case.work, case.goal)


@pytest.mark.parametrize("name", ["acfast", "torch.fft", "torch.compile", "jax"])
@pytest.mark.parametrize("case", STEPS, ids=str)
def test_gpu_steps(case, name, contest):
    u, arguments = arguments_for(case)

    def make():
        return (
            peers.imex_jax_fft(u, *arguments)
            if name == "jax"
            else torch_steps(u, case.r, case.steps, name == "torch.compile")
        )

    compare(contest, case, u, arguments, name, make)


@pytest.mark.parametrize("name", ["acfast", "torch.compile", "jax"])
@pytest.mark.parametrize("shape", LARGE, ids=["2d", "3d"])
@pytest.mark.parametrize("job", STENCILS)
def test_gpu_stencils(job, shape, name, contest):
    case, u = Case(job, shape, None), np.random.default_rng(0).random(shape, np.float32)
    arguments = (DX,) if job in ("laplacian", "gradient") else (DX, 2 * DX)

    def make():
        if name == "jax":
            return peers._array_peers(FORMULAS[job])["jax"](u, *arguments)
        torch.compiler.reset()
        v, call = torch.from_numpy(u).to(DEVICE), torch.compile(FORMULAS[job], dynamic=False)
        return lambda: call(torch, v, *arguments)

    compare(contest, case, u, arguments, name, make)


@pytest.mark.parametrize("name", ["acfast", "copy"])
@pytest.mark.parametrize("shape", [(131072, 1024), *LARGE], ids=["1d", "2d", "3d"])
@pytest.mark.parametrize("job", STENCILS)
def test_gpu_bandwidth(job, shape, name, contest):
    """The rates here are megabytes read and written a second."""
    u = np.random.default_rng(0).random(shape, np.float32)
    call = (
        acfast_call(Case(job, shape, None), u, (), DEVICE)
        if name == "acfast"
        else torch.from_numpy(u).to(DEVICE).clone
    )
    contest(f"gpu-{job}-{len(shape) - 1}d, MB/s", name, finished(call), u.nbytes + call().nbytes, 0.8)
