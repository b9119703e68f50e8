"""The problems of the races of typed models, each as a model and as the stencils that an expert would write."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import scipy.ndimage
import sympy


@dataclass(frozen=True)
class Problem:
    model: dict  # the keywords of acfast.Model
    passes: tuple  # the same for the peers; each takes fields that shift, as u(1, 0), and the last gives the rates
    linear: Callable  # k² -> the stiff linear rate of each field
    fastest: float  # the largest decay rate, which bounds Euler's step
    initial: dict
    spacing: float
    t_end: float
    error: float
    goal: float
    agreement: float = 0.0  # of the two converged runs, where their stencils may differ


def laplace(u, h, ndim=2):
    steps = np.vstack([np.eye(ndim, dtype=int), -np.eye(ndim, dtype=int)]).tolist()
    return (sum(u(*step) for step in steps) - 2 * ndim * u()) / h**2


def ostwald(n=200, t_end=100, goal=10):
    """PFHub 2a."""
    names, (x, y), cos = [f"n{i}" for i in range(1, 5)], np.mgrid[:n, :n], np.cos
    waves = cos(0.105 * x) * cos(0.11 * y) + (cos(0.13 * x) * cos(0.087 * y)) ** 2
    initial = {"c": 0.5 + 0.05 * (waves + cos(0.025 * x - 0.15 * y) * cos(0.07 * x - 0.02 * y))}
    for i, name in enumerate(names, 1):
        skew = cos((0.046 + i / 1000) * x + (0.0405 + i / 1000) * y) * cos(
            (0.031 + i / 1000) * x - (0.004 + i / 1000) * y
        )
        plain = cos(i / 100 * x - 4) * cos((0.007 + i / 100) * y) + cos((0.11 + i / 100) * x) * cos(
            (0.11 + i / 100) * y
        )
        initial[name] = 0.1 * (plain + 1.5 * skew**2) ** 2
    model = {
        "energy": "2*(c - 0.3)^2*(1 - h) + 2*(0.7 - c)^2*h + g + "
        + " + ".join(f"1.5*dot(grad({u}), grad({u}))" for u in initial),
        "terms": {
            "h": " + ".join(f"{u}^3*(6*{u}^2 - 15*{u} + 10)" for u in names),
            "g": " + ".join(
                [f"{u}^2*(1 - {u})^2" for u in names]
                + [f"5*{u}^2*{v}^2" for u in names for v in names if u != v]
            ),
        },
        "rates": {"c": "div(M*grad(mu(c)))"} | {u: f"-L*mu({u})" for u in names},
        "parameters": {"M": 5, "L": 5},
    }

    def potential(c, **etas):
        h = sum(e() ** 3 * ((6 * e() - 15) * e() + 10) for e in etas.values())
        return {"mu": 4 * (c() - 0.3) - 1.6 * h - 3 * laplace(c, 1)}

    def rates(c, mu, **etas):
        squares, gap = sum(e() ** 2 for e in etas.values()), 0.8 - 1.6 * c()

        def rate(e):
            well = e() * (1 - e())
            return 15 * laplace(e, 1) - 5 * (
                well * (30 * gap * well + 2 - 4 * e()) + 20 * e() * (squares - e() ** 2)
            )

        return {"c": 5 * laplace(mu, 1)} | {name: rate(e) for name, e in etas.items()}

    def linear(k2):
        return [-5 * k2 * (4 + 3 * k2)] + [-15 * k2 - 50] * 4

    return Problem(model, (potential, rates), linear, 1130, initial, 1, t_end, 1e-2, goal)


def alloy(n=256, t_end=400, goal=6, seed=0):
    """Spinodal decomposition of a regular solution, whose mobility depends on the composition."""
    noise = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(n, n)), 2, mode="wrap")
    model = {
        "energy": "c*log(c) + (1 - c)*log(1 - c) + chi*c*(1 - c) + dot(grad(c), grad(c))",
        "rates": {"c": "div(4*c*(1 - c)*grad(mu(c)))"},
        "parameters": {"chi": 2.8},
    }

    def potential(c):
        log = sympy.log if isinstance(c(), sympy.Basic) else jnp.log
        return {"mu": log(c() / (1 - c())) + 2.8 * (1 - 2 * c()) - 2 * laplace(c, 1)}

    def rates(c, mu):
        faces = [(1, 0), (-1, 0), (0, 1), (0, -1)]
        return {"c": sum(2 * (c(*s) * (1 - c(*s)) + c() * (1 - c())) * (mu(*s) - mu()) for s in faces)}

    initial = {"c": 0.45 + 0.02 * noise / noise.std()}
    return Problem(
        model, (potential, rates), lambda k2: [-k2 * (1 + 2 * k2)], 130, initial, 1, t_end, 3e-3, goal, 0.03
    )


def dendrite(n=600, t_end=120, goal=2, undercooling=0.55):
    """Karma and Rappel's pure melt."""
    h, D, coupling = 0.6, 4, 4 / 0.6267
    radius = np.hypot(*(h * (np.mgrid[:n, :n] - n / 2 + 0.5)))
    model = {
        "energy": "a^2*g2/2 - phi^2/2 + phi^4/4 + lam*U*(phi - 2*phi^3/3 + phi^5/5)",
        "terms": {"g2": "dot(grad(phi), grad(phi))", "a": "1 + delta*cos(4*atan2(dy(phi), dx(phi)))"},
        "rates": {"phi": "-mu(phi)/a^2", "U": "D*laplace(U) + rate(phi)/2"},
        "parameters": {"D": D, "lam": coupling, "delta": 0.05},
    }

    def anisotropy(along, across):
        """a, and the flux along the first direction."""
        p, q = along**2, across**2
        inverse = 1 / (p + q + 1e-30) ** 2
        a = 1.05 - 0.4 * p * q * inverse
        return a, a * along * (a + 0.8 * q * (p - q) * inverse)

    def fluxes(phi, U):
        def flux(u):
            return anisotropy((u(1, 0) - u(0, 0)) / h, (u(0, 1) + u(1, 1) - u(0, -1) - u(1, -1)) / (4 * h))[1]

        return {"jx": flux(phi), "jy": flux(lambda i, j: phi(j, i))}

    def rates(phi, U, jx, jy):
        a, bulk = anisotropy(phi(1, 0) - phi(-1, 0), phi(0, 1) - phi(0, -1))[0], 1 - phi() ** 2
        rate = ((phi() - coupling * U() * bulk) * bulk + (jx() - jx(-1, 0) + jy() - jy(0, -1)) / h) / a**2
        return {"phi": rate, "U": D * laplace(U, h) + rate / 2}

    initial = {"phi": -np.tanh((radius - 10) / 2**0.5), "U": np.full((n, n), -undercooling)}
    return Problem(
        model, (fluxes, rates), lambda k2: [-k2, -D * k2], 9 * D / h**2, initial, h, t_end, 3e-3, goal, 0.08
    )


