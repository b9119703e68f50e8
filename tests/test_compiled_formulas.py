"""The compiled elementary functions beside NumPy's in extended precision, and random formulas on every back end."""

import re

import backends
import numpy as np
import pytest
import random_formulas
import scipy.special
import torch
from random_formulas import Case

import acfast as ac
from acfast.compiler.function import Function, Setting
from acfast.formulas.functions import FUNCTIONS
from acfast.formulas.graph import EVERY_AXIS, apply, symbol
from acfast.systems.problem import pose

A, B = (symbol("arguments", k, EVERY_AXIS) for k in range(2))
NAMES = "sin cos tan asin acos atan sinh cosh tanh atanh exp log log10 log1p sqrt abs sign floor ceil"
UNARY = {name: (FUNCTIONS[name](A), getattr(np, re.sub("^a(?!bs)", "arc", name))) for name in NAMES.split()}
UNARY |= {
    "expm1": (apply("expm1", A), np.expm1),
    "sech": (FUNCTIONS["sech"](A), lambda x: 1 / np.cosh(x)),
    "erf": (FUNCTIONS["erf"](A), lambda x: scipy.special.erf(x.astype(float))),
    "seventh": (A**7, lambda x: x**7),
}
BINARY = {
    "atan2": (FUNCTIONS["atan2"](A, B), lambda y, x: np.arctan2(y, x + 0)),
    "min": (FUNCTIONS["min"](A, B), np.minimum),
    "max": (FUNCTIONS["max"](A, B), np.maximum),
    "hypot": (FUNCTIONS["hypot"](A, B), np.hypot),
    "pow": (A**B, np.power),
    "log of a ratio": (FUNCTIONS["log"](A) - FUNCTIONS["log"](B), lambda a, b: np.log(a) - np.log(b)),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def special(info):
    values = np.array(
        [0, 0.5, 1, 2, 3, 1 - info.epsneg, 1 + info.eps, info.tiny, info.max, np.inf, np.nan], info.dtype
    )
    return np.r_[values, -values]


def samples(info, count=2000):
    """Of every size, and many more where a function turns, cancels or overflows. Kernels flush subnormal numbers."""
    rng = np.random.default_rng(0)
    sizes = [
        2 ** rng.uniform(info.minexp, info.maxexp - 1e-3, count),
        2 ** rng.uniform(-13, 13, count),
        rng.uniform(0, 7, count),
        1 + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, -2, count),
        np.log(info.max) + rng.uniform(-3, 3, count),
    ]
    return (np.concatenate(sizes) * rng.choice([-1, 1], 5 * count)).astype(info.dtype)


def evaluated(functions, *arguments):
    """The name, the result and the exact value of each."""
    x = torch.from_numpy(np.stack(arguments))[None]
    setting = Setting(ac.Grid(x.shape[-1]), x.new_zeros(()), {})
    (results,) = Function([[node for node, _ in functions.values()]])(setting, 1, {"arguments": x})
    for (name, (_, exact)), result in zip(functions.items(), results[0].numpy(), strict=True):
        yield name, result, exact(*(each.astype(np.longdouble) for each in arguments))


def assert_right(name, result, exact, arguments, counts, size):
    """Wherever it `counts`, to four units of round-off in `size`, or else the same infinity or NaN."""
    info = np.finfo(result.dtype)
    is_right = (result == exact.astype(result.dtype)) | (np.isnan(result) & np.isnan(exact))
    is_right |= np.isfinite(exact) & (abs(result - exact) <= 4 * info.eps * size + 4 * info.tiny)
    wrong = np.column_stack([*arguments, result, exact])[counts & ~is_right]
    assert not len(wrong), f"{name} has these arguments, results and exact values:\n{wrong[:8].astype(float)}"


def test_functions_of_one_argument(backend, dtype):
    info = np.finfo(torch.zeros(0, dtype=dtype).numpy().dtype)
    x = np.r_[special(info), samples(info)]
    for name, result, exact in evaluated(UNARY, x):
        counts, size = np.full(len(x), True), abs(exact)
        if name in (
            "sin",
            "cos",
            "tan",
        ):  # beyond, the multiple of π is no longer exact without fused products
            counts = ~np.isfinite(x) | (abs(x) < (2e4 if info.bits == 32 else 1e9))
            size = size + 1e-7 * abs(x) * (1 + exact**2)
        if name in ("sinh", "cosh"):  # their exponentials overflow first
            counts = ~((info.max / 2 < size) & (size <= info.max))
        assert_right(name, result, exact, [x], counts, size)


