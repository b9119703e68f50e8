"""Typed models: what formulas mean, the structure that the grid keeps, and the error of a run."""

import math
import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special
import torch

import acfast as ac
from acfast.compiler import cpu
from acfast.systems.problem import pose

SQUARE = "dot(grad(c), grad(c))"
ALLOY = ac.Model(
    energy=f"c*log(c) + (1 - c)*log(1 - c) + chi*c*(1 - c) + {SQUARE}",
    rates={"c": "div(4*c*(1 - c)*grad(mu(c)))"},
    parameters={"chi": 2.8},
)
CRYSTAL = ac.Model(
    energy=f"(1 + 0.05*cos(4*atan2(dy(c), dx(c))))^2*{SQUARE}/2 + (c^2 - 1)^2/4", rates={"c": "-mu(c)"}
)


def smooth(grid, seed=0, batch=None):
    return ac.initial.smooth(grid, batch, seed=seed, dtype=torch.float64)


def rate_of(model, grid, u0):
    system, u, *_ = pose(model, grid, u0, None, (0, 1))
    return system.rate(u, 0.0)[0]


def relative(result, reference):
    return np.linalg.norm(np.asarray(result) - reference) / np.linalg.norm(reference)


@pytest.mark.parametrize(
    "equation", [ac.AllenCahn(1.5), ac.AllenCahn(1.5, conserve=True), ac.CahnHilliard(1.5, 2)]
)
@pytest.mark.parametrize("bc", ["periodic", "neumann", ac.Dirichlet(-0.5, 0.3)], ids=str)
@pytest.mark.parametrize(("shape", "spectral"), [((37,), False), ((9, 6, 21), False), ((12, 9), True)])
def test_a_built_in_equation_is_the_model_that_it_says(equation, bc, shape, spectral):
    grid = ac.Grid(shape, bc=bc, spacing=[1, 0.8, 1.1][: len(shape)], spectral=spectral)
    u, typed = 0.7 * torch.rand(shape, dtype=torch.float64), equation.replace()
    assert isinstance(equation, ac.Model)
    assert type(typed) is ac.Model
    torch.testing.assert_close(rate_of(typed, grid, u)[0], rate_of(equation, grid, u), rtol=0, atol=1e-10)
    torch.testing.assert_close(*(ac.simulate(each, grid, u, 0).energy for each in (typed, equation)))


def test_the_mobility_of_a_built_in_equation_may_be_a_formula():
    grid = ac.Grid(48, spacing=1)
    u = 0.8 * smooth(grid)
    mu, mobility = ac.ops.chemical_potential(u, grid, 1.5), 1 - u**2
    flux = (mobility + mobility.roll(-1)) / 2 * (mu.roll(-1) - mu)
    torch.testing.assert_close(rate_of(ac.CahnHilliard(1.5, "1 - u^2"), grid, u)[0], flux - flux.roll(1))
    torch.testing.assert_close(rate_of(ac.AllenCahn(1.5, "1 - u^2"), grid, u)[0], -mobility * mu)


@pytest.mark.parametrize("bc", ["periodic", "neumann", ac.Dirichlet(0.4, 0.6)], ids=str)
@pytest.mark.parametrize("spectral", [False, True])
def test_a_field_of_fourth_order_is_conserved_however_it_is_typed(bc, spectral):
    grid = ac.Grid((14, 10), bc=bc, spacing=1, spectral=spectral)
    c = 0.3 + 0.4 * torch.rand(grid.shape, dtype=torch.float64)
    for model in (ALLOY, ac.Model({"c": "laplace(c^3 - c) - 2*laplace(laplace(c))"})):
        rate = rate_of(model, grid, c)
        assert abs(rate.sum()) < 1e-14 * rate.abs().sum()


def test_a_long_run_keeps_its_mean(dtype):
    grid = ac.Grid((40, 36), bc="neumann", spacing=1)
    c = ac.simulate(ALLOY, grid, (0.45 + 0.05 * smooth(grid)).to(dtype), 300).u.double()
    assert c[-1].max() > 0.85
    assert abs(c[-1].mean() - c[0].mean()) < 100 * torch.finfo(dtype).eps


