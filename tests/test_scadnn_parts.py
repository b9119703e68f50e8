"""ES-ScaDNN's layers, losses, paper recipe, files and errors."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import acfast as ac
from acfast.nn import scadnn
from acfast.nn.scadnn import interfaces
from acfast.nn.scadnn.losses import with_slopes
from acfast.nn.scadnn.network import points_of

pytestmark = pytest.mark.filterwarnings("ignore::acfast.nn.scadnn.SteadyStateWarning")

EQUATION, LINE = ac.AllenCahn(0.1), ac.Grid(128, (-1, 1), "neumann")


def paper(grid=LINE, initial=None, **changes):
    return scadnn.solve(
        EQUATION, grid, initial, recipe="paper", **{"epochs": 3, "pretrain_epochs": 3} | changes
    )


def test_the_scaling_layer_spans_its_range_and_then_freezes():
    layer = scadnn.MinMaxScaling(0, 2)
    assert layer(torch.tensor([3.0, 4, 7])).tolist() == [0, 0.5, 2]
    assert layer.eval()(torch.tensor([5.0, 9])).tolist() == [1, 3]
    assert layer.train()(torch.ones(2)).tolist() == [1, 1]


def test_the_losses_have_their_closed_forms():
    def field(points):
        return points[:, 0] ** 2 + 3 * points[:, 1]

    grid = ac.Grid((50, 50), bc=["neumann", "periodic"])
    u, slopes = with_slopes(field, points_of(grid))
    energy = scadnn.energy_loss(u, slopes, grid, 0.5, ac.Polynomial([1]))
    assert energy.item() == pytest.approx(1 + (4 / 3 + 9) / 8, rel=1e-4)
    assert scadnn.boundary_loss(field, grid).item() == pytest.approx((0 + 2**2) / 2)
    walls = ac.Grid((1, 7), [(0, 2), (0, 1)], ["periodic", ac.Dirichlet(1, 5)])
    assert scadnn.boundary_loss(field, walls).item() == pytest.approx((1 + 2**2) / 2)
    assert scadnn.variance_loss(torch.tensor([1.0, 2])).item() == 0.75**2
    assert scadnn.variance_loss(torch.tensor([1.0, 2]), threshold=0.2).item() == 0


def test_the_jacobian_is_that_of_autograd():
    network = scadnn.Network([(0, 1), (2, 3)], ["periodic", "mirrored"], [3, 4], products=True, spread=2)
    points = torch.rand(5, 2, dtype=torch.float64)
    rows = [torch.autograd.grad(u, network.parameters(), retain_graph=True) for u in network.raw(points)]
    expected = torch.stack([torch.nn.utils.parameters_to_vector(row) for row in rows], 1)
    torch.testing.assert_close(network.jacobian(points), expected)


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(1, 3), st.floats(0.1, 0.9), st.booleans())
def test_stripes_are_found_where_they_are(ndim, waves, shift, periodic):
    grid = ac.Grid([60, 4, 3][:ndim], bc="periodic" if periodic else "neumann")
    u = torch.sin(math.pi * (2 * waves * grid.coords()[0] - shift))
    found = sorted(interfaces.find(u, u, grid, [0.0]), key=lambda interface: interface.anchors[0, 0])
    places = [(k + shift) / (2 * waves) for k in range(2 * waves)]
    assert [float(i.anchors[:, 0].mean()) for i in found] == pytest.approx(places, abs=1e-4)
    assert [i.area for i in found] == pytest.approx([1] * len(places))
    wave = torch.cos(2 * math.pi * grid.coords()[0]).flatten()
    for interface in found:
        expected = torch.cos(2 * math.pi * interface.anchors[:, 0]).mean()
        assert float(interface.weights(grid) @ wave) == pytest.approx(float(expected), abs=1e-8)


@pytest.mark.parametrize(
    ("shape", "widths", "activation"), [(8, [70] * 3, "relu"), ((8, 8), [100] * 5, "tanh")]
)
def test_the_papers_networks_start_from_xavier_weights(shape, widths, activation):
    model = paper(ac.Grid(shape, bc="neumann"), epochs=0).model
    assert ([layer.out_features for layer in model.layers[:-1]], model.activation) == (widths, activation)
    assert model.layers[1].weight.std().item() == pytest.approx(widths[0] ** -0.5, rel=0.05)
    assert not any(layer.bias.any() for layer in model.layers)


def test_the_papers_recipe_pretrains_and_separates_the_phases():
    result = paper(initial=lambda x: -torch.sin(math.pi * x), pretrain_epochs=200, epochs=200)
    history = {name: np.array(values) for name, values in result.history.items()}
    assert history["pretraining"][-1] < 0.1 * history["pretraining"][0]
    total = history["energy"] + history["boundary"] + 1.5 * history["variance"]
    np.testing.assert_allclose(history["loss"], total, rtol=1e-5)
    assert [float(u) for u in result.u.aminmax()] == pytest.approx([-1, 1], abs=1e-5)
    assert (result.u + torch.tanh(LINE.points(0) / (0.1 * math.sqrt(2)))).abs().mean() < 0.1
    assert not result.converged


def test_each_part_can_be_switched_off():
    result = paper(scaling=False, boundary_weight=0, variance_weight=0)
    assert result.history["loss"] == result.history["energy"]
    assert result.u.max() - result.u.min() < 1.9


@pytest.mark.parametrize(
    "grid", [ac.Grid(400, bc="neumann"), ac.Grid((64, 64), bc="neumann")], ids=["1D", "2D"]
)
def test_autograd_and_the_fused_energy_agree(grid):
    runs = [paper(grid, hidden=(9, 9), activation="tanh", derivatives=how) for how in ("autograd", "fused")]
    assert runs[0].history["energy"] == pytest.approx(runs[1].history["energy"], rel=5e-3)


def test_training_stops_once_the_loss_is_still():
    assert len(paper(epochs=500, learning_rate=1e-12, patience=7).history["loss"]) == 8


def test_lbfgs_can_stand_in_for_gauss_newton():
    result = scadnn.solve(ac.AllenCahn(0.2), LINE, optimizer="lbfgs", epochs=3)
    assert result.energy == pytest.approx(math.sqrt(8) / 3 * 0.2, rel=0.01)


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_a_seed_repeats_a_run_and_its_model_survives_a_file(recipe, tmp_path):
    state, calls = torch.get_rng_state(), []
    first = scadnn.solve(
        EQUATION, LINE, recipe=recipe, epochs=2, seed=3, progress=lambda *call: calls.append(call)
    )
    with torch.no_grad():
        again, other = (scadnn.solve(EQUATION, LINE, recipe=recipe, epochs=2, seed=seed) for seed in (3, 4))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first.u, again.u)
    assert not torch.equal(first.u, other.u)
    assert [(done, loss) for done, _, loss in calls] == list(enumerate(first.history["loss"], 1))

    first.model.save(tmp_path / "model.h5")
    model, points = ac.nn.load(tmp_path / "model.h5"), points_of(LINE).to(first.u)
    assert torch.equal(model(points), first.u)
    assert model.history == first.history
    torch.testing.assert_close(model.train()(points[40:43].float()), first.u[40:43].float())


def test_a_loss_that_turns_nan_is_an_error():
    with pytest.raises(ac.nn.TrainingError, match=r"broke down in epoch 2.*learning rate"):
        paper(learning_rate=1e30, scaling=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recipe": "best"}, "recipe must be one of"),
        ({"epoch": 3}, "no setting 'epoch'"),
        ({"epochs": -1}, "epochs must be at least 0"),
        ({"hidden": []}, "at least one layer"),
        ({"activation": "gelu"}, "activation must be one of"),
        ({"variance_weight": math.nan}, "variance_weight must be finite"),
        ({"dtype": torch.float16}, "dtype must be"),
        ({"energy_weight": 0, "variance_weight": 0, "hold_weight": 0}, "nothing to minimise"),
        ({"seed": 1.5}, "seed must be an integer"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"progress": True}, "progress must be a function"),
        ({"initial": torch.zeros(2, 128)}, r"one field of the grid's shape \(128,\)"),
        ({"initial": torch.log}, "not finite"),
        ({"equation": dataclasses.replace(EQUATION, conserve=True)}, "classical"),
        ({"equation": ac.CahnHilliard(0.1)}, "classical"),
        ({"equation": ac.AllenCahn(0.1, potential=ac.FloryHuggins(1, 2))}, "defined for every u"),
        ({"equation": ac.AllenCahn(0.1, potential=ac.Polynomial([0, 1]))}, "no minimum"),
        ({"equation": ac.AllenCahn([0.1, 0.2])}, "eps must be a real number"),
        ({"grid": ac.Grid(8, bc="dirichlet"), "derivatives": "autograd"}, "boundary loss"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        scadnn.solve(**{"equation": EQUATION, "grid": LINE} | changes)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_finds_the_same_state():
    result = scadnn.solve(EQUATION, LINE, LINE.points(0).cuda())
    assert result.u.is_cuda
    assert result.energy == pytest.approx(math.sqrt(8) / 3 * 0.1, rel=1e-6)
