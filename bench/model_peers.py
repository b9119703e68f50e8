"""Peers for typed models: pystencils' vectorised, threaded Euler steps, and exponential steps in JAX."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pystencils
import sympy


def jax_rates(problem, state):
    """The rates of the stacked fields."""
    fields = dict(zip(problem.initial, state, strict=True))
    for step in problem.passes:
        results = step(**{name: functools.partial(_rolled, u) for name, u in fields.items()})
        fields = fields | results
    return jnp.stack([results[name] for name in problem.initial])


def _rolled(u, *step):
    return jnp.roll(u, [-s for s in step], range(len(step))) if step else u


def exponential(problem, order):
    """Cox and Matthews' steps, as a function of their count."""
    start = jnp.asarray(np.stack(list(problem.initial.values())))
    shape, axes = start.shape[1:], range(1, start.ndim)
    angles = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    linear = np.stack(problem.linear(sum((2 / problem.spacing * np.sin(np.pi * a)) ** 2 for a in angles)))

    @jax.jit
    def advance(steps, half, q, first, second, third):
        def slope(v):
            return jnp.fft.rfftn(jax_rates(problem, jnp.fft.irfftn(v, shape, axes)), axes=axes) - linear * v

        def step(_, v):
            n = slope(v)
            if order == 2:
                a = half**2 * v + first * n
                return a + second * (slope(a) - n)
            na = slope(a := half * v + q * n)
            nb = slope(half * v + q * na)
            nc = slope(half * a + q * (2 * nb - n))
            return (
                half**2 * v
                + first * n
                + second * (2 * (na + nb) - 3 * n - nc)
                + 4 * third * (n - na - nb + nc)
            )

        return jnp.fft.irfftn(jax.lax.fori_loop(0, steps, step, jnp.fft.rfftn(start, axes=axes)), shape, axes)

    def phi(k, z):
        small = np.abs(z) < 0.1
        wide = np.where(small, 1, z)
        tail = (np.exp(wide) - sum(wide**j / math.factorial(j) for j in range(k))) / wide**k
        return np.where(small, sum(z**j / math.factorial(j + k) for j in range(10)), tail)

    def run(steps):
        z = (h := problem.t_end / steps) * linear
        weights = [
            jnp.asarray(w)
            for w in (np.exp(z / 2), h / 2 * phi(1, z / 2), *(h * phi(k, z) for k in (1, 2, 3)))
        ]
        return lambda: np.asarray(advance(steps, *weights))

    return run


def euler(problem):
    """pystencils' steps, as a function of their count."""
    start = {name: np.pad(u, 1, "wrap") for name, u in problem.initial.items()}
    arrays, kernels, dt = {name: u.copy() for name, u in start.items()}, [], sympy.Symbol("dt")
    like = next(iter(start.values()))

    def at(name, *step):
        field = pystencils.Field.create_from_numpy_array(name, arrays.setdefault(name, like.copy()))
        return field[step] if step else field.center

    for step in problem.passes:
        results = step(**{name: functools.partial(at, name) for name in list(arrays)})
        if step is problem.passes[-1]:
            results = {f"new_{name}": at(name) + dt * rate for name, rate in results.items()}
        config = pystencils.CreateKernelConfig(target=pystencils.Target.CurrentCPU, ghost_layers=1)
        config.cpu.openmp.enable = config.cpu.vectorize.assume_inner_stride_one = True
        config.cpu.vectorize.enable = not any(
            value.has(sympy.log) for value in results.values()
        )  # which it lacks
        body = pystencils.AssignmentCollection(
            [pystencils.Assignment(at(name), value) for name, value in results.items()]
        )
        kernels.append(
            (pystencils.create_kernel(pystencils.simp.sympy_cse(body), config).compile(), list(results))
        )
    wraps = [
        ((slice(None),) * axis + (ghost,), (slice(None),) * axis + (source,))
        for axis in range(like.ndim)
        for ghost, source in [(0, -2), (-1, 1)]
    ]

    def run(steps):
        for name, u in start.items():
            arrays[name][...] = u
        for _ in range(steps):
            for kernel, written in kernels:
                kernel(dt=problem.t_end / steps, **arrays)
                for u in map(arrays.get, written):
                    for ghost, source in wraps:
                        u[ghost] = u[source]
            for name in start:
                arrays[name], arrays[f"new_{name}"] = arrays[f"new_{name}"], arrays[name]
        return np.stack([arrays[name][(slice(1, -1),) * like.ndim] for name in start])

    return lambda steps: functools.partial(run, steps)
