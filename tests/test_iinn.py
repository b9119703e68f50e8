"""IINN's default recipe."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import oracle
import pytest
import scipy.integrate
import torch

import acfast as ac
from acfast.nn import iinn

LINE, PAPER = ac.Grid(128, (0, 2)), ac.AllenCahn(0.01)


def runge_kutta(equation, grid, u0, t_end):
    laplacian = ac.ops.laplacian if grid.spectral else oracle.laplacian

    def rate(_, flat):
        u = flat.reshape(u0.shape)
        mu = equation.potential.derivative(u) - equation.eps**2 * laplacian(u, grid)
        if isinstance(equation, ac.CahnHilliard):
            return equation.mobility * laplacian(mu, grid.with_walls("neumann")).ravel()
        return -equation.mobility * (mu - equation.conserve * mu.mean()).ravel()

    run = scipy.integrate.solve_ivp(
        rate, (0, t_end), u0.ravel(), "DOP853", rtol=1e-9, atol=1e-11, first_step=1e-7
    )
    return run.y[:, -1].reshape(u0.shape)


def error(u, expected):
    return np.linalg.norm(u - expected) / np.linalg.norm(expected)


CASES = {
    "the paper's": (PAPER, LINE, 1e-3, 300),
    "r = 10": (ac.AllenCahn(1 / 3), ac.Grid(300), 1e-3, 50),
    "a long step": (ac.AllenCahn(0.03, mobility=2), ac.Grid(67, bc=oracle.WALLS), 1.5, 1),
    "2D walls": (ac.AllenCahn(0.05), ac.Grid((24, 19), (0, 1), ["neumann", oracle.WALLS]), 0.01, 100),
    "3D": (ac.AllenCahn(1.0), oracle.grid((7, 8, 9), ["dirichlet", "periodic", "neumann"]), 0.01, 50),
    "one cell thick": (ac.AllenCahn(1.0), oracle.grid((1, 9), [oracle.WALLS, "periodic"]), 0.01, 50),
    "spectral": (
        ac.AllenCahn(0.05),
        ac.Grid((12, 9), bc=["periodic", oracle.WALLS], spectral=True),
        0.01,
        50,
    ),
    "conserved": (ac.AllenCahn(0.03, conserve=True), ac.Grid(50, bc="neumann"), 0.01, 100),
    "conserved, fixed walls": (ac.AllenCahn(0.05, conserve=True), ac.Grid(30, bc=oracle.WALLS), 0.01, 50),
    "Cahn-Hilliard, fixed walls": (
        ac.CahnHilliard(0.08),
        ac.Grid((12, 9), bc=[oracle.WALLS, "periodic"]),
        2e-4,
        30,
    ),
    "other wells": (ac.AllenCahn(0.05, potential=ac.DoubleWell((-0.4, 0.7), 1)), ac.Grid(40), 0.01, 20),
    "Flory-Huggins": (ac.AllenCahn(0.05, potential=ac.FloryHuggins(0.8, 1)), ac.Grid(40), 0.01, 100),
    "Cahn-Hilliard": (ac.CahnHilliard(0.05), ac.Grid(32, bc="neumann"), 1e-4, 100),
    "Cahn-Hilliard 2D": (ac.CahnHilliard(0.06, 0.5), ac.Grid((18, 16), bc=["periodic", "neumann"]), 2e-4, 50),
}


@pytest.mark.parametrize(("equation", "grid", "dt", "steps"), CASES.values(), ids=CASES)
def test_a_rollout_follows_runge_kutta(equation, grid, dt, steps):
    u0 = ac.initial.smooth(grid, seed=1, mean=0.1, dtype=torch.float64).numpy()
    u = iinn.train(equation, grid, dt).rollout(u0, steps)
    assert u.shape == (steps + 1, *grid.shape)
    tolerance = 1e-5 if isinstance(equation, ac.CahnHilliard) else 1e-6
    assert error(u[-1], runge_kutta(equation, grid, u0, dt * steps)) < tolerance


@pytest.mark.parametrize(("scheme", "order"), [("imex-euler", 1), ("ars222", 2), ("ars443", 3)])
def test_each_scheme_keeps_its_order(scheme, order):
    equation, grid = ac.AllenCahn(0.05), ac.Grid(32, bc=oracle.WALLS)
    u0 = ac.initial.sinusoid(grid, seed=0, dtype=torch.float64).numpy()
    expected = runge_kutta(equation, grid, u0, 1)
    coarse, fine = (
        error(iinn.train(equation, grid, 1, scheme=scheme, substeps=n)(u0), expected) for n in (20, 40)
    )
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.2)


@hypothesis.given(
    st.lists(st.tuples(st.integers(1, 12), st.sampled_from(oracle.BOUNDARIES)), min_size=1, max_size=3),
    st.floats(-4, 2),
)
def test_the_learned_resolvent_inverts_the_stencil_on_any_grid(axes, exponent):
    grid = oracle.grid(*map(list, zip(*axes, strict=True)))
    model, u = iinn.train(ac.AllenCahn(1.0), grid, 10**exponent, substeps=1), oracle.field(grid, 2).numpy()
    v = model.implicit(u)
    np.testing.assert_allclose(v - model.alpha * oracle.laplacian(v, grid), u, atol=1e-7)


@pytest.mark.parametrize("shape", [(9,), (20, 20)])
@pytest.mark.parametrize("bc", ["periodic", "neumann"])
@pytest.mark.parametrize("hidden", [0, 4])
def test_any_weights_conserve_mass_and_keep_the_symmetries(shape, bc, hidden):
    grid = ac.Grid(shape, bc=bc)
    model = iinn.IINN(ac.AllenCahn(0.1), grid, 0.1, "default", "ars443", reach=5, hidden=hidden).double()
    for parameter in model.parameters():
        parameter.data.normal_()
    u, v = oracle.field(grid, 2)
    result = model.implicit(u)
    assert (result - u).abs().max() > 0.1
    torch.testing.assert_close(result.mean(), u.mean(), rtol=0, atol=1e-13)
    for mirror in (lambda a: a.flip(0), lambda a: a.t()):
        torch.testing.assert_close(model.implicit(mirror(u)), mirror(result))
    if not hidden:
        torch.testing.assert_close((result * v).sum(), (u * model.implicit(v)).sum())


def test_the_weights_alone_do_the_implicit_work():
    model, u = iinn.train(PAPER, LINE, 0.01), oracle.field(LINE)
    assert not torch.equal(model.implicit(u), u)
    model.network.weights.data.zero_()
    assert torch.equal(model.implicit(u), u)
    uncoupled = ac.simulate(ac.AllenCahn(1e-12), ac.Grid(1), u[:, None], 0.1, dt=0.01, scheme="ars443")
    torch.testing.assert_close(model.rollout(u, 10)[-1], uncoupled.u[:, -1, 0])


def test_the_energy_falls_through_a_long_rollout():
    model = iinn.train(ac.AllenCahn(0.03), ac.Grid(64), 0.2, substeps=1)
    energy = iinn.energies(model, ac.initial.noise(model.grid, 4, seed=0, dtype=torch.float64), 2000)
    assert energy.diff().max() < 1e-14
    assert (energy[:, -1] < 0.9 * energy[:, 0]).all()


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float32, torch.float64, np.float32])
def test_a_field_comes_back_as_it_came(kind):
    model, exact = iinn.train(PAPER, LINE, 0.01), oracle.field(LINE, 2, 3)
    u = exact.to(kind) if isinstance(kind, torch.dtype) else exact.numpy().astype(kind)
    kept = oracle.array(u).copy()
    for result in (model(u), model.implicit(u), model.rollout(u, 2)[:, :, 1]):
        assert (type(result), result.dtype, result.shape) == (type(u), u.dtype, u.shape)
    oracle.assert_close(model(u), model(kept), units=4)
    assert (oracle.array(u) == kept).all()


def test_a_rollout_repeats_the_step_and_can_skip_frames():
    model, u = iinn.train(PAPER, LINE, 0.01), oracle.field(LINE, 2)
    frames = model.rollout(u, 5)
    torch.testing.assert_close(frames[:, 2], model(model(u)), rtol=0, atol=1e-14)
    torch.testing.assert_close(model.rollout(u, 5, every=2), frames[:, [0, 2, 4, 5]], rtol=0, atol=1e-14)
    assert torch.equal(model.rollout(u, 0), u[:, None])
    assert model.rollout(u[:0], 3).shape == (0, 4, 128)


@pytest.mark.parametrize("points", [6, 300])
def test_gradients_reach_the_initial_field(points):
    model = iinn.train(ac.AllenCahn(0.2), grid := ac.Grid(points, bc=oracle.WALLS), 0.01)
    u = oracle.field(grid)
    model.rollout(u, 1)
    assert torch.autograd.gradcheck(lambda v: model.rollout(v, 2), u.requires_grad_(), fast_mode=True)


def test_a_model_serves_other_grids_with_its_spacing():
    other = ac.Grid(301, bc=oracle.WALLS, spacing=LINE.spacing)
    u0 = oracle.field(other).numpy()
    u = iinn.train(PAPER, LINE, 0.01).rollout(u0, 50, grid=other, equation=PAPER, dt=0.01)
    assert error(u[-1], runge_kutta(PAPER, other, u0, 0.5)) < 1e-6


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"grid": ac.Grid(128)}, "grid spacing"),
        ({"grid": ac.Grid(128, (0, 2), spectral=True)}, "spectral"),
        ({"equation": ac.AllenCahn(0.02)}, "eps = 0.01, not 0.02"),
        ({"equation": ac.AllenCahn(0.01, potential=ac.DoubleWell(height=1))}, "potential"),
        ({"equation": ac.CahnHilliard(0.01)}, "AllenCahn, not CahnHilliard"),
        ({"dt": 0.002}, "dt = 0.001, not 0.002"),
    ],
)
def test_a_model_refuses_what_it_was_not_trained_for(setting, message):
    model, u = iinn.train(PAPER, LINE, 1e-3), torch.zeros(128)
    for call in (model, lambda u, **given: model.rollout(u, 1, **given)):
        with pytest.raises(ValueError, match=f"trained for .*{message}"):
            call(u, **setting)


def test_bad_fields_are_refused():
    model = iinn.train(PAPER, LINE, 1e-3)
    with pytest.raises(ValueError, match="same spacing"):
        model(torch.zeros(256))
    with pytest.raises(ValueError, match="finite"):
        model.rollout(torch.full((128,), torch.nan), 1)
    with pytest.raises(ac.SolverError, match="stopped being finite"):
        model.rollout(torch.full((128,), 1e3), 10)


def solution(t, grid=LINE):
    fields = {"u": oracle.field(grid, len(t))}
    return ac.Solution(torch.tensor(t).double(), fields, None, grid, PAPER, "auto", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recipe": "best"}, "recipe must be one of"),
        ({"dt": 0}, "dt must be above 0"),
        ({"dt": 1e9}, "substeps"),
        ({"scheme": "etdrk4"}, "scheme must be one of"),
        ({"epochs": 3}, "no use for epochs"),
        ({"equation": ac.AllenCahn([0.1, 0.2])}, "one eps"),
        ({"equation": ac.AllenCahn(0.1, source=lambda t, x: x)}, "source"),
        ({"recipe": "paper", "grid": ac.Grid((8, 8))}, "periodic 1D"),
        ({"recipe": "paper", "weights": (1, 2)}, "physics, energy, stability"),
        ({"data": torch.zeros(3, 1, 128)}, "two frames"),
        ({"data": torch.full((3, 128), torch.inf)}, "finite"),
        ({"data": solution([0, 0.2, 0.4])}, "0.1 apart, not 0.2"),
        ({"data": solution([0, 0.1], ac.Grid(128))}, "sample it onto"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        iinn.train(**{"equation": PAPER, "grid": LINE, "dt": 0.1} | arguments)


@pytest.mark.parametrize(("kind", "dt"), [(ac.AllenCahn, 0.1), (ac.CahnHilliard, 2e-4)])
def test_trajectories_teach_it_another_eps_and_the_file_keeps_that(kind, dt, tmp_path):
    grid = ac.Grid((10, 8), bc=["periodic", "neumann"])
    u0 = ac.initial.smooth(grid, 10, seed=0, length=0.1, dtype=torch.float64)
    ac.simulate(kind(0.11), grid, u0[:8], 4.5 * dt, dt=dt / 4, save_every=dt).save(tmp_path / "runs.h5")
    state = torch.get_rng_state()
    model = iinn.train(kind(0.1), grid, dt, data=tmp_path / "runs.h5", epochs=10, batch_size=8, unroll=1)
    model.save(tmp_path / "model.h5")
    loaded = ac.nn.load(tmp_path / "model.h5")
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(loaded(u0), model(u0))

    truth, solved = (runge_kutta(kind(eps), grid, u0[8:].numpy(), 4 * dt) for eps in (0.11, 0.1))
    assert error(loaded.rollout(u0[8:].numpy(), 4)[:, -1], truth) < error(solved, truth) / 3


def test_trajectories_that_teach_nothing_do_no_harm():
    equation, grid = ac.AllenCahn(0.1), ac.Grid(16)
    runs = ac.simulate(equation, grid, ac.initial.noise(grid, 4, seed=0), 0.01, dt=1e-3, save_every=1e-3)
    model = iinn.train(equation, grid, 1e-3, data=runs, epochs=2)
    torch.testing.assert_close(model.rollout(runs.u[:, 0], 10), runs.u, rtol=0, atol=1e-6)


@pytest.mark.parametrize("bc", oracle.BOUNDARIES, ids=str)
@pytest.mark.parametrize("power", [1, 2])
def test_attenuation_agrees_with_the_eigenvalues(bc, power):
    bc = "neumann" if power == 2 and bc is oracle.WALLS else bc
    model = iinn.train((ac.AllenCahn, ac.CahnHilliard)[power - 1](0.05), ac.Grid(32, bc=bc), 1e-3)
    result, modes = iinn.attenuation(model, [1, 5]), np.array([1, 5]) * (2 if bc == "periodic" else 1)
    np.testing.assert_allclose(
        result.exact, 1 / (1 + model.alpha * (64 * np.sin(modes * np.pi / 64)) ** (2 * power))
    )
    assert result.error.max() < 1e-6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", [(64,), (40, 30)])
def test_cuda_agrees_with_the_cpu(shape):
    grid = ac.Grid(shape, bc=oracle.WALLS)
    u = oracle.field(grid, 2, dtype=torch.float32)
    expected = iinn.train(ac.AllenCahn(0.05), grid, 0.01).rollout(u, 10)
    model = iinn.train(
        ac.AllenCahn(0.05), grid, 0.01, data=expected, epochs=1, learning_rate=1e-9, device="cuda"
    )
    torch.testing.assert_close(model.rollout(u.cuda(), 10), expected.cuda())
