"""`simulate` and `steady_state` at their default settings, against SciPy, on seeded random problems.

Each figure is an error over what is allowed, so it must be at most 1. pytest runs a sample. For more cases:

    python tests/test_against_scipy.py FIRST LAST [--cache DIR]
"""

import argparse
import hashlib
import math
import pathlib
import sys
import time
import warnings

import numpy as np
import pytest
import reference
from random_problems import Case

import acfast as ac

# The last four have a faint variation on a drifting mean, a jump early in an implicit step, and a start at a well.
SAMPLE = [*range(50), 851, 1471, 906, 1284]

# The error in time: in L2 relative to the field, in L2 relative to its variation about the mean, and at any point
# relative to the range of the values so far. Each holds until the problem magnifies it tenfold.
TOLERANCES = {"l2": 1e-3, "variation": 1e-3, "pointwise": 5e-3}
MAGNIFICATION = 10
ROUND_OFF = 8  # units in the last place of the input, which the problem magnifies too
VANISHED = 1e-3  # a field that has decayed to this share of its size is followed no closer
FAINT = 1e-6  # the growth rate, over the bulk's relaxation rate, at which an equilibrium may be kept


def rms(u):
    return np.sqrt(np.mean(u * u, axis=-1))


def round_off(case, v):
    """That of the input, in reduced units."""
    return ROUND_OFF * np.finfo(case.dtype).eps * np.abs(case.units.field(v)).max() / case.units.scale


def sizes_along(case, v):
    """What each of the `TOLERANCES` is relative to, at each time."""
    norms = np.array([rms(case.units.field(v)) / case.units.scale, v.std(-1)])
    norms = np.maximum(norms, VANISHED * np.maximum.accumulate(norms, axis=1))
    return np.vstack([norms, np.maximum.accumulate(v.max(-1)) - np.minimum.accumulate(v.min(-1))])


def thinned(times, v, sizes, most=150):
    """The indices of some times, between which the field and its sizes change little. A long run is cut short."""
    kept, logarithms = [0], np.log(sizes.T)
    for k in range(1, len(times)):
        last, following = kept[-1], min(k + 1, len(times) - 1)
        if len(kept) < most and (
            k == following
            or times[following] > 1.4 * times[last] + 0.3
            or np.abs(v[following] - v[last]).max() > 0.1
            or np.abs(logarithms[following] - logarithms[last]).max() > 0.5
        ):
            kept.append(k)
    return np.array(kept)


def expected_run(case, problem, start):
    """The frames, and the error that each measure allows in each. That is infinite where nothing is claimed."""
    end = case.times[-1]
    path = reference.Path(problem, start, 0, end)
    times = np.unique([*case.times, *path.steps[::4], *np.geomspace(end / 1e5, end, 60)]).clip(0, end)
    v, frames = path(times), np.searchsorted(times, case.times)
    noise = round_off(case, v) + path.accuracy
    sizes = sizes_along(case, v)
    floored = np.vstack([sizes + 1e3 * noise, np.ones(len(times))])
    kept = thinned(times, v, floored)
    with np.errstate(over="ignore", invalid="ignore"):
        growth = reference.magnification(problem, times[kept], v[kept], floored[:, kept])
    growth = np.maximum.accumulate(np.nan_to_num(growth, nan=np.inf, posinf=np.inf), axis=1)
    *relative, absolute = np.column_stack([growth, np.full(4, np.inf)])[:, np.searchsorted(kept, frames)]
    allowed = np.array([*TOLERANCES.values()])[:, None] * sizes[:, frames] + noise * absolute
    return {"frames": v[frames], "allowed": np.where(np.array(relative) < MAGNIFICATION, allowed, np.inf)}


def run_figures(case, v, frames, allowed):
    error = v - frames
    errors = np.array([rms(error), error.std(-1), np.abs(error).max(-1)])
    figures = dict(zip(TOLERANCES, (errors / allowed).max(1), strict=True))
    if case.kind != "allen-cahn":
        figures["mass"] = np.abs(v.mean(-1) - frames[0].mean()).max() / (round_off(case, v) + 1e-13)
    return figures


def relaxation_rate(case, problem):
    """The bulk's. In a deep quench `F''` at the wells says little of an interface, so the barrier's bounds it."""
    stiffness = min(case.bulk.derivatives[2](case.bulk.well), 10 * case.bulk.concavity)
    return problem.mobility * stiffness * (stiffness / problem.eps**2 if case.kind == "cahn-hilliard" else 1)


def expected_equilibrium(case, problem, start):
    """Where the flow goes, and whether its field, or else its energy, is certain.

    It is certain if it stays the same from well before a faint saddle is left until well after, and from nearby starts.
    """
    faint = FAINT * relaxation_rate(case, problem)
    times = max(problem.breaks, default=0) + np.array([0.1, 30]) / faint
    rng = np.random.default_rng(case.index)
    nudge = rng.standard_normal(len(start)) + np.cos(np.linspace(0, 5, len(start)) + rng.uniform(0, 7))
    room = 1 - start**2 if case.bulk.placed else np.ones(len(start))
    nudge -= 0 if case.kind == "allen-cahn" else np.average(nudge, weights=room)
    nudge *= 0.01 * max(start.std(), 1e-4) * room
    ends = np.concatenate([problem.solve(start + k * nudge, [0, *times], 1e-6)[1:] for k in (0, 1, -1)])
    energies = [problem.mean_energy(times[-1], v) for v in ends]
    return {
        "end": ends[1],
        "field_is_certain": np.ptp(ends, axis=0).max() < 1e-3,
        "energy_is_certain": np.ptp(energies) < 1e-5 * case.bulk.concavity,
    }


