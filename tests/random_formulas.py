"""Seeded random models, and what must hold of each. `python tests/random_formulas.py FIRST LAST` checks those seeds."""

import itertools
import math
import random
import sys

import backends
import torch

import acfast as ac
from acfast.formulas import syntax
from acfast.systems.problem import pose

# Each takes any real arguments, and keeps them of moderate size. Some leave a NaN in the branch that is not taken.
POINTWISE = [
    *["({0} + {1})", "({0} - {1})", "({0}*{1})"] * 6,
    *(f"{name}({{0}})" for name in ("sin", "cos", "tanh", "erf", "atan", "sech", "abs")),
    *(f"{name}(0.8*sin({{0}}))" for name in ("tan", "asin", "acos", "atanh", "sinh", "cosh", "exp", "log1p")),
    *(f"{name}(1.3*{{0}} + 0.2137)" for name in ("sign", "floor", "ceil")),
    *(f"{name}(0.5 + ({{0}})^2)" for name in ("log", "log10", "sqrt")),
    *("(-{0})", "(+{0})", "({0})^2", "({0})^3/3", "({0}/(1 + ({1})^2))", "(({0} + 0.2137) % 1.7)"),
    *(
        "(1.5 + sin({0}))^-1.5",
        "(1.5 + sin({0}))^0.3",
        "(1.5 + sin({0}))^tanh({1})",
        "2^cos({0})",
        "tanh({0})^m",
    ),
    *("(log(2 + sin({0})) - log(2 - tanh({1})))", "hypot({0}, 0.5 + ({1})^2)", "atan2({0}, 0.5 + abs({1}))"),
    *("min({0}, {1} + 0.0137)", "max({0}, {1} - 0.0137, 0.1137)", "atan2(0.5 + ({0})^2, {1})"),
    *("where({0} < {1} + 0.0137, {1}, {2})", "where(({0} >= 0.1137) & ({1} <= 0.7137), {2}, 0)"),
    *("(({0} > 0.3137) | ({1} < -0.2137))", "where({0} > 0.1137, log({0}), {1})"),
    *("where({0} < 0.1137, {1}, sqrt({0})*{1})", "{1}*where({0} > 0.1137, ({0})^1.5, 0)"),
]
SIZES = [1, 2, 3, 5, 7, 8, 16, 17, 33]
BOUNDARIES = ["periodic", "periodic", "neumann", "neumann", ac.Dirichlet(0.3, -0.6)]