@pytest.mark.parametrize("spectral", [False, True])
@pytest.mark.parametrize("bc", ["periodic", "neumann"])
def test_mirrors_and_turns_commute_with_an_anisotropic_rate(spectral, bc):
    grid = ac.Grid((12, 12), bc=bc, spacing=0.5, spectral=spectral)
    c = torch.rand(grid.shape, dtype=torch.float64)
    for change in (lambda u: u.flip(0), lambda u: u.flip(1), lambda u: u.T):
        torch.testing.assert_close(rate_of(CRYSTAL, grid, change(c))[0], change(rate_of(CRYSTAL, grid, c)[0]))


@pytest.mark.parametrize("spectral", [False, True])
@pytest.mark.parametrize("rate", ["div((2 + sin(x))*grad(c))", "dx(dx(c)) + dy(dy(c))", "-mu(c)"])
@pytest.mark.parametrize("waves", [(1, 0), (0, 1), (1, 1)])
def test_no_checkerboard_is_free(spectral, rate, waves):
    grid = ac.Grid((8, 8), spacing=1, spectral=spectral)
    c = 1e-3 * torch.cos(math.pi * sum(k * x for k, x in zip(waves, grid.coords(), strict=True)))
    assert (rate_of(CRYSTAL.replace(rates={"c": rate}), grid, c)[0] / c).max() < -2


def test_a_direction_is_finite_where_the_field_is_flat(dtype):
    grid = ac.Grid((16, 16), spacing=1)
    c = torch.ones(grid.shape, dtype=dtype)
    c[6:10, 6:10] = -1
    by_components = f"(0.85 + 0.2*(dx(c)^4 + dy(c)^4)/{SQUARE}^2)^2*{SQUARE}/2 + (c^2 - 1)^2/4"
    by_ratio = CRYSTAL.energy.replace("atan2(dy(c), dx(c))", "atan(dy(c)/dx(c))")
    expected = rate_of(CRYSTAL, grid, c)
    assert expected[0, 0, 0] == 0
    for energy in (by_components, by_ratio):
        torch.testing.assert_close(rate_of(CRYSTAL.replace(energy=energy), grid, c), expected)


def test_a_pointwise_function_has_its_value_on_a_dirichlet_wall():
    """The steady state of the porous medium equation has a square that is linear."""
    grid = ac.Grid(32, bc=ac.Dirichlet(1, 2))
    c = ac.simulate(ac.Model({"c": "laplace(c^2)"}), grid, np.ones(32), 5).u[-1]
    np.testing.assert_allclose(c, np.sqrt(1 + 3 * grid.points(0).numpy()), rtol=1e-5)


def test_coupled_fields_in_unlike_units_each_keep_their_error():
    """A dense solute, a faint one that starts from nothing, and a temperature with a large offset."""
    grid, n = ac.Grid(24, spacing=1e-9), 24
    model = ac.Model(
        {
            "a": "D*laplace(a) - k*a*exp((T - 1700)/20)",
            "b": "D*laplace(b) + 1e-40*k*a*(T - 1700)^2 - k*b",
            "T": "3*D*laplace(T) - 1e-27*rate(a)",
        },
        parameters={"D": 1e-19, "k": 0.5},
    )
    a0 = 1e28 * (1.5 + smooth(grid).numpy())

    def laplace(u):
        return (np.roll(u, 1) + np.roll(u, -1) - 2 * u) * 0.1

    def rates(_, y):
        a, b, rise = y.reshape(3, n)
        change = laplace(a) - 0.5 * a * np.exp(rise / 20)
        return np.concatenate(
            [change, laplace(b) + 0.5 * a * rise**2 - 0.5 * b, 3 * laplace(rise) - 10 * change]
        )

    start = np.concatenate([a0 / 1e28, np.zeros(2 * n)])
    a, b, rise = (
        scipy.integrate.solve_ivp(rates, (0, 4), start, rtol=1e-10, atol=1e-12).y[:, -1].reshape(3, n)
    )
    for kind in (np.float64, np.float32):
        run = ac.simulate(model, grid, {"a": a0.astype(kind), "b": 0, "T": 1700}, 4)
        assert run["b"].dtype == kind
        for result, expected in ((run["a"] / 1e28, a), (run["b"] / 1e-12, b), (run["T"] - 1700, rise)):
            assert relative(result[-1], expected) < 3e-4