def equilibrium_figures(case, problem, v, start, end, field_is_certain, energy_is_certain):
    late, noise = 1e3 + 2 * max(problem.breaks, default=0), round_off(case, v) + 1e-10
    rate = relaxation_rate(case, problem)
    figures = {
        "residual": (np.abs(problem.rate(late, v)) / np.abs(problem.jacobian(v)).sum(1)).max() / noise,
        "growth": max(0, problem.growth_rate(v)) / ((FAINT + 3 * noise) * rate),
    }
    if case.kind != "allen-cahn":
        figures["mass"] = abs(v.mean() - start.mean()) / (round_off(case, np.append(v, start)) + 1e-13)
    if np.ptp(start) == 0 and figures["growth"] > 1:  # the start's symmetry may hold it on a saddle
        return figures | {"growth": 0.0}
    if field_is_certain:
        figures["destination"] = np.abs(v - end).max() / (5e-3 + noise)
    if energy_is_certain:
        difference = problem.mean_energy(late, v) - problem.mean_energy(late, end)
        figures["energy"] = abs(difference) / ((1e-4 + noise) * case.bulk.concavity)
    return figures


def references(case, cache=None):
    """What is expected of each member. A folder keeps it under a digest of the case."""
    expected = expected_equilibrium if case.is_steady else expected_run
    digest = hashlib.sha256(str(case).encode() + case.u0.tobytes()).hexdigest()[:12]
    results = []
    for member, start in enumerate(case.starts):
        file = cache and cache / f"{case.index}-{member}-{digest}.npz"
        if file and file.exists():
            with np.load(file) as stored:
                results.append(dict(stored))
            continue
        results.append(expected(case, case.problems()[member], start))
        if file:
            np.savez(partial := file.with_suffix(f".{time.time_ns()}.npz"), **results[-1])
            partial.replace(file)
    return results


def check(index, cache=None):
    """The figures of one case, each for its worst member."""
    case = Case(index)
    if case.is_steady:
        u = ac.steady_state(*case.arguments())
    else:
        schedule = case.schedule()
        run = ac.simulate(*case.arguments(), **schedule)
        times = (run.t - schedule["t_start"]) / case.units.time
        np.testing.assert_allclose(times, case.times, rtol=0, atol=1e-9 * case.times[-1])
        u = run.u
    assert u.dtype == case.dtype
    fields = case.units.reduced(u.astype(float)).reshape(len(case.starts), -1, case.grid.size)
    worst = {}
    for problem, start, v, expected in zip(
        case.problems(), case.starts, fields, references(case, cache), strict=True
    ):
        if case.is_steady:
            figures = equilibrium_figures(case, problem, v[0], start, **expected)
        else:
            figures = run_figures(case, v, **expected)
        for name, figure in figures.items():
            worst[name] = max(worst.get(name, 0.0), math.inf if math.isnan(figure) else float(figure))
    return worst


@pytest.mark.parametrize("index", SAMPLE)
def test_a_random_problem(index):
    figures = check(index)
    assert max(figures.values()) <= 1, f"{figures} in {Case(index)}"


def survey(indices, cache):
    """Prints each failure as it comes, and then the worst of each figure. Returns whether all cases passed."""
    results, seconds, failures = {}, {}, []
    for index in indices:
        began = time.process_time()
        try:
            results[index] = check(index, cache)
            fault = ", ".join(f"{name} {x:.3g}" for name, x in results[index].items() if x > 1)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
        seconds[index] = time.process_time() - began
        if fault:
            failures.append(index)
            print(f"FAILED with {fault}\n    {Case(index)}", flush=True)
    print(f"{len(failures)} of {len(indices)} cases failed: {failures}")
    for name in dict.fromkeys(name for figures in results.values() for name in figures):
        figures = {index: figures[name] for index, figures in results.items() if name in figures}
        worst, median = max(figures, key=figures.get), np.median([*figures.values()])
        print(
            f"{name:12} worst {figures[worst]:<9.3g} in case {worst:<5} median {median:<9.3g} of {len(figures)}"
        )
    slowest = ", ".join(f"{k} ({seconds[k]:.1f} s)" for k in sorted(seconds, key=seconds.get)[:-6:-1])
    print(f"{sum(seconds.values()):.0f} s of processor time; the slowest cases are {slowest}")
    return not failures


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, help="the last case, which is run too")
    parser.add_argument("--cache", type=pathlib.Path, help="a folder that keeps the references")
    parser.add_argument("--references-only", action="store_true", help="fill the cache, and run no solver")
    options = parser.parse_args()
    if options.references_only and not options.cache:
        parser.error("--references-only needs --cache")
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "the grid is too coarse")
    indices = range(options.first, options.last + 1)
    if options.references_only:
        for index in indices:
            references(Case(index), options.cache)
    elif not survey(indices, options.cache):
        sys.exit(1)


if __name__ == "__main__":
    main()
