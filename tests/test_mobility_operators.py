"""An equation of a user's own: its `mobility_operator` counts in full with every scheme, and in gradients."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pytest
import reference
import scipy.linalg
import torch
from flows import SCHEMES, largest_error, line, relative_error, waves

import acfast as ac


@dataclasses.dataclass(frozen=True)
class Custom(ac.equations.Equation):
    g: Callable = torch.sqrt

    def mobility_operator(self, k2):
        return self.g(k2)


DOUBLED = {
    "number": (lambda k2: 2.0, "allen-cahn"),
    "tensor": (lambda k2: torch.full_like(k2, 2), "allen-cahn"),
    "diffusion": (lambda k2: 2 * k2, "cahn-hilliard"),
}


@pytest.mark.parametrize("walls", ["periodic", "dirichlet"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_constant_operator_acts_as_a_mobility_with_fixed_steps(scheme, walls, dtype):
    grid = line(16, walls)
    u0 = torch.tensor(waves(grid), dtype=dtype)
    custom, plain = (
        ac.simulate(equation, grid, u0, 1, dt=0.05, scheme=scheme).u
        for equation in (Custom(1, g=lambda k2: 2.0), ac.AllenCahn(1, 2))
    )
    assert largest_error(custom, plain) < 1e-5


@pytest.mark.parametrize("name", DOUBLED)
@pytest.mark.parametrize(
    ("scheme", "walls"),
    [("auto", "neumann"), ("auto", "dirichlet"), ("rkc2", "periodic"), ("sdirk3", "neumann")],
)
def test_a_factor_in_the_operator_acts_as_a_mobility(scheme, walls, name):
    (g, kind), grid = DOUBLED[name], line(16, walls)
    run = ac.simulate(Custom(1, g=g), grid, waves(grid), 6, save_every=1, scheme=scheme)
    assert relative_error(run.u, reference.Problem(kind, grid, 1, 2).solve(waves(grid), range(7))) < 1e-3


@pytest.mark.parametrize("scheme", ["auto", "rkc2", "sdirk3"])
def test_an_operator_that_differs_from_a_known_one_only_in_a_band(scheme):
    def g(k2):
        return k2 * (1 + 3 * ((k2 > 0.5) & (k2 < 5)))

    grid = line(16)
    k2, vectors = scipy.linalg.eigh(-reference.laplacian(grid)[0])
    expected = vectors @ (np.exp(-0.1 * g(k2) * (1 + k2)) * (vectors.T @ waves(grid)))
    run = ac.simulate(Custom(1, 1, ac.Polynomial([0, 0, 0.5]), g), grid, waves(grid), 0.1, scheme=scheme)
    assert relative_error(run.u[1:], expected[None]) < 1e-3


@pytest.mark.parametrize("with_u0", [False, True], ids=["alone", "beside u0"])
@pytest.mark.parametrize(
    "options", [{}, {"dt": 0.05}, {"dt": 0.02, "scheme": "rkc2"}, {"dt": 0.05, "scheme": "sdirk3"}], ids=str
)
@pytest.mark.parametrize("kind", ["allen-cahn", "cahn-hilliard"])
def test_a_tensor_in_the_operator_gets_its_gradient(kind, options, with_u0):
    grid = line(16, "neumann")
    a = torch.ones((), dtype=torch.float64, requires_grad=True)
    equation = Custom(1, g=lambda k2: a if kind == "allen-cahn" else a * k2)
    run = ac.simulate(equation, grid, torch.tensor(waves(grid), requires_grad=with_u0), 1, **options)
    (gradient,) = torch.autograd.grad(run.u[-1].square().mean(), a)
    # The factor scales time, so the derivative by it at t = 1 is that by time.
    problem = reference.Problem(kind, grid, 1)
    end = problem.solve(waves(grid), [0, 1])[-1]
    assert gradient.item() == pytest.approx(2 * np.mean(end * problem.rate(1, end)), rel=5e-3)