def test_the_error_falls_with_rtol_and_the_correction_lowers_it():
    grid = ac.Grid(48, spacing=0.5)
    c = (0.45 + 0.05 * smooth(grid)).numpy()

    def rates(_, c):
        mu = np.log(c / (1 - c)) + 2.8 * (1 - 2 * c) - 8 * (np.roll(c, 1) + np.roll(c, -1) - 2 * c)
        flux = 8 * (c * (1 - c) + np.roll(c * (1 - c), -1)) * (np.roll(mu, -1) - mu)
        return flux - np.roll(flux, 1)

    reference = scipy.integrate.solve_ivp(rates, (0, 60), c, "Radau", rtol=1e-10, atol=1e-12).y[:, -1]
    loose, tight = (ac.simulate(ALLOY, grid, c, 60, rtol=rtol) for rtol in (1e-3, 1e-5))
    plain = ac.simulate(ALLOY, grid, c, 60, rtol=1e-4, scheme="rkc2")
    errors = [relative(run.u[-1], reference) for run in (loose, tight, plain)]
    assert 10 * errors[1] < errors[0] < 1e-3
    assert errors[0] * loose.steps**2 < errors[2] * plain.steps**2 / 4


@pytest.mark.parametrize(
    ("extra", "needs_gradients", "t"),
    [("0", False, 30), ("0", True, 30), ("(t < 0)", False, 30), ("F(a)", False, 2)],
)
def test_the_error_of_an_oscillation_stays_small(extra, needs_gradients, t):
    model = ac.Model(
        {"a": f"laplace(a) - b + {extra}", "b": "laplace(b) + a"}, functions={"F": lambda a: 0 * a}
    )
    start = torch.ones(4, dtype=torch.float64, requires_grad=needs_gradients)
    run = ac.simulate(model, ac.Grid(4, spacing=4), {"a": start, "b": 0}, t)
    assert relative([run[name][-1, 0].item() for name in "ab"], [math.cos(t), math.sin(t)]) < 5e-6 * t


def test_the_error_of_a_wave_stays_small_over_a_long_way():
    grid, k = ac.Grid(64), 2 * np.pi * np.fft.fftfreq(64)
    c = np.exp(-((12 * (grid.points(0).numpy() - 0.5)) ** 2))
    exact = np.fft.ifft(
        np.fft.fft(c) * np.exp(-50 * (64j * np.sin(k) + 1e-6 * (128 * np.sin(k / 2)) ** 2))
    ).real
    assert relative(ac.simulate(ac.Model({"c": "1e-6*laplace(c) - dx(c)"}), grid, c, 50).u[-1], exact) < 1e-3


def test_fixed_steps_are_of_second_order_while_the_stiffness_grows():
    grid, model = ac.Grid(16, spacing=1), ac.Model({"c": "(1 + 50*t^2)*laplace(c)"})
    c = torch.cos(2 * math.pi * grid.points(0) / 16)
    exact = c.numpy() * math.exp(-4 * math.sin(math.pi / 16) ** 2 * (1 + 50 / 3))
    coarse, fine = (relative(ac.simulate(model, grid, c, 1, dt=dt).u[-1], exact) for dt in (0.02, 0.01))
    assert fine < 1e-4
    assert coarse / fine > 2.5  # the constant of the error changes with the count of stages


@pytest.mark.parametrize(
    ("term", "integral"),
    [("(t > 40) & (t < 40.01)", 0.01), ("exp(-((t - 70)/0.01)^2)", 0.01 * math.sqrt(math.pi))],
)
def test_a_pulse_in_a_term_is_not_stepped_over(term, integral):
    model = ac.Model({"c": "laplace(c) + 100*pulse*c"}, terms={"pulse": term})
    run = ac.simulate(model, ac.Grid(8, spacing=1), np.ones(8), 100)
    np.testing.assert_allclose(run.u[-1], math.exp(100 * integral), rtol=1e-3)


def test_a_field_that_starts_from_nothing_is_judged_from_its_first_step():
    model = ac.Model({"c": "exp(-((t - 5e5)/0.01)^2)", "a": 1, "b": "a^3"})
    run = ac.simulate(model, ac.Grid(2), {"a": 0, "b": 0, "c": 0}, 1e6)
    np.testing.assert_allclose(
        [run["c"][-1, 0], run["b"][-1, 0]], [0.01 * math.sqrt(math.pi), 2.5e23], rtol=1e-3
    )


