"""Times the public functions on tiny, odd and large fields, through torch, NumPy and the backward pass.

Each test prints a row of nanoseconds a point, in float32. An entry that stands out from its row, or from the rows
of its relatives, is a gap.
"""

import functools
import math
import timeit

import pytest
import torch

import acfast as ac
from acfast import ops

# The batch, and then the grid.
SHAPES = {
    "16": (1, 16),
    "4096": (1, 4096),
    "1000x257": (1000, 257),
    "2^18": (1, 2**18),
    "512²": (1, 512, 512),
    "509x331": (1, 509, 331),
    "65536x3": (1, 65536, 3),
    "61³": (1, 61, 61, 61),
}
SMALL = {"16": (1, 16), "1024": (1, 1024), "16x127": (16, 127), "61x67": (1, 61, 67), "17³": (1, 17, 17, 17)}
GRIDS = {
    "periodic": {},
    "walls": {"bc": ac.Dirichlet(-0.5, 0.5)},
    "spectral": {"spectral": True},
    "spectral walls": {"bc": ac.Dirichlet(-0.5, 0.5), "spectral": True},
}
POTENTIALS = {
    "quartic": ac.DoubleWell(),
    "logarithmic": ac.FloryHuggins(0.5, 1.0),
    "function": ac.Potential(lambda u: (u * u - 1) ** 2 / 4),
}
EPS = 1.5  # in cells
LINEAR = {
    "laplacian": ops.laplacian,
    "gradient": ops.gradient,
    "transform": ops.transform,
    "resolvent": functools.partial(ops.resolvent, alpha=2.0),
}
NONLINEAR = {
    "energy": functools.partial(ops.energy, eps=EPS),
    "chemical_potential": functools.partial(ops.chemical_potential, eps=EPS),
    "4 imex_steps": functools.partial(ops.imex_step, eps=EPS, dt=0.1, steps=4),
}
EQUATIONS = {
    "Allen-Cahn": ac.AllenCahn,
    "conserved": functools.partial(ac.AllenCahn, conserve=True),
    "driven": functools.partial(ac.AllenCahn, source=lambda t, x, *_: 0.01 * math.sin(t) * x.cos()),
    "Cahn-Hilliard": ac.CahnHilliard,
}

interfaces = pytest.mark.parametrize("interface", ["torch", "numpy", "backward"])


def seconds(call):
    """The best of as many calls as fit in 20 ms. A first call that takes a quarter of a second stands alone."""
    first = timeit.timeit(call, number=1)
    return min([first, *timeit.repeat(call, number=1, repeat=(first < 0.25) * (2 + int(0.02 / first)))])


def through(interface, function, u, grid):
    if interface != "backward":
        return functools.partial(function, u.numpy() if interface == "numpy" else u, grid)
    u, cotangent = u.clone().requires_grad_(), torch.ones_like(function(u, grid))
    return lambda: torch.autograd.grad(function(u, grid), u, cotangent)


@pytest.fixture
def row(request, capsys):
    def survey(function, interface="torch", grid="periodic", shapes=SHAPES, start=None):
        entries = []
        for name, (batch, *shape) in shapes.items():
            cells = ac.Grid(shape, spacing=1, **GRIDS[grid])
            u = ac.initial.noise(cells, batch, seed=0)
            call = through(interface, function, start(u, cells) if start else u, cells)
            entries.append(f"{name}: {seconds(call) / u.numel() * 1e9:<8.3g}")
        with capsys.disabled():
            print(f"\n{request.node.name.removeprefix('test_'):60}", *entries, end="")

    return survey


@interfaces
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("name", LINEAR)
def test_linear(name, grid, interface, row):
    row(LINEAR[name], interface, grid)


@interfaces
@pytest.mark.parametrize(
    ("grid", "potential"),
    [*((grid, "quartic") for grid in GRIDS), ("walls", "logarithmic"), ("walls", "function")],
)
@pytest.mark.parametrize("name", NONLINEAR)
def test_nonlinear(name, grid, potential, interface, row):
    row(functools.partial(NONLINEAR[name], potential=POTENTIALS[potential]), interface, grid)


@interfaces
@pytest.mark.parametrize("cyclic", [False, True], ids=["open", "cyclic"])
def test_tridiagonal(cyclic, interface, row):
    row(lambda u, _: ops.tridiagonal_solve(u, u + 1, u, u, cyclic), interface)


@pytest.mark.parametrize(
    "name", ["noise", "smooth", "sinusoid", "droplets", "interface", "phases", "blurred"]
)
def test_initial(name, row):
    options = {} if name in ("noise", "smooth", "sinusoid") else {"eps": EPS}
    row(lambda u, grid: getattr(ac.initial, name)(grid, len(u), 0, **options))


@pytest.mark.parametrize("potential", POTENTIALS)
@pytest.mark.parametrize("grid", ["periodic", "walls", "spectral"])
@pytest.mark.parametrize("name", EQUATIONS)
def test_simulate(name, grid, potential, row):
    equation = EQUATIONS[name](EPS, potential=POTENTIALS[potential])
    row(lambda u, cells: ac.simulate(equation, cells, u, 10).u, grid=grid, shapes=SMALL)


@interfaces
@pytest.mark.parametrize("name", EQUATIONS)
def test_simulate_a_late_field(name, interface, row):
    def advance(u, grid, t_end=10):
        return ac.simulate(EQUATIONS[name](EPS), grid, u, t_end).u[:, -1]

    row(advance, interface, shapes=SMALL, start=functools.partial(advance, t_end=300))


@pytest.mark.parametrize("by", ["nothing", "u0", "eps"])
@pytest.mark.parametrize("scheme", ["etdrk4", "rkc2"])
def test_simulate_and_its_gradient(scheme, by, row):
    def run(u, grid):
        eps = torch.tensor(EPS, requires_grad=by == "eps")
        end = ac.simulate(
            ac.AllenCahn(eps), grid, u.clone().requires_grad_(by == "u0"), 10, dt=0.2, scheme=scheme
        ).u
        return end.square().sum().backward() if end.requires_grad else end

    row(run, shapes=SMALL | {"200x180": (1, 200, 180)})


@pytest.mark.parametrize("name", ["Allen-Cahn", "conserved", "Cahn-Hilliard"])
def test_steady_state(name, row):
    shapes = {key: SMALL[key] for key in ("16", "1024", "61x67")}
    row(lambda u, grid: ac.steady_state(EQUATIONS[name](EPS), grid, u), shapes=shapes)


@pytest.mark.parametrize("what", ["save", "load"])
def test_files(what, row, tmp_path):
    path = tmp_path / "run.h5"

    def save(u, grid):
        ac.simulate(ac.AllenCahn(EPS), grid, u, 0).save(path, overwrite=True)
        return u

    row(save if what == "save" else lambda *_: ac.load(path), start=save)