def precipitates(n=80, t_end=2, goal=4):
    """Two particles that grow by diffusion, in 3D: the model of PRISMS-PF's speed test."""
    h = 100 / n
    x = h * np.mgrid[:n, :n, :n]
    solid = sum(
        (1 - np.tanh(np.linalg.norm(x - centre, axis=0) - r)) / 2 for centre, r in [(40, 20), (65, 12)]
    )
    model = {
        "terms": {"h": "3*n^2 - 2*n^3"},
        "energy": "2*c^2*(1 - h) + 2*(c - 1)^2*h + dot(grad(n), grad(n))",
        "rates": {"c": "laplace(mu(c))", "n": "-100*mu(n)"},
    }

    def potential(c, n):
        return {"mu": 4 * (c() - n() ** 2 * (3 - 2 * n()))}

    def rates(c, n, mu):
        return {"c": laplace(mu, h, 3), "n": 200 * laplace(n, h, 3) - 1200 * (1 - 2 * c()) * n() * (1 - n())}

    initial = {"c": 0.4 + 0.6 * solid, "n": solid}
    return Problem(
        model,
        (potential, rates),
        lambda k2: [-4 * k2, -200 * k2 - 600],
        2400 / h**2 + 1200,
        initial,
        h,
        t_end,
        1e-3,
        goal,
    )


PROBLEMS = {make.__name__: make for make in (ostwald, alloy, dendrite, precipitates)}
