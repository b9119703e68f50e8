"""Bounds on sources and the times that steps must land on, against dense samples of the sources themselves."""

import ast
import itertools
import math
import random

import numpy as np
import pytest
import torch

import acfast as ac
from acfast.data.formulas import FUNCTIONS
from acfast.systems.intervals import Interval
from acfast.systems.pulses import is_constant, landmarks, settling_time

COORDS = ac.Grid(16).coords()
(X,) = COORDS
WEIGHTS = torch.tensor([[1.0], [2.0]], requires_grad=True)


def formula(source):
    return ac.data.Formula(source, ("t", "x", "y", "z")) if isinstance(source, str) else source


def marks(source, end, start=0.0):
    times = list(landmarks(formula(source), COORDS, start, end))
    assert all(a < b for a, b in itertools.pairwise([start, *times, end]))
    return times


def sample(text, times):
    return formula(text)(torch.as_tensor(times, dtype=torch.float64)[:, None], X)


def assert_hides_nothing(text, times, tolerance):
    for a, b in itertools.pairwise(times):
        values = sample(text, np.linspace(a, b, 500))
        low, high = values[[0, -1]].aminmax(dim=0)
        assert torch.maximum(low - values, values - high).max() <= tolerance, (text, a, b)


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice(["t", "t", "(t - x)", "(x*t - 1)", "x", "2", "-3", "0.5"])
    a, b, c = (random_formula(rng, rng.randrange(depth)) for _ in range(3))
    if rng.random() < 0.5:
        return f"(({a}) {rng.choice(['+', '-', '*', '/', '%', '^', '<', '<=', '>', '>=', '&', '|'])} ({b}))"
    name = rng.choice(sorted(FUNCTIONS))
    count = {"where": 3, "min": 3, "max": 2, "atan2": 2, "hypot": 2}.get(name, 1)
    return f"{name}({', '.join([a, b, c][:count])})"


def is_defined(text, times):
    """Whether the formula and each of its parts is finite, since a comparison would hide a NaN."""
    parts = (
        ast.unparse(node)
        for node in ast.walk(ast.parse(text.replace("^", "**")))
        if isinstance(node, (ast.Call, ast.BinOp))
    )
    try:
        return all(sample(part, times).isfinite().all() for part in parts)
    except ValueError:
        return False


def test_bounds_hold_the_values_and_slopes_of_random_formulas():
    rng = random.Random(0)
    for _ in range(600):
        text, start, length = random_formula(rng, 3), rng.uniform(-3, 3), 10 ** rng.uniform(-2, 1)
        times = np.linspace(start, start + length, 50)
        if is_defined(text, times):
            values = sample(text, times)
            bound = Interval.of(formula(text)(Interval.time(times[0], times[-1]), X))
            error = 1e-9 * (1 + values.abs().amax(0))
            assert ((bound.value.low - error <= values) & (values <= bound.value.high + error)).all(), text
            changes, step = values.diff(dim=0), length / 49
            assert (bound.slope.low * step - error <= changes).all(), text
            assert (changes <= bound.slope.high * step + error).all(), text


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("3*((t > 205.3) & (t < 206.3))", 2),
        ("where(t >= 0.1, x, -1)", 1),
        ("t % 100 < 0.01", 19),
        ("floor(t / 99.9) * (x < 0.5)", 10),
        ("sign(x * sin(t / 100 + 1))", 3),
        ("(-1)^ceil(t / 300 + 0.5)", 3),
        ("1e3 * t + (t > 5) - (t > 5.001)", 2),
        (lambda t, x: 3 * ((t > 205.3) & (t < 206.3)), 2),
        (lambda t, x: -WEIGHTS if t > 1 else 0.0, 1),
        (lambda t, x: 10.0 * (50 < t < 51), 2),
        (lambda t, x: t // 300.1, 3),
        (lambda t, x: np.where(t < 7, x.numpy(), 0), 1),
        (lambda t, x: x.where((x > 2) | (t > 7), -x), 1),
    ],
)
def test_each_jump_lies_between_two_neighbouring_floats(source, count):
    def value(t):
        return torch.as_tensor(formula(source)(t, X)).double()

    pairs = [(a, b) for a, b in itertools.pairwise(marks(source, 1000.0)) if b == math.nextafter(a, b)]
    assert sum(bool((value(b) - value(a)).abs().max() > 0.4) for a, b in pairs) == count


@pytest.mark.parametrize(
    ("source", "peak", "width"),
    [
        ("exp(-(t - 500)^2 / 1e-4)", 500, 0.01),
        ("100*sin(t / 300) + 0.01*exp(-(t - 700)^2 / 1e-4)", 700, 0.01),
        ("1e3 - t + 0.1*sech((t - 77) * 1e3)", 77, 1e-3),
        ("tanh((t - 5) * 1e3) - tanh((t - 5.002) * 1e3)", 5.001, 1e-3),
        ("t / (1 + t) + 0.1*exp(-(t - 900)^2)", 900, 1),
        ("exp(-t) * sin(t) / t + exp(-(t - 900)^2 / 1e-4)", 900, 0.01),
        ("max(0, 1 - abs(t - 3) / 1e-6)", 3, 1e-6),
        (lambda t, x: np.exp(-((t - 50) ** 2)) * x.cos() * WEIGHTS, 50, 1),
        (lambda t, x: max(0, 1 - 100 * abs(t - 50)), 50, 0.01),
        (lambda t, x: torch.clamp(x - 100 * abs(t - 50), min=0), 50, 0.01),
        (lambda t, x: math.exp(-((t - 503) ** 2)) * x, 503, 1),
    ],
)
def test_a_narrow_pulse_has_a_landmark_on_its_peak(source, peak, width):
    assert min(abs(time - peak) for time in marks(source, 1000.0)) < 0.3 * width


