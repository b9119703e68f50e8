"""The stiffness of a model, from how its rates answer a checkerboard, the shortest wave that the grid holds."""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from acfast._members import Values, flat, on_host
from acfast.compiler.function import Function
from acfast.formulas.calculus import Differences
from acfast.formulas.derivatives import linear_map, tangents
from acfast.formulas.discretisation import Discretisation
from acfast.formulas.graph import ONE, ZERO, Node, apply, mean, node
from acfast.systems.base import Stiffness

if TYPE_CHECKING:
    from acfast.systems.compiled import ModelSystem

_MARGIN = 1.01
_WINDOW = 0.005  # of the way of a field's mean
_MOST_KINDS = 4  # within a group of like fields


def _kinds(model: Discretisation) -> list[list[int]]:
    """Fields that are probed together, which keeps the cost of a large group linear in its size."""
    return [
        list(group[k::_MOST_KINDS]) for group in model.groups for k in range(min(len(group), _MOST_KINDS))
    ]


@functools.lru_cache(maxsize=64)
def _probe(model: Discretisation) -> Function:
    """It gives the largest answer of each kind of field to each kind, the extremes of each field, and drifts."""
    spacing = Differences(model.space, ()).spacing

    def through(like: Node, amplitude: Node) -> Node:
        if like.op == "shift":
            return linear_map(like, amplitude) * (-1) ** sum(map(abs, like.data))
        if like.op != "linear":
            return ZERO
        return amplitude * (math.pi / spacing(like.data.axis)) ** like.data.order * (like.data.side or 1)

    def largest(nodes: list[Node]) -> Node:
        a = functools.reduce(functools.partial(apply, "maximum"), nodes)
        return node("largest", [a]) if a.axes else a

    kinds = _kinds(model)
    columns = [tangents(model.rates, {model.state[k]: ONE for k in kind}, through) for kind in kinds]
    answers = [largest([abs(column[k]) for k in kind]) for kind in kinds for column in columns]
    drifts = [
        mean(rate) if u in model.switches else ZERO for u, rate in zip(model.state, model.rates, strict=True)
    ]
    return Function(numbers=[answers, [largest([sign * u]) for sign in (1, -1) for u in model.state], drifts])


def stiffness(system: "ModelSystem", u: Tensor, t: Values) -> Stiffness:
    """Each field counts in its own size, so that the size of the state is 1."""
    kinds = _kinds(system.graphs)
    answers, extremes, drifts = map(on_host, system.evaluate(_probe(system.graphs), u, t))
    answers = np.nan_to_num(answers, nan=1e300, posinf=1e300).clip(0, 1e300).reshape(len(u), len(kinds), -1)
    # The Perron root of the magnitudes bounds every eigenvalue, whatever the units of the fields.
    radius = _MARGIN * (np.abs(np.linalg.eigvals(answers)).max(1) if len(kinds) > 1 else answers[:, 0, 0])
    high, negated_low = np.split(extremes, 2, 1)
    sizes, extents = np.maximum(high, negated_low), high + negated_low

    # The round-off of each field passes into the rates of the others.
    of_kinds = np.stack([sizes[:, kind].max(1) for kind in kinds], 1)
    floors = np.einsum(
        "mij,mj->mi",
        answers / (radius[:, None, None] + answers.max((1, 2), keepdims=True) * 1e-30 + 1e-300),
        of_kinds,
    )
    noise = sizes.copy()
    for kind, floor in zip(kinds, floors.T * (radius > 0), strict=True):
        noise[:, kind] = np.maximum(noise[:, kind], floor[:, None])

    def watchful_step(duration: float) -> Values:
        """A field that moves as a whole could pass a narrow window of its values, in which a reaction runs, unseen."""
        speeds = np.abs(drifts) + 1e-300
        way = np.minimum(
            speeds * duration, np.maximum(sizes, 1e-3 * speeds * (duration if duration < math.inf else 0))
        )
        steps = np.where(
            (drifts != 0) & (way > 0), (extents / 2 + _WINDOW * way + 1e-12 * sizes) / speeds, np.inf
        )
        return flat(np.fmin.reduce(steps, 1, initial=np.inf))

    shares = extents / (noise + 1e-300)
    extent = np.maximum(shares.max(1), 1e-300)
    is_moderate = ((sizes == 0) | ((sizes > system.graphs.least_size) & (sizes < 1e6))).all(1)
    return Stiffness(
        radius=flat(radius),
        nonlinear=lambda share: flat(radius),
        pace=flat(radius),
        settles=True,
        extent=flat(extent),
        size=1.0,
        magnitude=flat(extent / np.maximum(np.where(sizes > 0, shares, np.inf).min(1), 1e-300)),
        fits_float32=flat(system.fits_float32 & is_moderate),
        sizes=noise,
        watchful_step=watchful_step if system.graphs.switches else None,
        units=(np.maximum(extents, 1e-6 * noise) + 1e-300) / np.maximum(extent, 1e-6)[:, None],
    )
