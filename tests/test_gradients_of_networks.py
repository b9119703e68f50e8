"""Gradients by whatever a model's functions and a potential close over, against differences and a recorded loop."""

import contextlib
import weakref

import pytest
import torch
from flows import line, waves

import acfast as ac

GRID = line(16, "neumann")
FIXED = {"dt": 0.125, "scheme": "rkc2"}


def network(width=6, dtype=torch.float64):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.Tanh(), torch.nn.Linear(width, 1)).to(dtype)
    return net, lambda u: net(u[..., None])[..., 0]


def in_the_rate(f):
    return ac.Model({"u": "laplace(u) + u - u^3 + f(u)"}, functions={"f": f})


def in_the_energy(f):
    return ac.Model({"u": "-mu(u)"}, "(u^2 - 1)^2/4 + f(u) + dot(grad(u), grad(u))/2", functions={"f": f})


def as_a_potential(f):
    return ac.AllenCahn(1, potential=ac.Potential(lambda u: (u * u - 1) ** 2 / 4 + f(u)))


PLACES = [in_the_rate, in_the_energy, as_a_potential]


def loss(model, u0=None, t_end=0.5, **options):
    u0 = torch.tensor(waves(GRID)) if u0 is None else u0
    return ac.simulate(model, GRID, u0, t_end, save_every=t_end / 2, **options).u[1:].square().mean()


def difference(function, x, direction):
    values = []
    with torch.no_grad():
        for step in (1e-5, -2e-5):
            x += step * direction
            values.append(float(function()))
        x += 1e-5 * direction
    return (values[0] - values[1]) / 2e-5


@pytest.mark.parametrize("place", PLACES)
def test_weights_get_their_gradients(place):
    net, f = network()
    weight = net[0].weight
    (fixed,) = torch.autograd.grad(loss(place(f), **FIXED), weight)
    expected = difference(lambda: loss(place(f), **FIXED), weight, fixed)
    assert float(fixed.square().sum()) == pytest.approx(expected, rel=1e-6)
    torch.testing.assert_close(torch.autograd.grad(loss(place(f)), weight)[0], fixed, rtol=0.02, atol=1e-4)


@pytest.mark.parametrize("place", [in_the_rate, as_a_potential])
def test_implicit_steps_pass_gradients_to_the_weights(place):
    net, f = network()

    def run():
        return loss(place(f), dt=0.25, scheme="sdirk3")

    (gradient,) = torch.autograd.grad(run(), net[0].weight)
    assert float(gradient.square().sum()) == pytest.approx(difference(run, net[0].weight, gradient), rel=1e-3)


class Scaled(torch.autograd.Function):
    """Its tensors pass through no function of torch while autograd is on."""

    @staticmethod
    def forward(u, a):
        return a * u

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        u, a = ctx.saved_tensors
        return a * g, (u * g).sum()


CLOSURES = {
    "derived": lambda a, b: lambda u: b * u.sin(),
    "both": lambda a, b: lambda u: a * u.sin() + b * u.cos(),
    "in a list": lambda a, b: lambda u: torch.stack([a, b]).prod() * u.sin(),
    "hidden": lambda a, b: lambda u: Scaled.apply(u.sin(), b),
}


@pytest.mark.parametrize("name", CLOSURES)
@pytest.mark.parametrize("place", [in_the_rate, as_a_potential])
def test_tensors_that_derive_from_each_other_and_from_which_u0_does(place, name):
    a = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)

    def run():
        return loss(place(CLOSURES[name](a, a * a)), 2 * a * torch.tensor(waves(GRID)), **FIXED)

    assert torch.autograd.grad(run(), a)[0].item() == pytest.approx(difference(run, a, 1), rel=1e-6)


@pytest.mark.parametrize("place", PLACES)
def test_second_derivatives(place):
    a = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)

    @torch.enable_grad()
    def first():
        return torch.autograd.grad(loss(place(lambda u: a * u.sin()), **FIXED), a, create_graph=True)[0]

    expected = difference(lambda: first().detach(), a, 1)
    assert torch.autograd.grad(first(), a)[0].item() == pytest.approx(expected, rel=1e-5)


def test_a_tensor_that_a_function_reads_only_late():
    a = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    functions = {"f": lambda u, t: a * u if t.max() > 0.26 else 0 * u}

    def run():
        return loss(ac.Model({"u": "laplace(u) + f(u, t)"}, functions=functions), **FIXED)

    assert torch.autograd.grad(run(), a)[0].item() == pytest.approx(difference(run, a, 1), rel=1e-6)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("change", ["in place", "another tensor", "a number"])
def test_a_function_that_has_changed_is_refused(place, change):
    state = {"a": torch.tensor(0.4, dtype=torch.float64, requires_grad=True), "b": 1.0}
    result = loss(place(lambda u: state["a"] * (state["b"] * u).flip(0).sin().flip(0)), **FIXED)
    if change == "in place":
        state["a"].detach().add_(0.1)
    else:
        state.update({"b": 1.1} if change == "a number" else {"a": state["a"].detach().requires_grad_()})
    with pytest.raises(RuntimeError, match=r"has changed since|modified by an inplace"):
        result.backward()


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.no_grad])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_a_random_function_is_refused(context, start):
    model = ac.Model({"u": "1 + f(u)"}, functions={"f": torch.nn.Dropout()})
    with context(), pytest.raises(ValueError, match="function f gives two results"):
        loss(model, torch.full((16,), start), **FIXED)


def test_the_gradient_by_the_time_of_a_jump_is_refused():
    when, size = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (0.3, 2.0))
    model = ac.Model({"u": "size*(t > when)"}, parameters={"when": when, "size": size})
    with pytest.raises(RuntimeError, match="jumps at a time that depends on when"):
        loss(model).backward()
    run = ac.simulate(model.with_parameters(when=0.3), GRID, torch.zeros(16, dtype=torch.float64), 1)
    assert torch.autograd.grad(run.u[-1, 0], size)[0].item() == pytest.approx(0.7)


def peak_of_saved_bytes(function):
    """Of the tensors that autograd holds at one time, in both passes."""
    alive, sizes = weakref.WeakKeyDictionary(), [0]

    def note(module, args, result):
        alive[marker := Marker()] = result.nbytes
        if result.grad_fn:
            result.grad_fn.metadata["marker"] = marker
        sizes.append(sum(alive.values()))

    function(note)
    return max(sizes)


class Marker:
    pass


@pytest.mark.parametrize("place", [in_the_rate, as_a_potential])
def test_the_activations_of_a_network_are_held_for_a_few_steps_only(place):
    grid, u0 = ac.Grid(4096, spacing=1), torch.linspace(-1, 1, 4096)

    def run(note):
        net, f = network(64, torch.float32)
        net[1].register_forward_hook(note)
        ac.simulate(place(f), grid, u0, 4, dt=0.1).u[-1].square().mean().backward()

    assert peak_of_saved_bytes(run) < 2**25  # all 40 steps would hold 80 to 160 MB
