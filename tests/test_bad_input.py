import math

import numpy as np
import pytest
import torch

import acfast as ac
from acfast import initial, ops

G = ac.Grid((4, 5))
U = torch.zeros(3, 4, 5)
EQUATION = ac.AllenCahn(0.1)


def run(u0=U, t_end=1.0, equation=EQUATION, **options):
    return ac.simulate(equation, G, u0, t_end, **{"dt": 0.1, **options})


CASES = [
    (lambda: ac.Grid(0), ValueError, "shape must be at least 1"),
    (lambda: ac.Grid(2.5), TypeError, "shape must be an integer"),
    (lambda: ac.Grid(True), TypeError, "shape must be an integer"),
    (lambda: ac.Grid(()), ValueError, "shape must have 1 to 3 axes"),
    (lambda: ac.Grid((2,) * 4), ValueError, "shape must have 1 to 3 axes"),
    (lambda: ac.Grid((10**6,) * 3), ValueError, "shape must have at most"),
    (lambda: ac.Grid(4, (1, 0)), ValueError, "bounds must have low < high"),
    (lambda: ac.Grid(4, (0, math.inf)), ValueError, "bounds must be finite"),
    (lambda: ac.Grid(4, 1), ValueError, "bounds must be a pair"),
    (lambda: ac.Grid(4, (0, 1, 2)), ValueError, "bounds must be a pair"),
    (lambda: ac.Grid(4, [(0, 1), (0, 1)]), ValueError, "bounds must be given once"),
    (lambda: ac.Grid(4, (0, 1e-30)), ValueError, "spacing from 1e-18"),
    (lambda: ac.Grid(4, (0, 1), spacing=1), ValueError, "bounds or spacing, not both"),
    (lambda: ac.Grid(4, spacing=0), ValueError, "spacing must be above 0"),
    (lambda: ac.Grid(4, bc="reflect"), ValueError, "bc must be 'periodic', 'neumann', 'dirichlet'"),
    (lambda: ac.Grid(4, bc=["periodic"] * 2), ValueError, "bc must be given once"),
    (lambda: ac.Dirichlet(math.nan), ValueError, "low must be finite"),
    (lambda: ac.DoubleWell((1, 1)), ValueError, "wells must have low < high"),
    (lambda: ac.DoubleWell((0, 1e-200)), ValueError, "wells must lie from"),
    (lambda: ops.energy(U, G, 10**400), ValueError, "eps must be finite"),
    (lambda: ac.DoubleWell(height=0), ValueError, "height must be above 0"),
    (lambda: ac.Polynomial([]), ValueError, "coefficients must have 1 to 17"),
    (lambda: ac.Polynomial([1] * 18), ValueError, "coefficients must have 1 to 17"),
    (lambda: ac.Polynomial(["1"]), TypeError, "coefficients must be a real number"),
    (
        lambda: ac.Polynomial(torch.ones(3, requires_grad=True)),
        TypeError,
        "coefficients must be a real number",
    ),
    (lambda: ops.laplacian(U.mT, G), ValueError, r"u must have the shape \(\*batch, 4, 5\)"),
    (lambda: ops.laplacian(torch.zeros(5), G), ValueError, "u must have the shape"),
    (lambda: ops.laplacian(U, (4, 5)), TypeError, "grid must be an acfast.Grid"),
    (lambda: ops.laplacian(U + 0j, G), TypeError, "u must hold real numbers"),
    (lambda: ops.laplacian(U.numpy() + 0j, G), TypeError, "u must be a tensor or array of real numbers"),
    (lambda: ops.laplacian(None, G), TypeError, "u must be a tensor or array"),
    (lambda: ops.laplacian(U.to_sparse(), G), TypeError, "dense"),
    (lambda: ops.laplacian(np.ma.masked_equal(U.numpy(), 0), G), TypeError, "u has masked values"),
    (lambda: ops.laplacian(U, G, out=U[0].clone()), ValueError, r"out must have shape \(3, 4, 5\)"),
    (lambda: ops.laplacian(U, G, out=U.double()), ValueError, "dtype torch.float32"),
    (lambda: ops.laplacian(U, G, out=U.numpy().copy()), TypeError, "out must be a Tensor"),
    (
        lambda: ops.laplacian(U, G, out=torch.zeros(1, 4, 5).expand(3, 4, 5)),
        ValueError,
        "out must not repeat",
    ),
    (lambda: ops.laplacian(U.numpy(), G, out=np.broadcast_to(U.numpy(), U.shape)), ValueError, "writable"),
    (
        lambda: ops.laplacian(U.clone().requires_grad_(), G, out=U.clone()),
        ValueError,
        "out records no gradients",
    ),
    (lambda: ops.gradient(U, G, side="left"), ValueError, "side must be one of"),
    (lambda: ops.energy(U, G, -1.0), ValueError, "eps must be at least 0"),
    (lambda: ops.energy(U, G, math.nan), ValueError, "eps must be finite"),
    (lambda: ops.energy(U, G, "0.1"), TypeError, "eps must be a real number"),
    (
        lambda: ops.energy(U, G, torch.ones(2)),
        ValueError,
        r"eps must be a number or have the batch shape \(3,\)",
    ),
    (lambda: ops.energy(U, G, torch.tensor([1, -1, 1.0])), ValueError, "eps must be finite and at least 0"),
    (lambda: ops.energy(U.numpy(), G, torch.ones(3, requires_grad=True)), TypeError, "must be a tensor too"),
    (lambda: ops.energy(U, G, 0.1, potential=abs), TypeError, "potential must be"),
    (lambda: ops.resolvent(U, G, -0.1), ValueError, "alpha must be at least 0"),
    (lambda: ops.resolvent(U, G, 1e30), ValueError, "at most 1e24"),
    (lambda: torch.func.vmap(lambda a: ops.resolvent(U, G, a))(-torch.ones(2)), ValueError, "at least 0"),
    (lambda: ops.resolvent(U, G, 0.1, "lu"), ValueError, "method must be one of 'auto', 'thomas', 'fft'"),
    (lambda: ops.resolvent(U, G, 0.1, "thomas"), ValueError, "a 2D grid takes 'auto' or 'fft'"),
    (lambda: ops.imex_step(U, G, 0.1, -0.1), ValueError, "dt must be at least 0"),
    (lambda: ops.imex_step(U, G, 0.1, 0.1, -1), ValueError, "steps must be at least 0"),
    (lambda: ops.imex_step(U, G, 0.1, 0.1, 2.0), TypeError, "steps must be an integer"),
    (lambda: ops.imex_step(U, G, 0.1, 0.1, 10**30), ValueError, "steps must be below"),
    (lambda: ops.tridiagonal_solve(U[..., 1:], U, U, U), ValueError, "lower must have the shape"),
    (lambda: ops.tridiagonal_solve(U[:2], U, U, U), ValueError, "shapes that broadcast"),
    (lambda: ops.tridiagonal_solve(*[U[..., :0]] * 4), ValueError, "n at least 1"),
    (lambda: ops.tridiagonal_solve(U.to("meta"), U, U, U), ValueError, "lower must be on the device cpu"),
    (lambda: ops.tridiagonal_solve(U, U, U, U, "yes"), TypeError, "cyclic must be True or False"),
    (lambda: ac.AllenCahn(0), ValueError, "eps must be above 0"),
    (lambda: ac.AllenCahn([0.1, -1]), ValueError, "eps must be above 0"),
    (lambda: ac.AllenCahn(0.1, mobility=torch.tensor(math.inf)), ValueError, "mobility must be finite"),
    (lambda: ac.AllenCahn(0.1, potential=None), TypeError, "potential must be"),
    (lambda: run(equation=0.1), TypeError, "equation must be"),
    (
        lambda: run(equation=ac.AllenCahn([0.1, 0.2])),
        ValueError,
        "eps must be a number or have the batch shape",
    ),
    (lambda: run(U.mT), ValueError, "u0 must have the shape"),
    (lambda: run(U + math.nan), ValueError, "u0 must be finite"),
    (lambda: run(U - math.inf), ValueError, "u0 must be finite"),
    (lambda: run(U.double() + 1e200), ValueError, "unstable"),
    (lambda: run(t_end=-1), ValueError, "t_end must be at least 0"),
    (lambda: run(dt=0), ValueError, "dt must be above 0"),
    (lambda: run(dt=1e-300), ValueError, "dt must be at least"),
    (lambda: run(save_every=0), ValueError, "save_every must be above 0"),
    (lambda: run(save_every=1e-14), ValueError, "raise save_every"),
    (lambda: run(device="cuda:99"), ValueError, "device 'cuda:99' cannot be used here"),
    (lambda: ops.energy(U, G, torch.ones(3, device="meta")), ValueError, "eps must be on the device cpu"),
    (lambda: run(scheme="rk4"), ValueError, "scheme must be one of"),
    (lambda: initial.noise(G, batch=-1), ValueError, "batch must be at least 0"),
    (lambda: initial.noise(G, seed=0.5), TypeError, "seed must be an integer"),
    (lambda: initial.noise(G, dtype=torch.int32), TypeError, "dtype must be a floating-point"),
    (lambda: initial.noise(ac.Grid((10**4,) * 3)), ValueError, "use a smaller grid"),
    (lambda: ac.backend.use("sse9").__enter__(), ValueError, "back end must be one of"),
]


@pytest.mark.parametrize(("call", "error", "message"), CASES, ids=[message for *_, message in CASES])
def test_the_error_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
