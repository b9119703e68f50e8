"""A py-pde equation whose right-hand side is computed by acfast."""

import numpy as np
import pde

import acfast as ac

EPS = 0.01


class FastAllenCahn(pde.PDEBase):
    """The same equation as `pde.AllenCahnPDE(EPS**2)`, between no-flux walls."""

    def __init__(self, grid):
        super().__init__()
        self.grid = ac.Grid(grid.shape, grid.axes_bounds, bc="neumann")

    def evolution_rate(self, state, t=0):
        return pde.ScalarField(state.grid, self.rate(state.data, t))

    def make_pde_rhs(self, state, backend=None):
        return self.rate  # works on bare arrays, which spares py-pde a field for each call

    def rate(self, u, t):
        mu = ac.ops.chemical_potential(u, self.grid, EPS)
        return np.negative(mu, out=mu)


def contenders(n=512):
    """Ways to take 200 Euler steps. py-pde's own is compiled by numba."""
    grid = pde.CartesianGrid([(0, 1)] * 2, n)
    start = pde.ScalarField.random_uniform(grid, -0.1, 0.1, rng=np.random.default_rng(0))
    dt = min(0.2 / (EPS * n) ** 2, 0.1)

    def solver(equation, backend):
        advance = pde.solvers.EulerSolver(equation, backend=backend, adaptive=False).make_stepper(start, dt)

        def run():
            state = start.copy()
            advance(state, 0.0, 200 * dt)
            return state.data

        return run

    return {
        "acfast": solver(FastAllenCahn(grid), "numpy"),
        "py-pde": solver(pde.AllenCahnPDE(EPS**2), "numba"),
    }


if __name__ == "__main__":
    for name, run in contenders().items():
        print(f"{name}: the largest value is {run().max():.12f}")