@pytest.mark.parametrize(
    ("text", "end", "most"),
    [
        ("t*exp(-t)", 1000, 2),
        ("sin(t)", 20 * math.pi, 20),
        ("sin(t)*x - cos(t)", 4 * math.pi, 20),
        ("x < 0.1*t", 1000, 0),
        ("t - t", 1000, 0),
        ("x*t - t", 1000, 0),
        ("exp(-(x - 0.1*t)^2 / 1e-4)", 1000, 32),
        ("abs(x - 0.1*t) < 0.02", 1000, 32),
        ("exp(-((x - t) % 1 - 0.5)^2 / 0.01)", 1, 64),
        ("sin(t + 0.01*x) > 0", 23, 14),
    ],
)
def test_few_landmarks_show_everything(text, end, most):
    times = marks(text, end)
    assert len(times) <= most
    assert_hides_nothing(text, [0, *times, end], 0.05)


@pytest.mark.parametrize(
    "text", ["1/(t - 5)", "tan(t)", "sqrt(t - 5)", "log(-1 - t)", "sin(1e15*t)", "sin(t)^2 + cos(t)^2"]
)
def test_each_landmark_takes_a_bounded_effort(text):
    calls, function = itertools.count(), formula(text)

    def source(t, x):
        assert next(calls) < 1e5
        return function(t, x)

    next(landmarks(source, COORDS, 1.0, 1000.0), None)
    assert next(calls) < 2000


def test_an_opaque_source_gets_even_intervals_from_where_it_turns_opaque():
    assert marks(lambda t, x: math.exp(t) * x, 3.0, start=1.0) == [1 + k / 64 for k in range(1, 128)]
    assert marks(lambda t, x: float(t) * X[:, None] * x, 128.0) == list(range(1, 128))
    late = marks(lambda t, x: math.sqrt(t) if t > 99.5 else 0, 128.0)
    assert late == [99.5, math.nextafter(99.5, 100), *range(100, 128)]


def test_a_source_cannot_move_the_coordinates():
    def source(t, x):
        x -= 0.5
        x *= t
        return x

    assert marks(source, 1.0) == []
    assert torch.equal(X, ac.Grid(16).points(0))


@pytest.mark.parametrize(
    ("source", "start", "constant"),
    [
        ("0*t + x", 0, True),
        ("t - t", 0, True),
        ("(t < 5) * sin(t)", 5, True),
        ("(t <= 5) * sin(t)", 5, False),
        ("1e-300 * t", 0, False),
        ("t % 10 < 1", 1e9, False),
        (lambda t, x: WEIGHTS * x, 0, True),
        (lambda t, x: 1 if t > 1 else t, 2, True),
        (lambda t, x: 0 * math.exp(t), 0, False),
        (lambda t, x: torch.randn_like(x), 0, False),
        (lambda t, x: x.add_(t), 0, False),
    ],
)
def test_constancy_is_proven(source, start, constant):
    assert is_constant(formula(source), COORDS, start, math.inf) is constant


@pytest.mark.parametrize(
    ("source", "earliest", "latest"),
    [
        ("x", 0, 0),
        ("(t > 205.3) & (t < 206.3)", 206.3, 207),
        ("x * exp(-(t - 50)^2)", 55.9, 57),
        ("tanh(t)", 17, 21),
        (lambda t, x: max(0, 1 - t), 1, 1.01),
    ],
)
def test_a_pulse_settles_soon_after_its_end(source, earliest, latest):
    assert earliest <= settling_time(formula(source), COORDS) <= latest


@pytest.mark.parametrize(
    "source", ["t", "sin(t)", "log(1 + t)", "t % 10 < 1", "floor(t)", lambda t, x: math.exp(-t)]
)
def test_other_sources_are_not_proven_to_settle(source):
    assert settling_time(formula(source), COORDS) is None


@pytest.mark.parametrize("text", ["1", "x", "t", "where(t > 1, sin(t*x), y) + t % 2"])
def test_each_member_has_its_own_time(text):
    coords, times = ac.Grid((4, 3)).coords(), [0.5, 2.5]
    together = formula(text)(torch.tensor(times, dtype=torch.float64).view(2, 1, 1), *coords)
    assert torch.equal(together, torch.stack([formula(text)(t, *coords) for t in times]))


def test_a_formula_stays_real_and_names_its_limits():
    assert formula("x * (t - 0.5)^0.5")(0.0, X).isnan().all()
    torch.testing.assert_close(formula("+".join(["x"] * 600))(0.0, X), 600 * X)
    with pytest.raises(ValueError, match="too many terms"):
        formula("+".join(["x"] * 9000))(0.0, X)
