"""Finds the perturbations of a model's fields that grow.

A linearised implicit Euler step multiplies a mode of the rate `λ` by `1 / (1 - τλ)`. That damps what decays, and sets
apart what grows at about `1 / τ`. So a few such steps are taken for each of a rising series of `τ`, and Arnoldi's
process gives the rates that they show.
"""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, each_of, flat, largest, on_host
from acfast.systems.base import LinearMap
from acfast.systems.hessian import probe_like
from acfast.systems.jacobian import Linearisation, StageMatrix, chosen, conserved_in, field_means, units_of
from acfast.systems.krylov import Arnoldi

if TYPE_CHECKING:
    from acfast.systems.compiled import ModelSystem

_RISE = 6.0  # of τ
_FADED = 1e-9  # of the first perturbation, at which it is taken to have held nothing that grows


def grows_faster(system: "ModelSystem", u: Tensor, rate: Values) -> Values:
    """What grows hundreds of times as fast as that has long overflowed, and is not looked for."""
    with torch.no_grad(), np.errstate(all="ignore"):
        stiffness, rate = system.stiffness(u), each_of(rate, len(u))
        fastest, units = np.minimum(stiffness.radius, 100 * rate), units_of(u, stiffness.sizes)
        found = growing(system, u, units, probe_like(u), (rate, fastest), steps=4, accuracy=1e-3)
    return flat(on_host(largest(found.abs()))) > 0


def growing(
    system: "ModelSystem",
    u: Tensor,
    units: Tensor,
    start: Tensor,
    rates: tuple[np.ndarray, np.ndarray],
    steps: int,
    accuracy: float,
    project: LinearMap = lambda x: x,
) -> Tensor:
    """For each member a part of `start` that grows at a rate between the two `rates` or not far above, or else zeros.

    Both are in the `units` of the fields, keep the conserved means, and lie in the range of `project`.
    """
    (slowest, fastest), conserved = rates, conserved_in(system)

    def allowed(x: Tensor) -> Tensor:
        x = project(x * units) / units
        return x if conserved is None else x - conserved * field_means(x)

    def step(linear: Linearisation, reduction: np.ndarray, x: Tensor) -> Tensor:
        return allowed(linear.solve(x * units, reduction)[0] / units)

    x, found, active = allowed(start), torch.zeros_like(u), fastest > slowest
    left, is_direct, tau = np.ones(len(u)), np.zeros(len(u), bool), np.where(active, 0.25 / fastest, 0.0)
    while active.any():
        linear = Linearisation(system, u, 0.0, StageMatrix(system, u, 0.0, tau, units, is_direct))
        solve = functools.partial(step, linear, np.where(active, accuracy, math.inf))
        x, grows, shares = _examined(Arnoldi(solve, x, 4 * steps), active, tau * slowest, steps, accuracy)
        found = chosen(grows, x, found)
        left, is_direct = left * shares, linear.matrix.is_direct & active
        active = active & ~grows & (left > _FADED) & (tau * slowest < 0.49)
        tau = np.where(active, np.minimum(_RISE * tau, 0.5 / slowest), 0.0)
    return allowed(found)


def _examined(
    space: Arnoldi, active: np.ndarray, least: np.ndarray, steps: int, accuracy: float
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """For each `active` member a mode whose `τλ` is surely above `least`, or else where its first `steps` have led.

    Also whether it is such a mode, and its length. While a member is in doubt, it gets more steps.
    """
    members, most = len(active), space.hessenberg.shape[2]
    weights, grows, is_open = np.zeros((members, most + 1)), np.zeros(members, bool), active.copy()
    for count in range(1, most + 1):
        space.extend()
        for m in np.flatnonzero(is_open & (count % steps == 0)):
            hessenberg = np.nan_to_num(space.hessenberg[m, : count + 1, :count])
            if count == steps:
                weights[m, 0] = 1
                for k in range(1, steps + 1):
                    weights[m, : k + 1] = hessenberg[: k + 1, :k] @ weights[m, :k]
                # Where many modes grow alike, none stands apart.
                grows[m] = np.linalg.norm(weights[m]) * (1 - least[m]) ** steps > 30
            factors, modes = np.linalg.eig(hessenberg[:-1])
            residuals = abs(hessenberg[-1, -1] * modes[-1])
            rates, sizes = np.nan_to_num((1 - 1 / factors).real, nan=-1.0), abs(factors)
            doubts, noise = 3 * residuals / sizes**2, 3 * accuracy * (1 + sizes) / sizes**2
            margins = np.where(residuals < sizes / 4, rates - doubts - noise, -1.0)
            if margins[best := margins.argmax()] > least[m]:
                weights[m, : count + 1], grows[m] = np.append(_real(modes[:, best]), 0), True
            is_open[m] = not grows[m] and bool((rates - noise > least[m]).any())
        if not is_open.any():
            break
    return space.combined(weights[:, : count + 1]), grows, np.linalg.norm(weights, axis=1)


def _real(mode: np.ndarray) -> np.ndarray:
    """With the phase that it has in the first vector."""
    return (mode * np.exp(-1j * np.angle(mode[0]))).real