@pytest.mark.parametrize(
    ("window", "time", "scheme"),
    [
        ("exp(-((T - 737)/10)^2)", math.sqrt(math.pi), "auto"),
        *(("(T > 720)*(T < 740)", 2, scheme) for scheme in ("auto", "sdirk3")),
    ],
)
def test_a_window_of_a_falling_temperature_is_not_stepped_over(window, time, scheme):
    model = ac.Model({"T": -10, "X": f"{window}*(1 - X)"})
    run = ac.simulate(model, ac.Grid(2), {"T": 800, "X": 0.01}, 15, scheme=scheme)
    np.testing.assert_allclose(run["X"][-1], 1 - 0.99 * math.exp(-time), rtol=2e-4)


def test_parameters_give_the_batch_shape_to_a_start_that_has_none():
    run = ac.simulate(ac.Model({"c": "-k*c"}, parameters={"k": [1, 2, 3]}), ac.Grid(2), 1.0, 1)
    np.testing.assert_allclose(run.u[:, -1, 0], np.exp([-1, -2, -3]), rtol=1e-4)


def test_a_member_does_not_depend_on_the_others_or_on_the_threads(threads):
    grid, chi = ac.Grid((72, 80), spacing=1), np.array([1.0, 2.8, 3.2])
    c = 0.45 + 0.05 * smooth(grid, batch=3)
    threads(1)
    together = ac.simulate(ALLOY.with_parameters(chi=chi), grid, c, 10, save_every=5).u
    threads(3)
    for k in range(3):
        assert torch.equal(
            ac.simulate(ALLOY.with_parameters(chi=chi[k]), grid, c[k], 10, save_every=5).u, together[k]
        )


def test_other_parameters_and_grids_compile_nothing():
    ac.simulate(ALLOY, ac.Grid((60, 50), spacing=1), 0.5 + 0.1 * torch.rand(60, 50).double(), 0.1)
    before = cpu.machine_code.cache_info()
    ac.simulate(
        ALLOY.with_parameters(chi=0),
        ac.Grid((70, 64), spacing=2),
        0.5 + 0.1 * torch.rand(70, 64).double(),
        0.1,
    )
    assert cpu.machine_code.cache_info() == before


def test_a_group_is_its_fields_written_out():
    grid = ac.Grid(20, spacing=1)
    starts = {f"n{k}": smooth(grid, k) for k in (1, 2, 3)}
    group = ac.Model({"n[3]": "laplace(n) + n - n*others"}, terms={"others": "sum(n^2) - n^2/2"})
    spelt = ac.Model({n: f"laplace({n}) + {n} - {n}*(n1^2 + n2^2 + n3^2 - {n}^2/2)" for n in starts})
    assert group.fields == spelt.fields
    torch.testing.assert_close(rate_of(group, grid, starts), rate_of(spelt, grid, starts))


def test_a_mean_holds_a_volume():
    grid = ac.Grid((24, 24), spacing=1)
    run = ac.simulate(CRYSTAL.replace(rates={"c": "mean(mu(c)) - mu(c)"}), grid, 0.3 + smooth(grid), 10)
    assert abs(run.u[-1].mean() - run.u[0].mean()) < 1e-13


def test_a_regularised_logarithm_is_no_limit():
    model = ac.Model(
        energy="where(c > 0.1, c*log(c), 0.1*log(0.1) + (log(0.1) + 1)*(c - 0.1))", rates={"c": "-mu(c)"}
    )
    rate = rate_of(model, ac.Grid(2), np.array([-1.0, 2.0]))[0]
    np.testing.assert_allclose(rate, [-math.log(0.1) - 1, -math.log(2) - 1])


@pytest.mark.parametrize(
    ("formula", "root"),
    [
        ("3*w - c", lambda c: c / 3),
        ("w*exp(w) - c", lambda c: scipy.special.lambertw(c).real),
        ("log(w/(1 - w)) + 4*c - 20", lambda c: scipy.special.expit(20 - 4 * c)),
        ("atan(w - 5*c)", lambda c: 5 * c),
        (
            "1e20*w^3 + w - 1e-10*c",
            lambda c: [scipy.optimize.brentq(lambda v, c=x: v**3 + v - c, 0, 9) / 1e10 for x in c],
        ),
    ],
)
def test_an_equilibrium_is_the_root_of_its_formula(formula, root, backend):
    run = ac.simulate(ac.Model({"c": 1}, equilibria={"w": formula}), ac.Grid(11), np.linspace(0.1, 7, 11), 1)
    for c, w in zip(run["c"], run["w"], strict=True):
        np.testing.assert_allclose(w, root(c), rtol=1e-9)


