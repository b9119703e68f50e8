"""`acfast.fit`, on frames whose parameters are known."""

import dataclasses

import numpy as np
import pytest
import torch

import acfast as ac
from acfast.fitting import FitError, FitWarning

pytestmark = pytest.mark.filterwarnings("error::acfast.fitting.FitWarning")

LINE, SQUARE = ac.Grid(128, spacing=1), ac.Grid((32, 32), spacing=1, bc=["periodic", "neumann"])
GUESS, BOTH = ac.CahnHilliard(2.2, 0.4), ["eps", "mobility"]


def smooth(grid, batch=None, **options):
    return ac.initial.smooth(grid, batch, seed=0, length=1.5, dtype=torch.float64, **options).numpy()


def measured(run, noise, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    fields = {name: u + rng.normal(0, noise, u.shape) for name, u in run.fields.items()}
    fields = {name: np.where(rng.random(u.shape) < gaps, np.nan, u) for name, u in fields.items()}
    return dataclasses.replace(run, fields=fields)


def assert_finds(result, truth, within):
    for name, value in result.parameters.items():
        assert value == pytest.approx(truth.parameters[name], abs=4 * result.uncertainties[name])
        assert result.uncertainties[name] < within * abs(value)
        assert result.model.parameters[name] == value


@pytest.fixture(scope="module")
def spinodal():
    return ac.simulate(ac.CahnHilliard(1.5), LINE, smooth(LINE), 60, save_every=10)


def test_a_closed_form_at_uneven_times():
    grid, t = ac.Grid(32, (0, 2 * np.pi)), np.array([1, 1.1, 1.5, 3])
    x = grid.points(0).numpy()
    rates = {k: 0.3 - 0.2 * (2 * np.sin(k * x[1] / 2) / x[1]) ** 2 for k in (1, 3)}
    frames = sum(np.exp(rate * t[:, None]) * np.sin(k * x) for k, rate in rates.items())
    model = ac.Model({"c": "D*laplace(c) + r*c"}, parameters={"D": 1, "r": -0.1})
    run = ac.Solution(t, {"c": frames}, None, grid, model, "measured", None)
    assert_finds(ac.fit(model, run, ["D", "r"]), model.with_parameters(D=0.2, r=0.3), 2e-3)


def test_the_uncertainties_are_those_of_repeated_measurements():
    truth, grid = ac.AllenCahn(2.0, 1.5), ac.Grid(256, spacing=1)
    run = ac.simulate(truth, grid, smooth(grid), 2, save_every=1)
    fits = [ac.fit(truth, measured(run, 0.02, seed), BOTH) for seed in range(30)]
    scores = np.array(
        [[(f.parameters[n] - truth.parameters[n]) / f.uncertainties[n] for n in BOTH] for f in fits]
    )
    assert abs(scores.mean(0)).max() < 0.7
    assert scores.std(0) == pytest.approx([1, 1], abs=0.35)
    assert np.mean([f.noise["u"] for f in fits]) == pytest.approx(0.02, rel=0.05)


def test_a_first_frame_that_is_mostly_noise_brings_no_bias():
    truth = ac.CahnHilliard(1.3)
    run = ac.simulate(truth, SQUARE, smooth(SQUARE, amplitude=0.03), 80, save_every=20)
    assert_finds(ac.fit(GUESS, measured(run, 0.02), BOTH), truth, 0.02)


def test_gaps_and_a_lost_frame(spinodal):
    frames = measured(spinodal, 0.01, gaps=0.2)
    frames.u[3] = np.nan
    assert_finds(ac.fit(GUESS, frames, BOTH), spinodal.equation, 0.03)


def test_an_exact_start_sharpens_two_frames():
    run = ac.simulate(ac.CahnHilliard(1.5), LINE, smooth(LINE), 20)
    frames = measured(run, 0.01)
    exact, noisy = ac.fit(GUESS, frames, BOTH, u0=run.u[0]), ac.fit(GUESS, frames, BOTH)
    assert_finds(exact, run.equation, 0.03)
    assert exact.uncertainties["mobility"] < noisy.uncertainties["mobility"]


def test_a_field_that_was_not_measured_and_a_guess_of_zero():
    rates = {"a": "D*laplace(a) - k*a*b", "b": "0.3*laplace(b) + q*a"}
    truth = ac.Model(rates, parameters={"D": 0.8, "k": 0.5, "q": -2e-2})
    run = ac.simulate(truth, LINE, {"a": 1 + smooth(LINE), "b": 0.4}, 4, save_every=1)
    frames = measured(dataclasses.replace(run, fields={"a": run["a"]}), 1e-3)
    guess = truth.with_parameters(D=2, k=0.2, q=0)
    with pytest.raises(ValueError, match="does not show b"):
        ac.fit(guess, frames, "D")
    assert_finds(ac.fit(guess, frames, ["D", "k", "q"], u0={"b": 0.4}), truth, 0.1)


def test_si_units_and_noise_that_leaves_the_domain_of_a_logarithm():
    energy = "E*(c*log(c) + (1 - c)*log(1 - c) + 3.2*c*(1 - c)) + kappa/2*dot(grad(c), grad(c))"
    truth = ac.Model({"c": "div(M*grad(mu(c)))"}, energy, parameters={"E": 1e9, "kappa": 4e-9, "M": 1e-28})
    grid = ac.Grid(128, spacing=1e-9)
    frames = measured(ac.simulate(truth, grid, 0.5 + smooth(LINE, amplitude=0.3), 200, save_every=25), 0.03)
    assert frames.u.min() < 0
    assert_finds(ac.fit(truth.with_parameters(E=6e8, kappa=1e-8), frames, ["E", "kappa"]), truth, 0.1)


def test_members_share_the_unknowns_and_keep_their_own_parameters():
    truth = ac.AllenCahn(np.array([1.5, 3.0]), 0.7)
    run = ac.simulate(truth, LINE, torch.tensor(smooth(LINE, 2), dtype=torch.float32), 3, save_every=1)
    assert ac.fit(truth.with_parameters(mobility=3), run, "mobility").parameters == pytest.approx(
        {"mobility": 0.7}, 1e-3
    )


def test_unknowns_that_the_frames_do_not_determine_are_named():
    rates = {"u": "a*b*laplace(u) + (c + d)*u - e*u^3 + f*(u > 9)"}
    truth = ac.Model(rates, parameters={"a": 2, "b": 1, "c": 0.3, "d": 0.6, "e": 1, "f": 1})
    frames = measured(ac.simulate(truth, LINE, smooth(LINE), 3, save_every=1), 0.005)
    with pytest.warns(FitWarning) as caught:
        result = ac.fit(truth.with_parameters(a=3, c=0.2, e=2), frames, list("abcdef"))
    assert result.undetermined == (("a", "b"), ("c", "d"), ("f",))
    assert "cannot tell a and b apart" in str(caught[0].message)
    assert [name for name, error in result.uncertainties.items() if error < np.inf] == ["e"]
    assert result.parameters["e"] == pytest.approx(1, abs=4 * result.uncertainties["e"])
    assert result.parameters["a"] * result.parameters["b"] == pytest.approx(2, rel=0.05)


def test_a_bad_fit_does_not_pass_silently(spinodal):
    frames = measured(spinodal, 0.005)
    with pytest.raises(FitError, match="raise max_steps") as caught:
        ac.fit(GUESS, frames, BOTH, max_steps=1)
    assert caught.value.fit.parameters.keys() == set(BOTH)
    with pytest.warns(FitWarning, match="times as far"):
        assert ac.fit(GUESS, frames, "mobility").misfit > 2


@pytest.mark.parametrize(
    ("change", "unknown", "message"),
    [
        ({}, "mobilty", "did you mean 'mobility'"),
        ({}, [], "at least one"),
        ({"t": np.zeros(7)}, "eps", "rising times"),
        ({"t": np.arange(5)}, "eps", "must have the shape"),
        ({"fields": {"u": np.full((7, 128), np.nan)}}, "eps", "no measured value"),
        ({"fields": {"u": np.full((7, 128), np.inf)}}, "eps", "infinite"),
        ({"fields": dict.fromkeys("uv", np.ones((7, 128)))}, "eps", "has the field v"),
    ],
)
def test_bad_input_is_named(spinodal, change, unknown, message):
    with pytest.raises(ValueError, match=message):
        ac.fit(GUESS, dataclasses.replace(spinodal, **change), unknown)
