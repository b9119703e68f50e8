"""What an equation's energy says of its phases, of the interfaces between them, and of the grid that those need."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from acfast import _checks
from acfast.equations import Equation, require_equation
from acfast.grid import Grid

_ODD_PARTS: list[int] = [3**threes * 5**fives for threes in range(13) for fives in range(9)]


def phases(equation: Equation) -> tuple[float, float] | None:
    """The two outermost values that coexist, or None if there are not two.

    They lie on a common tangent of F if the equation conserves the mean, and are minima of F otherwise. Of a
    periodic potential they are the two nearest to 0.
    """
    return require_equation(equation).potential.phases(equation.conserves_mean)


def value_range(equation: Equation) -> tuple[float, float]:
    """The values onto which fields and images are mapped: the phases, or a stand-in if there are not two.

    That is the common tangent of a potential whose tilt has removed a well, or else ±1 if F is defined there, or
    else its domain.
    """
    potential = equation.potential
    if pair := phases(equation) or potential.phases(conserved=True):
        return pair
    low, high = potential.domain
    if low <= -1 and high >= 1:
        return -1.0, 1.0
    return low if low > -math.inf else high - 2, high if high < math.inf else low + 2


def interface_width(equation: Equation) -> float | Tensor | np.ndarray:
    """The length `w` in an interface's profile `tanh(x / (√2 w))`, of the kind and shape of `equation.eps`.

    It is `ε d / (4 √h)` for phases `d` apart with a barrier `h` above their common tangent. That is exact for a
    quartic, and `ε` for the default one. It is infinite if F is convex.
    """
    return require_equation(equation).eps * equation.potential.width()


def resolving_shape(equation: Equation, sides: Sequence[float]) -> tuple[int, ...]:
    """A shape with small factors, on which the interfaces of `equation` move freely in a box with those `sides`."""
    spacing = _least_width(require_equation(equation)) / 1.5
    counts = [max(_checks.positive("each of the sides", side) / spacing, 16) for side in sides]
    return tuple(fast_size(count, largest_odd=5) for count in counts)


def fast_size(least: float, largest_odd: float = math.inf) -> int:
    """The first size from `least` on with no prime factor above 5, and no odd factor above `largest_odd`."""
    odd_parts = (odd for odd in _ODD_PARTS if odd <= largest_odd)
    return min(odd << max(math.ceil(math.log2(least / odd)), 0) for odd in odd_parts)


def warn_if_coarse(equation: Equation, grid: Grid, stacklevel: int) -> None:
    """Warn if `grid` would pin the thinnest interface. `stacklevel` counts as if the caller itself warned."""
    width = _least_width(equation) * (1 + 1e-6)
    coarse = [n > 1 and dx > width for n, dx in zip(grid.shape, grid.spacing, strict=True)]
    if any(coarse):
        fine = resolving_shape(equation, [high - low for low, high in grid.bounds])
        shape = tuple(new if bad else old for old, new, bad in zip(grid.shape, fine, coarse, strict=True))
        warnings.warn(
            f"the grid is too coarse for eps, and will pin interfaces, whose width is {width:.3g}; "
            f"the shape {shape} would resolve them",
            stacklevel=stacklevel + 1,
        )


def _least_width(equation: Equation) -> float:
    eps = equation.eps
    if not isinstance(eps, float):
        eps = min(eps.reshape(-1).tolist(), default=math.inf)
    return eps * equation.potential.width()
