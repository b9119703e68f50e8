"""The resolvent as a preconditioner for conjugate gradients.

The system is a fully implicit step, linearised: `(I + dt F''(u) - dt ε² Δ) x = b`. Its coefficient varies, so
the resolvent does not solve it. But with the mean coefficient it leaves only a few iterations to do.
"""

import scipy.sparse
import scipy.sparse.linalg

import acfast as ac

EPS, DT = 0.02, 0.5


def contenders(n=512):
    """Ways to solve it to 1e-10."""
    grid = ac.Grid((n, n), bc="neumann")
    u = ac.initial.droplets(grid, seed=0, eps=EPS).double().numpy()
    coefficient, b = 1 + DT * ac.DoubleWell().derivative(u, 2).ravel(), u.ravel()
    laplacian = scipy.sparse.linalg.LaplacianNd(
        grid.shape, boundary_conditions="neumann", dtype=float
    ).tosparse()
    matrix = (scipy.sparse.diags_array(coefficient) - DT * (EPS * n) ** 2 * laplacian).tocsr()

    alpha = DT * EPS**2 / coefficient.mean()
    resolvent = scipy.sparse.linalg.LinearOperator(
        matrix.shape, lambda r: ac.ops.resolvent(r.reshape(grid.shape), grid, alpha).ravel(), dtype=float
    )
    return {
        "acfast": lambda: scipy.sparse.linalg.cg(matrix, b, rtol=1e-10, M=resolvent)[0],
        "no preconditioner": lambda: scipy.sparse.linalg.cg(matrix, b, rtol=1e-10)[0],
    }


if __name__ == "__main__":
    for name, run in contenders().items():
        print(f"{name}: the mean of x is {run().mean():.8f}")