def test_an_equilibrium_does_not_cross_a_pole():
    """A titration, in which the other root is a negative concentration."""
    model = ac.Model({"Na": 1e-3}, equilibria={"H": "H + Na - 0.01 - 1e-14/H"})
    np.testing.assert_allclose(
        ac.simulate(model, ac.Grid(2), {"Na": 0, "H": 0.01}, 20)["H"][-1], 1e-12, rtol=1e-6
    )


def test_an_equilibrium_may_hold_derivatives_of_other_fields():
    grid = ac.Grid(32, spacing=1, bc="neumann")
    split, u = ac.Model({"c": "laplace(w)"}, equilibria={"w": "w - c^3 + c + 4*laplace(c)"}), smooth(grid)
    torch.testing.assert_close(rate_of(split, grid, u)[0], rate_of(ac.CahnHilliard(2), grid, u))


RICH = ac.Model(
    energy=f"{ALLOY.energy} + c*n^2 + (1 + 0.05*cos(4*atan2(dy(n), dx(n))))^2*dot(grad(n), grad(n))",
    rates={"c": "div(M*c*(1 - c)*grad(mu(c)))", "n": "-mu(n) + mean(n*w) + k*sin(k*x + t)"},
    equilibria={"w": "log(w) + w - k*c"},
    parameters={"chi": 2.5, "k": 0.3},
    coefficients={"M": 1.0},
)


@pytest.mark.parametrize("options", [{"dt": 0.05}, {"rtol": 1e-6}], ids=str)
def test_gradients_agree_with_differences(options):
    grid = ac.Grid((10, 9), spacing=1, bc=["neumann", "periodic"])

    def loss(c, chi, k, M):
        model = RICH.replace(parameters={"chi": chi, "k": k}, coefficients={"M": M})
        run = ac.simulate(model, grid, {"c": c, "n": c * c}, 0.5, save_every=0.25, **options)
        return (run["c"] ** 3 + run["n"] ** 2 + run["w"]).sum() + run.energy.sum()

    inputs = (
        0.5 + 0.1 * smooth(grid, batch=2),
        torch.tensor([2.5, 3.0]),
        torch.tensor(0.3),
        1 + torch.rand(grid.shape),
    )
    inputs = [x.double().requires_grad_() for x in inputs]
    for i, gradient in enumerate(torch.autograd.grad(loss(*inputs), inputs)):
        change = 1e-4 * torch.rand_like(gradient)
        with torch.no_grad():
            up, down = (
                loss(*(x + s * change if j == i else x for j, x in enumerate(inputs))) for s in (1, -1)
            )
        torch.testing.assert_close((gradient * change).sum(), (up - down) / 2, rtol=2e-4, atol=0)