def test_functions_of_two_arguments(backend, dtype):
    info = np.finfo(torch.zeros(0, dtype=dtype).numpy().dtype)
    x, ends = samples(info), special(info)[abs(special(info)) != info.max]
    pairs = np.meshgrid(ends, ends), (x, x[::-1]), (x, np.roll(x, 1)), (x, x[::-1].clip(-9, 9).round())
    a, b = (np.concatenate(each, None) for each in zip(*pairs, strict=True))
    larger, is_tiny = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b)) < info.tiny / info.eps
    for name, result, exact in evaluated(BINARY, a, b):
        counts, size = np.full(len(a), True), abs(exact)
        if name == "atan2":
            counts = ~((info.max / 2 < larger) & (larger <= info.max)) & (
                (larger == 0) | (larger > info.tiny / info.eps)
            )
        if name == "hypot":  # it adds the squares
            counts = (larger == 0) | (
                (np.sqrt(info.tiny / info.eps) < larger) & (larger < np.sqrt(info.max / 2))
            )
        if name == "pow":  # round-off in the exponent does as much
            counts = ~((abs(a) == 1) & ~np.isfinite(b)) & (a != -np.inf) & ((a != 0) | ~np.signbit(a))
            size = size * (1 + abs(np.log(size + info.tiny)))
        if name == "log of a ratio":  # it may be NaN for an infinity
            assert not np.isfinite(result[np.isinf(exact)]).any()
            counts, size = (
                ~np.isinf(exact) & ~(larger > info.max / 4) & ~is_tiny,
                abs(np.log(a)) + abs(np.log(b)),
            )
        assert_right(name, result, exact, [a, b], counts, size)


def test_random_formulas_agree_with_plain_torch(backend, dtype):
    """Each back end and precision has formulas of its own."""
    seed = 4 * backends.NAMES.index(backend) + 2 * (dtype is torch.float64)
    random_formulas.check_against_plain_torch(Case(seed), dtype)
    random_formulas.check_against_plain_torch(Case(seed + 1), dtype, Case.stepped)


@pytest.mark.parametrize("seed", range(100, 116))
def test_random_formulas_agree_with_finite_differences_and_with_their_text(seed):
    random_formulas.check_the_graphs(Case(seed))


@pytest.mark.parametrize(
    "energy",
    [
        "where(t > 1, log(u) + sqrt(t - 1)*u^2, u^2)",
        "where(q > 0.1, sqrt(q)*u^2, u^2) + where(x > 2 + k, sqrt(x - 2 - k), 0)*u^2",
        "where(u > 5, sqrt(k - 5)*u^2, k*u^2)",
        "where(u > 0.1, k*sqrt(u)^3 - sin(sqrt(u))*dx(u)^2, u)",
        "where(u > 0.1, where(u < 0.7, log(0.75 - u)*sqrt(u), sqrt(u))*k, u)",
    ],
)
def test_no_derivative_takes_a_nan_from_the_branch_not_taken(energy):
    case = next(
        case
        for case in map(Case, range(99))
        if case.fields == ["u"] and 20 < case.grid.size < 99 and case.is_shallow
    )
    case.energy, case.rates = energy, {"u": "mu(u) + div(where(u > 0.1, u^1.5, 0)*u*grad(u))"}
    with backends.use("torch"):
        random_formulas.check_derivatives(case)


@pytest.mark.parametrize("spectral", [False, True])
def test_an_anisotropy_has_finite_gradients_where_the_field_is_flat(spectral):
    model = ac.Model({"u": "u^2*cos(3*atan2(dy(u), dx(u)))"})
    u = torch.ones(4, 4, dtype=torch.float64, requires_grad=True)
    problem = pose(model, ac.Grid((4, 4), spectral=spectral), u, None, (0, 1))
    assert torch.equal(torch.autograd.grad(problem.system.rate(problem.u0, 0.0).sum(), u)[0], 2 * u)
