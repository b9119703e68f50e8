"""Algorithm 1 of the paper: pairs of fields, one IMEX-Euler step apart, from random times of random runs."""

import numpy as np
import torch
from torch import Tensor

from acfast import _checks, ops
from acfast.data.families import Family
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.nn.iinn.scope import flow_of, require_supported

_LEG = 4096  # steps between two looks at which members have stopped changing


def training_pairs(
    equation: Equation, grid: Grid, dt: float, count: int = 5000, *, horizon: float = 10.0, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """The fields before and after a step, in float64, each of shape `(count, *grid.shape)`.

    Each pair starts from one of `initial.interface`, `sinusoid`, `phases` and `blurred`, and stands at a
    time uniform up to `horizon`. A member that has stopped changing is not stepped further.
    """
    require_supported(equation, grid, "default")
    if not flow_of(equation, grid).operator.is_local:
        raise ValueError(f"the pairs are steps of the plain Allen-Cahn equation, not of {equation}")
    count, dt = _checks.integer("count", count, least=1), _checks.positive("dt", dt)
    rng = np.random.default_rng(_checks.integer("seed", seed))
    eps = _checks.positive("eps", equation.eps)

    def advance(u: Tensor, steps: int) -> Tensor:
        return ops.imex_step(u, grid, eps, dt * equation.mobility, steps, equation.potential)

    u = _initial_fields(equation, grid, count, rng)
    times = rng.uniform(0, _checks.non_negative("horizon", horizon), count)
    steps = torch.from_numpy(np.ceil(times / dt)).long()
    while (far := steps >= _LEG).any():
        before = u[far]
        u[far] = after = advance(before, _LEG)
        moving = (after - before).flatten(1).abs().amax(1) > 1e-12
        steps[far] = (steps[far] - _LEG) * moving
    # The kernel steps a whole batch alike, so the rest goes by binary digits.
    for digit in (2**k for k in range(_LEG.bit_length() - 1)):
        chosen = (steps & digit) > 0
        u[chosen] = advance(u[chosen], digit)
    if not (after := advance(u, 1)).isfinite().all():
        raise ValueError(f"IMEX-Euler is unstable at dt = {dt:g}, so there are no pairs to learn from")
    return u, after


def _initial_fields(equation: Equation, grid: Grid, count: int, rng: np.random.Generator) -> Tensor:
    families = [Family(name, equation) for name in ("interface", "sinusoid", "phases", "blurred")]
    counts = rng.multinomial(count, [0.25] * 4)
    fields = torch.cat(
        [
            draw(grid, n, int(rng.integers(2**32)), float(equation.eps), torch.float64)
            for draw, n in zip(families, counts, strict=True)
        ]
    )
    return fields[torch.from_numpy(rng.permutation(count))]