def test_second_derivatives_and_forward_mode_agree_with_differences():
    grid = ac.Grid(6, spacing=1)

    def last(c, chi):
        return ac.simulate(ALLOY.with_parameters(chi=chi), grid, c, 0.1, dt=0.05).u[-1]

    inputs = (
        (0.5 + 0.2 * smooth(grid)).requires_grad_(),
        torch.tensor(2.5, dtype=torch.float64, requires_grad=True),
    )
    assert torch.autograd.gradcheck(last, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(last, inputs, fast_mode=True)


def test_a_users_names_win():
    names = {"E": 1, "I": 2, "lambda": 3, "gamma": 4, "pi": 5, "dx": 6, "sum": 7, "ϕ": 8}
    model = ac.Model({"mu": " + ".join(names) + " - mu(mu)"}, "mu^2/2", parameters=names)
    assert rate_of(model, ac.Grid(1), 2.0).item() == 34
    assert pickle.loads(pickle.dumps(model)).parameters == names


def test_a_long_sum_is_no_deep_nesting():
    assert (
        rate_of(ac.Model({"c": " + ".join(f"{k}*c" for k in range(600))}), ac.Grid(1), 1.0).item() == 179700
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"rates": {"c": "kapa*c"}, "parameters": {"kappa": 1}},
            r"'kapa\*c' uses the unknown name 'kapa'.*'kappa'",
        ),
        ({"rates": {"c": "laplacian(c)"}}, "unknown function 'laplacian'; did you mean 'laplace'"),
        ({"rates": {"c": "ln(c)"}}, "did you mean 'log'"),
        ({"rates": {"c": "c(1 - c)"}}, r"a product needs its \*"),
        ({"rates": {"c": "2c"}}, "'2c' cannot be read"),
        ({"rates": {"c": "grad(c)"}}, r"'grad\(c\)' gives a vector where a number belongs"),
        ({"rates": {"c": "-mu(c)"}, "energy": "grad(c)^2"}, r"'grad\(c\)\^2' gives \^ a vector"),
        ({"rates": {"c": "div(c)"}}, "a number where a vector belongs"),
        ({"rates": {"c": "-mu(c)"}}, "has no energy"),
        ({"rates": {"phi": "-mu(Phi)"}, "energy": "phi^2"}, "not a field; did you mean 'phi'"),
        ({"rates": {"c": "a"}, "terms": {"a": "b + 1", "b": "2*a"}}, "circle: a -> b -> a"),
        ({"rates": {"a": "rate(b)", "b": "rate(a)"}}, r"circle: rate\(a\) -> rate\(b\) -> rate\(a\)"),
        ({"rates": {"c": 1}, "terms": {"unused": "d"}}, "'d' uses the unknown name"),
        ({"rates": {"n[2]": 1, "c": "n"}}, "outside of its own rate"),
        ({"rates": {"c": "sum(c)"}}, "sum over no group"),
        ({"rates": {"c": "sin(c, c)"}}, "wrong number of arguments"),
        ({"rates": {"x": 1}}, "stands for a coordinate"),
        ({"rates": {"n[2]": 1}, "parameters": {"n1": 1}}, "'n1' is given twice"),
        ({"rates": {"c": 1}, "equilibria": {"w": "laplace(w) - c"}}, "must be pointwise"),
        ({"rates": {"c": 1}, "equilibria": {"v": "v - c", "w": "v + c"}}, "do not decide"),
        ({"rates": {"c": "__import__('os')"}}, "not a real number"),
        ({"rates": {"c": "c.real"}}, "may hold only"),
        ({"rates": {"c": "c+" * 10_000 + "c"}}, "more than 20000 characters"),
        ({"rates": {"c": "sin(" * 61 + "c" + ")" * 61}}, "nested more than 60 deep"),
        ({"rates": {"n[65]": 1}}, "at most 64 fields"),
        ({"rates": {"n[64]": "sum(n*sum(n*sum(n*sum(n*sum(" + "n+" * 900 + "n)))))"}}, "operations"),
        (
            {"rates": {"c": "a0"}, "terms": {f"a{k}": f"sin(a{k + 1})" for k in range(900)} | {"a900": "c"}},
            "too deep",
        ),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        ac.Model(**keywords)


@pytest.mark.parametrize(
    ("model", "u0", "message"),
    [
        (ac.Model({"a": "b", "b": "-a"}), {"a": 1}, "no start for the field 'b', whose rate is '-a'"),
        (ac.Model({"phi": 1}), {"Phi": 1}, "no field; did you mean 'phi'"),
        (ac.Model({"c": "dy(c)"}), 1, "uses dy, but the grid has only 1 axis"),
        (ALLOY, np.linspace(-1, 1, 4), "take c from 0 to 1, but its start runs from -1 to 1"),
        (ALLOY, np.full(4, np.nan), "start of c must be finite"),
        (ALLOY.with_parameters(chi=[1, 2]), np.full((3, 4), 0.5), r"parameter chi must have .* \(3,\)"),
        (
            ac.Model({"c": "M"}, coefficients={"M": np.ones(5)}),
            1,
            r"coefficient M must have the shape \(4,\)",
        ),
        (ac.Model({"c": "1/c"}), 0, "the rate of c is not finite at the point"),
        (ac.Model({"c": 1}, equilibria={"w": "w^2 + c"}), 1, "no value of w"),
    ],
)
def test_a_bad_start_is_refused_with_its_cause(model, u0, message):
    with pytest.raises(ValueError, match=message):
        ac.simulate(model, ac.Grid(4), u0, 1)


def test_a_blow_up_keeps_the_good_frames():
    with pytest.raises(ac.SolverError, match="without bound") as failure:
        ac.simulate(ac.Model({"c": "c^2"}), ac.Grid(4), np.ones(4), 2, save_every=0.25)
    np.testing.assert_allclose(failure.value.solution.u[:4, 0], [1, 4 / 3, 2, 4], rtol=1e-3)
