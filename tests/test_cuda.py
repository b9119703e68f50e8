"""What only a real GPU can show. The operators' values are tested with the other back ends."""

import importlib

import oracle
import pytest
import torch
from oracle import assert_close

import acfast as ac
from acfast import ops

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SHAPES = [(300,), (9000,), (40, 40), (200, 300), (40, 50, 60)]


def everything(u, grid):
    results = [ops.laplacian(u, grid), ops.gradient(u, grid), ops.energy(u, grid, 0.5)]
    return [*results, *(ops.imex_step(u, grid, eps, 0.1, 3) for eps in (0.1, 5.0))]


@pytest.mark.skipif(not ac.backend.has_cuda_kernels(), reason="built without nvcc")
def test_the_cuda_module_imports_anywhere_and_leaves_cpu_tensors_alone():
    kernels = importlib.import_module("acfast_kernels.cuda.kernels")
    assert kernels.need(torch.zeros(4)) == ac.backend.DISPATCHER


@on_gpu
@pytest.mark.parametrize("shape", SHAPES)
def test_a_cuda_graph_captures_the_stencils_and_steps(shape):
    grid = oracle.rotations(shape)[0]
    u = oracle.field(grid, 2, dtype=torch.float32).cuda()
    everything(u, grid)  # FFT plans are made outside the capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = everything(u, grid)
    u.mul_(0.5)
    graph.replay()
    assert all(map(torch.equal, captured, everything(u, grid)))


@on_gpu
@pytest.mark.parametrize("shape", SHAPES)
def test_kernels_run_on_the_current_stream_of_the_tensors_device(shape):
    grid, device = oracle.rotations(shape)[1], torch.device("cuda", torch.cuda.device_count() - 1)
    u = oracle.field(grid, 2)
    there, late = u.to(device), torch.zeros_like(u, device=device)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(100_000_000)  # on any other stream, the kernels would read zeros
        results = everything(late.copy_(there), grid)
    torch.cuda.synchronize(device)
    assert torch.cuda.current_device() == 0
    for result, expected in zip(results, everything(u, grid), strict=True):
        assert result.device == device
        assert_close(result, expected, 256)


@on_gpu
@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_and_out_on_the_device(shape):
    grid = oracle.rotations(shape)[2]
    u, eps = oracle.field(grid, 2), torch.tensor([0.5, 2.0], dtype=torch.float64)

    def gradients(device):
        leaves = [x.detach().to(device).requires_grad_() for x in (u, eps)]
        return torch.autograd.grad(
            ops.energy(ops.imex_step(leaves[0], grid, leaves[1], 0.1, 4), grid, 1.0).sum(), leaves
        )

    for result, expected in zip(gradients("cuda"), gradients("cpu"), strict=True):
        assert_close(result, expected, 4096)
    v = u.cuda()
    assert_close(ops.imex_step(v, grid, 0.3, 0.1, 3, out=v), ops.imex_step(u, grid, 0.3, 0.1, 3), 256)


@on_gpu
def test_simulate_takes_a_device():
    grid, equation = ac.Grid((64, 64)), ac.AllenCahn(torch.tensor([0.02, 0.03]))
    u0 = oracle.field(grid, 2)
    runs = [
        ac.simulate(equation, grid, u, 1, dt=0.1, save_every=0.5, device=d)
        for u, d in ((u0, "cpu"), (u0, "cuda"), (u0.numpy(), "cuda"))
    ]
    assert runs[1].u.is_cuda
    for run in runs[1:]:
        assert_close(run.u, runs[0].u, 256)


@on_gpu
@pytest.mark.parametrize("shape", [(300,), (40, 35), (12, 9, 20)])
@pytest.mark.parametrize("scheme", ["auto", "etdrk4", "ars443", "sdirk3"])
def test_adaptive_runs_equilibria_and_gradients_on_the_device(shape, scheme, dtype):
    grid = oracle.rotations(shape)[2]
    u0, results = oracle.field(grid, 3, dtype=dtype), []
    for device in ("cpu", "cuda"):
        eps = torch.tensor([1.3, 1.6, 2.0], requires_grad=True)
        run = ac.simulate(ac.AllenCahn(eps), grid, u0, 2, scheme=scheme, device=device)
        results.append([run.u.cpu(), torch.autograd.grad(run.energy.sum(), eps)[0]])
        if scheme == "auto":
            results[-1].append(ac.steady_state(ac.AllenCahn(9.0), grid, u0.abs(), device=device).cpu())
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@on_gpu
def test_mixed_devices_are_refused():
    u, grid = torch.zeros(2, 8), ac.Grid(8)
    for call in (
        lambda: ops.energy(u.cuda(), grid, torch.ones(2)),
        lambda: ops.laplacian(u.cuda(), grid, out=u),
        lambda: ops.tridiagonal_solve(u, u, u, u.cuda()),
    ):
        with pytest.raises(ValueError, match="cuda"):
            call()
