"""Times the neural functions on tiny, odd and large problems, through torch, NumPy and the backward pass.

Each test prints a row. An entry that stands out from its row, or from the rows of its relatives, is a gap.
"""

import math
import time

import pytest
import torch
from test_survey import EPS, GRIDS, interfaces, seconds, through

import acfast as ac
from acfast.nn import iinn, pinn, scadnn

# The batch, and then the grid.
SHAPES = {
    "16": (1, 16),
    "64x127": (64, 127),
    "61x67": (1, 61, 67),
    "512²": (1, 512, 512),
    "31³": (1, 31, 31, 31),
}
LINES = {"16": (1, 16), "64x127": (64, 127), "4096": (1, 4096)}
MODELS = {
    "Allen-Cahn": (ac.AllenCahn(EPS), "periodic"),
    "walls": (ac.AllenCahn(EPS), "walls"),
    "Cahn-Hilliard": (ac.CahnHilliard(EPS), "periodic"),
    "Cahn-Hilliard, walls": (ac.CahnHilliard(EPS), "walls"),
}
DT, STEPS = 0.01, 10

# name: eps, grid, initial
STEADY = {
    "a wide interface": (0.3, ac.Grid(8, (-1, 1), "neumann"), None),
    "two, periodic": (0.02, ac.Grid(257), None),
    "five interfaces": (0.01, ac.Grid(1024, bc="neumann"), lambda x: torch.cos(5 * math.pi * x)),
    "ten interfaces": (0.005, ac.Grid(1024, bc="neumann"), lambda x: torch.cos(10 * math.pi * x)),
    "2D, odd": (0.03, ac.Grid((61, 67), bc=["periodic", "neumann"]), None),
    "2D, zero on all walls": (0.05, ac.Grid((64, 64), bc="dirichlet"), None),
    "2D, thinner, zero on all walls": (0.02, ac.Grid((128, 128), bc="dirichlet"), None),
    "2D, a cross": (0.04, ac.Grid((64, 64), bc="neumann"), lambda x, y: (x - 0.5) * (y - 0.5)),
    "3D, periodic": (0.05, ac.Grid((31, 31, 31)), None),
}


@pytest.fixture
def show(request, capsys):
    def line(entries, unit):
        with capsys.disabled():
            figures = (f"{name}: {value:<8.3g}" for name, value in entries.items())
            print(f"\n{request.node.name.removeprefix('test_'):52}", *figures, unit, end="")

    return line


@pytest.fixture(scope="module", autouse=True)
def _warm():
    """The first optimizer of a process takes torch a second or two of imports."""
    scadnn.solve(ac.AllenCahn(0.3), ac.Grid(8, (-1, 1), "neumann"))


def fields(shapes, walls="periodic"):
    for name, (batch, *shape) in shapes.items():
        grid = ac.Grid(shape, spacing=1, **GRIDS[walls])
        yield name, grid, ac.initial.noise(grid, batch, seed=0)


@pytest.mark.parametrize("name", MODELS)
def test_iinn_train(name, show):
    equation, walls = MODELS[name]
    cases = fields(SHAPES, walls)
    show({key: 1e3 * seconds(lambda g=grid: iinn.train(equation, g, DT)) for key, grid, _ in cases}, "ms")


@interfaces
@pytest.mark.parametrize("method", ["call", "implicit", "rollout"])
@pytest.mark.parametrize("name", [*MODELS, "fluxes", "paper"])
def test_iinn(name, method, interface, show):
    (equation, walls), entries = MODELS.get(name, MODELS["Allen-Cahn"]), {}
    for key, grid, u in fields(SHAPES if name in ("Allen-Cahn", "walls", "Cahn-Hilliard") else LINES, walls):
        if name in MODELS:
            model = iinn.train(equation, grid, DT, substeps=1)
        elif name == "paper":  # the speed of these two does not depend on their weights
            model = iinn.IINN(equation, grid, DT, "paper", "imex-euler")
        else:
            model = iinn.IINN(equation, grid, DT, "default", "ars443", reach=8, hidden=16)
        calls = {"call": model, "implicit": model.implicit, "rollout": lambda v, m=model: m.rollout(v, STEPS)}
        call = through(interface, lambda v, _, f=calls[method]: f(v), u, grid)
        entries[key] = 1e3 * seconds(call) / (STEPS if method == "rollout" else 1)
    show(entries, "ms a step")


def test_iinn_diagnostics(show, tmp_path):
    model = iinn.train(ac.AllenCahn(EPS), grid := ac.Grid(127, spacing=1), DT)
    u = ac.initial.noise(grid, seed=0)
    calls = {
        "attenuation": lambda: iinn.attenuation(model),
        "100 energies": lambda: iinn.energies(model, u, 100),
        "operator_norm": lambda: iinn.operator_norm(model, u),
        "100 pairs": lambda: iinn.training_pairs(model.equation, grid, DT, 100),
        "record 100": lambda: model.record(tmp_path / "run.h5", u, 100, overwrite=True),
        "save": lambda: model.save(tmp_path / "model.h5", overwrite=True),
        "load": lambda: ac.nn.load(tmp_path / "model.h5"),
    }
    show({name: 1e3 * seconds(call) for name, call in calls.items()}, "ms")


def test_iinn_train_on_data(show):
    entries = {}
    for key, grid, u in fields({key: SHAPES[key] for key in ("16", "64x127", "61x67")}):
        runs = ac.simulate(ac.AllenCahn(1.1 * EPS), grid, u, 0.5, save_every=0.1).u
        entries[key] = seconds(lambda g=grid, r=runs: iinn.train(ac.AllenCahn(EPS), g, 0.1, data=r, epochs=1))
    show(entries, "s for one epoch")


@pytest.mark.parametrize("baseline", pinn.BASELINES)
def test_pinn(baseline, show):
    grid = ac.Grid(127, (0, 2))
    problem = ac.AllenCahn(0.05), grid, ac.initial.sinusoid(grid, seed=0), 0.3

    def train(parameters):
        return pinn.train(*problem, baseline=baseline, parameters=parameters, epochs=1, frames=7)

    model = train(12_000)
    entries = {f"train {size}": 1e3 * seconds(lambda s=size: train(s)) for size in (300, 12_000, None)}
    show(entries | {"31 frames": 1e3 * seconds(lambda: model.frames(grid, torch.linspace(0, 0.3, 31)))}, "ms")


@pytest.mark.filterwarnings("ignore::acfast.nn.scadnn.SteadyStateWarning")
@pytest.mark.parametrize("name", STEADY)
def test_scadnn_solve(name, show):
    (eps, grid, initial), started = STEADY[name], time.perf_counter()
    result = scadnn.solve(ac.AllenCahn(eps), grid, initial)
    entries = {"seconds": time.perf_counter() - started, "epochs": len(result.history["loss"])}
    show(entries, result.message)


@interfaces
def test_scadnn_model(interface, show):
    model = scadnn.solve(ac.AllenCahn(0.1), ac.Grid((8, 8), bc="neumann")).model
    calls = {n: through(interface, lambda x, _: model(x), torch.rand(n, 2), None) for n in (1, 1001, 2**20)}
    show({n: 1e3 * seconds(call) for n, call in calls.items()}, "ms")