class Case:
    """If it `is_shallow`, derivatives are not nested and the rates hold no `mu`."""

    def __init__(self, seed):
        rng = self._rng = random.Random(seed)
        self.ndim, self.is_shallow = rng.choice([1, 2, 2, 3]), rng.random() < 0.4
        shape = rng.choices(SIZES, k=self.ndim)
        if self.ndim < 3 and rng.random() < 0.3:  # so large that it has several slices
            shape = [rng.randint(46, 70) for _ in shape]
        spacing = rng.choices([0.9, 0.9, 1.3], k=self.ndim)
        self.boundaries = rng.choices(BOUNDARIES[: 4 if self.is_shallow else 5], k=self.ndim)
        self.spectral = not self.is_shallow and rng.random() < 0.25
        self.grid = ac.Grid(shape, spacing=spacing, bc=self.boundaries, spectral=self.spectral)
        self.fields, members = ["u", "v"][: rng.randint(1, 2)], rng.choice([1, 1, 3])
        # A sine series cannot differentiate a coefficient, whose values on the walls it does not know.
        self._coefficient = "k" if self.spectral and BOUNDARIES[-1] in self.boundaries else "q"
        self.energy = self._short(110, rng.randint(1, 3), self._of_first_order)
        self.rates = {field: self._short(90, rng.randint(0, 2), self._of_a_rate) for field in self.fields}
        self._generator = torch.Generator().manual_seed(seed)
        self.inputs = [
            self.noise(members, len(self.fields), *shape),
            self.noise(rng.choice([1, members])),
            self.noise(rng.choice([1, members]), *shape),
        ]
        self.directions, self.weights = (
            [self.noise(*x.shape) for x in self.inputs],
            self.noise(*self.inputs[0].shape),
        )

    def __repr__(self):
        return f"{self.rates}, {self.energy!r}, {self.grid}, {[tuple(x.shape) for x in self.inputs]}"

    def noise(self, *shape):
        """Float32 holds it exactly."""
        return (2 * torch.rand(shape, generator=self._generator) - 1).double()

    def _short(self, length, *arguments):
        """A long one can take seconds to compile."""
        return next(text for _ in itertools.count() if len(text := self._pointwise(*arguments)) <= length)

    def _pointwise(self, depth, leaf):
        if not depth:
            return leaf()
        parts = [self._pointwise(self._rng.choice([depth - 1, depth // 2]), leaf) for _ in range(3)]
        return self._rng.choice(POINTWISE).format(*parts)

    def _leaf(self):
        others = ["k", "t", "0.7", "2", "(pi/4)", f"sin({self._axis()})", f"({self._axis()}/30)"]
        return self._rng.choice([*self.fields * 6, *others, self._coefficient])

    def _axis(self):
        return self._rng.choice("xyz"[: self.ndim])

    def _operand(self):
        if not self.is_shallow and self._rng.random() < 0.2:
            return self._of_first_order()
        return self._pointwise(self._rng.random() < 0.3, self._leaf)

    def _vector(self):
        components = ", ".join(self._leaf() for _ in range(self.ndim))
        a, b = self._operand(), self._leaf()
        return self._rng.choice(
            [f"grad({a})"] * 4 + [f"(grad({a}) - grad({b})/2)", f"(grad({a}) + vector({components}))"]
        )

    def _of_first_order(self):
        rng, u = self._rng, self._rng.choice(self.fields)
        squared = f"dot(grad({u}), grad({u}))"
        choices = [
            *[self._leaf] * 4,
            lambda: squared,
            lambda: f"d{self._axis()}({self._operand()})",
            lambda: f"dot({self._vector()}, {self._vector()})",
            lambda: f"laplace({self._operand()})/4",
            lambda: f"mean({self._pointwise(1, self._of_first_order if rng.random() < 0.3 else self._leaf)})",
        ]
        if self.ndim > 1:
            m, turn = rng.choice([1, 2, 3, 4, 6, -4]), rng.choice(["0", "k", self._coefficient])
            angle = f"{m}*(atan2(dy({u}), dx({u})) - {turn})"
            choices.append(lambda: f"({rng.choice(['sin', 'cos'])}({angle})*(dx({u})^2 + dy({u})^2))")
        return f"({rng.choice(choices)()})"

    def _of_a_rate(self):
        rng, mu = self._rng, f"mu({self._rng.choice(self.fields)})"
        mobility = self._pointwise(
            rng.randint(0, 1), self._of_first_order if rng.random() < 0.3 else self._leaf
        )
        choices = [self._of_first_order(), self._of_first_order(), f"div({mobility}*{self._vector()})"]
        return rng.choice(choices if self.is_shallow else [*choices, mu, mu, f"div({mobility}*grad({mu}))"])

    def model(self, k, q, rates=None):
        return ac.Model(rates or self.rates, self.energy, parameters={"k": k, "m": 3}, coefficients={"q": q})

    def starts(self, u):
        return dict(zip(self.fields, u.unbind(1), strict=True))

    def system(self, u, k, q, rates=None):
        return pose(self.model(k, q, rates), self.grid, self.starts(u), None, (0, 1)).system

    def values(self, inputs):
        system, u = self.system(*inputs), inputs[0]
        return {"rate": system.rate(u, TIME), "energy": system.energy(u[:, None], [TIME])}

    def results(self, inputs, dtype):
        """The values, the tangent, and the gradients of the weighted rate."""
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        system, u = self.system(*leaves), leaves[0]
        rate = system.rate(u, TIME)
        results = self._gradients(rate, leaves)
        with torch.no_grad():
            results["tangent"] = system.tangent(u, TIME, self.directions[0].to(dtype))
            return results | {"rate": rate.detach(), "energy": system.energy(u[:, None], [TIME])}

    def stepped(self, inputs, dtype):
        """The fields after two short steps, and the gradients of the weighted result."""
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        run = ac.simulate(
            self.model(*leaves[1:]), self.grid, self.starts(leaves[0]), 2e-3, dt=1e-3, scheme="rkc2"
        )
        last = torch.stack([run[field][:, -1] for field in self.fields], 1)
        return self._gradients(last, leaves) | {"last": last.detach()}

    def _gradients(self, result, leaves):
        loss = (result * self.weights).sum() + sum(0 * x.sum() for x in leaves)
        return dict(zip(("by u", "by k", "by q"), torch.autograd.grad(loss, leaves), strict=True))

    def moved(self, step, count=3):
        return [
            x + step * d * (k < count)
            for k, (x, d) in enumerate(zip(self.inputs, self.directions, strict=True))
        ]


TIME = 0.37


def assert_near(name, value, expected, slack):
    error = float((value - expected).abs().max())
    assert error <= slack, f"{name} is off by {error:.3g}, and not within {slack:.3g}"


def check_against_plain_torch(case, dtype, compute=Case.results):
    """To round-off, and to what round-off in the inputs does. Use it within a back end."""
    eps, results = torch.finfo(dtype).eps, compute(case, case.inputs, dtype)
    with backends.use("torch"):
        expected, beside = (compute(case, case.moved(step), torch.float64) for step in (0, 8 * eps))
    for name, exact in expected.items():
        size = 1 + exact.abs().max() + (name in ("energy", "by k")) * math.sqrt(case.grid.size)
        assert_near(name, results[name], exact, 200 * eps * size + 20 * (beside[name] - exact).abs().max())


def check_derivatives(case):
    """Against finite differences, whose own error shows in the gap between two steps."""
    (u, *_), (direction, *_), results = case.inputs, case.directions, case.results(case.inputs, torch.float64)

    def compare(name, value, count, function):
        coarse, fine = (
            (function(case.values(case.moved(h, count))) - function(case.values(case.moved(-h, count))))
            / (2 * h)
            for h in (1e-6, 2e-7)
        )
        size = 1 + fine.abs().max() + function(results).abs().max() / 100
        assert_near(name, value, fine, 2e-6 * size + 5 * (coarse - fine).abs().max())

    mu = case.system(*case.inputs, {field: f"mu({field})" for field in case.fields}).rate(u, TIME)
    compare(
        "mu", (mu * direction).flatten(1).sum(1) * case.grid.cell_volume, 1, lambda of: of["energy"][:, 0]
    )
    compare("the tangent", results["tangent"], 1, lambda of: of["rate"])
    pulled = [(results[f"by {name}"] * d) for name, d in zip("ukq", case.directions, strict=True)]
    pushed = results["tangent"] * case.weights
    assert_near(
        "the transpose",
        pulled[0].sum(),
        pushed.sum(),
        1e-11 * (1 + pushed.abs().sum() + pulled[0].abs().sum()),
    )
    compare("the gradient", sum(x.sum() for x in pulled), 3, lambda of: (of["rate"] * case.weights).sum())


class Direct:
    """Evaluates a shallow case as it is written, with no graph. A vector has its components along a first axis."""

    def __init__(self, case):
        self.case, self.axes = case, range(-case.ndim, 0)
        (u, k, q), self.shape = case.inputs, case.inputs[0][:, 0].shape
        self.names = case.starts(u) | dict(zip("xyz", case.grid.coords(), strict=False))
        self.names |= {"k": k.view(-1, *[1] * case.ndim), "q": q, "t": TIME, "m": 3, "pi": math.pi}

    def difference(self, a, axis, side):
        """One-sided, or central for the side 0."""
        if not side:
            return (self.difference(a, axis, 1) + self.difference(a, axis, -1)) / 2
        step = side * (a.roll(-side, axis) - a) / self.case.grid.spacing[axis]
        if self.case.boundaries[axis] == "neumann":
            step.select(axis, -(side > 0)).zero_()
        return step

    def averaged(self, function):
        choices = list(itertools.product((1, -1), repeat=self.case.ndim))
        return sum(map(function, choices)) / len(choices)

    def divergence(self, flux):
        """Minus the transpose of the gradient."""
        a = torch.zeros(self.shape, dtype=torch.float64, requires_grad=True)
        work = self.averaged(lambda sides: (flux(sides) * self.gradient(a, sides)).sum())
        return -torch.autograd.grad(work, a)[0]

    def gradient(self, a, sides):
        return torch.stack([self.difference(a, axis, sides[axis]) for axis in self.axes])

    def __call__(self, text, sides):
        def field(x):
            return torch.as_tensor(x, dtype=torch.float64).expand(self.shape)

        def call(name, trees):
            def first(sides):
                return self(trees[0], sides)

            if name == "mean":
                return field(self.averaged(first).mean(tuple(self.axes), keepdim=True))
            if name in ("div", "laplace"):
                return self.divergence(first if name == "div" else lambda s: self.gradient(first(s), s))
            args = [self(tree, sides) for tree in trees]
            if name in ("grad", "dx", "dy", "dz"):
                slopes = self.gradient(*args, sides)
                return slopes if name == "grad" else slopes["xyz".index(name[1])]
            return (FUNCTIONS.get(name) or getattr(torch, name))(*args)

        tree = syntax.parse(text) if isinstance(text, str) else text
        return syntax.evaluate(tree, lambda name: field(self.names.get(name, name)), call, OPERATORS)


FUNCTIONS = {
    "sech": lambda a: 1 / a.cosh(),
    "min": lambda *args: torch.stack(args).amin(0),
    "max": lambda *args: torch.stack(args).amax(0),
    "where": lambda test, yes, no: yes.where(test != 0, no),
    "dot": lambda v, w: (v * w).sum(0),
    "vector": lambda *args: torch.stack(args),
}
OPERATORS = {
    sign: lambda *args, name=name: getattr(torch, name)(*args).double()
    for sign, name in zip(
        ("+", "-", "*", "/", "%", "^", "negative", "positive", "<", "<=", ">", ">=", "&", "|"),
        "add sub mul div remainder pow neg positive lt le gt ge logical_and logical_or".split(),  # noqa: SIM905
        strict=True,
    )
}


def check_against_the_text(case):
    direct, values = Direct(case), case.values(case.inputs)
    rate = torch.stack([direct(text, (0,) * case.ndim) for text in case.rates.values()], 1)
    energy = (
        direct.averaged(lambda sides: direct(case.energy, sides)).flatten(1).sum(1) * case.grid.cell_volume
    )
    assert_near("the rate as it is written", values["rate"], rate, 1e-11 * (1 + rate.abs().max()))
    assert_near(
        "the energy as it is written",
        values["energy"][:, 0],
        energy,
        1e-11 * (case.grid.size + energy.abs().max()),
    )


def check_the_graphs(case):
    with backends.use("torch"):
        check_derivatives(case)
        if case.is_shallow:
            check_against_the_text(case)


if __name__ == "__main__":
    torch.set_num_threads(1)
    settings = list(itertools.product(backends.NAMES, (torch.float32, torch.float64)))
    for seed in range(*map(int, sys.argv[1:3])):
        case, (name, dtype) = Case(seed), settings[seed % len(settings)]
        try:
            check_the_graphs(case)
            with backends.use(name):
                check_against_plain_torch(case, dtype, Case.results if seed % 7 else Case.stepped)
        except (AssertionError, ValueError, RuntimeError, LookupError) as error:
            print(f"seed {seed}, {name}, {dtype}: {error!r}\n    {case}", flush=True)
