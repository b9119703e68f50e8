"""Formulas from SymPy, and the derived equations that a notebook shows."""

import math
import re
import time

import pytest
import sympy as sp
import torch
from sympy.core.function import AppliedUndef

import acfast as ac
from acfast.formulas.continuum import Continuum, name_of
from acfast.formulas.symbolic import latex_of, text_of
from acfast.systems.problem import pose

c, x, y, t = sp.symbols("c x y t")
VALUES = [-1.7, -0.3, 0.0, 0.5, 2.25]


def rate_of(model, grid, u):
    problem = pose(model, grid, torch.as_tensor(u, dtype=torch.float64), None, (0, 1))
    return problem.system.rate(problem.u0, 0.0)[0, 0]


@pytest.mark.parametrize(
    "e",
    [
        sp.Float(0.1 + 0.2) * c - sp.Float(1 / 3) ** c + sp.Rational(-2, 7) ** 3 / (c - 1) ** 2,
        (c**2 + 1) ** sp.Rational(-1, 3) + 2**-c + 1 / sp.sqrt(c + 2) - sp.E * sp.pi + sp.GoldenRatio,
        sp.Abs(c) * sp.Min(c, 1, c**2) - sp.Max(c, 0) + sp.sign(c) + sp.ceiling(c) * sp.floor(c),
        sp.Piecewise((c, (c > 0) & (c < 1)), (-1, sp.Or(c < -1, sp.Eq(c, 0))), (c**2, sp.Ne(c, 3))),
        sp.Piecewise((1, sp.Not((c > 0) & (c <= 1))), (2, True)) ** 2,
        3 * sp.Heaviside(c) - sp.Heaviside(c - 0.5, 1) / 2,
        3 * sp.Mod(c + 1, 0.8) ** 2 - 1 / sp.Mod(c - 5, -3),
        sp.cot(c + 3) ** 2 / sp.sec(c) + sp.erfc(c) * sp.atan2(c, -2) + sp.exp(-c) / sp.coth(c + 2),
        sp.Mul(-2, c - 1, sp.Pow(c + 4, -2, evaluate=False), evaluate=False),
    ],
)
def test_an_expression_keeps_its_value(e):
    with ac.backend.use("torch"):
        values = rate_of(ac.Model({"c": e}), ac.Grid(len(VALUES)), VALUES)
    assert values.tolist() == pytest.approx([float(e.subs(c, sp.Rational(v))) for v in VALUES], rel=1e-14)


def test_names_stay_names_and_numbers_keep_every_digit():
    names = ["E", "I", "S", "N", "beta", "gamma", "lambda"]
    e = sum(10**k * sp.Symbol(name) for k, name in enumerate(names)) + sp.E
    model = ac.Model({"c": e}, parameters={name: k + 1 for k, name in enumerate(names)})
    assert rate_of(model, ac.Grid(1), [0]).item() == pytest.approx(7654321 + math.e, rel=1e-15)
    assert text_of(sp.Float(0.1 + 0.2) * c) == "0.30000000000000004*c"


def test_derivatives_and_undefined_functions():
    grad, dot, mu, div = map(sp.Function, ("grad", "dot", "mu", "div"))
    field = sp.Function("c")(x, y, t)
    symbolic = ac.Model(
        {"c": div(c * grad(mu(c)))}, dot(grad(c), grad(c)) + field.diff(x, 2, y) ** 2 + field**4
    )
    typed = ac.Model({"c": "div(c*grad(mu(c)))"}, "dot(grad(c), grad(c)) + dy(dx(dx(c)))^2 + c^4")
    u, grid = torch.rand(6, 5), ac.Grid((6, 5), spacing=1)
    with ac.backend.use("torch"):
        torch.testing.assert_close(rate_of(symbolic, grid, u), rate_of(typed, grid, u))
    assert (
        text_of(field.diff(t) + dot(sp.ImmutableMatrix([x, 1]), grad(x)))
        == "rate(c) + dot(vector(x, 1), grad(x))"
    )


@pytest.mark.parametrize(
    ("e", "message"),
    [
        (sp.I * c, r"Symbol\('I'\)"),
        (sp.Symbol("c + 1"), "is no name"),
        (sp.gamma(c), "SymPy's gamma"),
        (sp.Derivative(c**2, c), "no Derivative by c"),
        (sp.Integral(c, x), "SymPy's Integral"),
    ],
)
def test_what_no_formula_can_say_is_refused(e, message):
    with pytest.raises(ValueError, match=message):
        ac.Model({"c": e})


def written_out(continuum, e, fields, k=None):
    """In components on a plane, with those functions for the `fields`. A group stands for its field `k`."""

    def each(e, k=k):
        return written_out(continuum, e, fields, k)

    if (term := continuum.term(e)) is not None:
        return each(term)
    if e == sp.Symbol("pi"):
        return sp.pi
    if not e.args:
        return fields.get(continuum.groups[e][k] if e in continuum.groups else e, e)
    if (name := name_of(e)) == "sum":
        return each(e.args[0], 0) + each(e.args[0], 1)
    args = [*map(each, e.args)]
    operations = {
        None: lambda *args: (
            sum(args[1:], args[0]) if e.is_Add else math.prod(args) if e.is_Mul else pow(*args)
        ),
        "grad": lambda a: sp.Matrix([a.diff(x), a.diff(y)]),
        "div": lambda v: v[0].diff(x) + v[1].diff(y),
        "laplace": lambda a: a.diff(x, 2) + a.diff(y, 2),
        "dx": lambda a: a.diff(x),
        "dy": lambda a: a.diff(y),
        "dot": lambda v, w: v.dot(w),
        "vector": lambda *args: sp.Matrix(args),
        "partial": sp.diff,
        "delta": lambda _, j: sp.S(int(j == k + 1)),
    }
    return (operations.get(name) or getattr(sp, name))(*args)


@pytest.mark.parametrize(
    ("energy", "terms"),
    [
        ("a^2*dot(grad(c), grad(c))", {"a": "1 + cos(4*atan2(dy(c), dx(c)))/9"}),
        ("(c + laplace(c))^2*n1 + x*dx(dy(c))^2 + c^n2", {}),
        ("dot(J, J + vector(c^2, y)) + div(c*J)*c", {"J": "c*grad(n1) - grad(c^2)"}),
        ("h*c + sum(dot(grad(n), grad(h))*g)", {"h": "sum(n^2*(3 - 2*n))*c + n2", "g": "n*sum(n^3) + c"}),
        ("tan(c) + asin(c) + 2*acos(c) + atan(c)*sinh(c) + cosh(c)*tanh(c) + sech(c)*erf(c) + atanh(c)", {}),
        ("log1p(c)*exp(c) + hypot(c, dx(c)) + log(c)*sin(c)/sqrt(c)", {}),
    ],
)
def test_each_mu_is_the_euler_lagrange_expression(energy, terms):
    continuum = Continuum(ac.Model({"c": "0", "n[2]": "0"}, energy, terms=terms).definition)
    fields = {name: sp.Function(name.name)(x, y) for name in sp.symbols("c n1 n2")}
    variations = continuum.variations(energy := continuum.expression(energy))
    density = written_out(continuum, energy, fields)
    for field, key, k in zip(fields.values(), sp.symbols("c n n"), (None, 0, 1), strict=True):
        jets = {field, *(d for d in density.atoms(sp.Derivative) if d.expr == field)}
        signs = {jet: getattr(jet, "variables", ()) for jet in jets}
        exact = sum(
            (-1) ** len(by) * sp.diff(density.diff(jet), *by or [(x, 0)]) for jet, by in signs.items()
        )
        both = sp.Tuple(written_out(continuum, variations[key], fields, k), exact)
        atoms = sorted(both.atoms(sp.Derivative, AppliedUndef, sp.Symbol), key=str)
        ours, theirs = map(
            float, both.xreplace({a: sp.Float(0.5 + math.sin(i) / 3) for i, a in enumerate(atoms)})
        )
        assert ours == pytest.approx(theirs, rel=1e-11)


def shown(*arguments, **keywords):
    text = ac.Model(*arguments, **keywords)._repr_latex_()
    assert text.count("{") == text.count("}")
    assert text.count(r"\left") == text.count(r"\right")
    return re.sub(r"\\left|\\right|\\,|\\operatorname|[{} &]", "", text)


def test_the_equations_read_as_a_paper_prints_them():
    text = shown(
        {"c": "div(M*c*grad(mu(c)))", "n[3]": "mean(mu(n)) - mu(n)"},
        "h*c + c^4/4 + kappa_c/2*dot(grad(c), grad(c)) + mean(c)^2 + f(c) + sum(dot(grad(n), grad(n)))*c",
        terms={"h": "sum(n^2*(3 - 2*n))"},
        parameters={"M": 1, "kappa_c": 1},
        functions={"f": torch.sin},
        equilibria={"w": "w - where(c > 1e-9, abs(c), 0)"},
    )
    for line in (
        r"\frac\partialc\partialt=M\nabla\cdot(c\nabla\mu_c)",
        r"\frac\partialn_i\partialt=\langle\mu_n_i\rangle-\mu_n_i",
        r"0=w-\begincases|c|[c>1\cdot10^-9]",
        r"=c\frac\partialh\partialn_i-2\nabla\cdot(c\nablan_i)",
        r"h=\sum_jn_j^2(3-2n_j)",
        *(r"+f'(c)", r"+2\langlec\rangle", r"-\kappa_c\nabla^2c", r"+\sum_j|\nablan_j|^2"),
    ):
        assert line in text


@pytest.mark.parametrize(
    ("energy", "terms"),
    [
        ("9^9^9^9*0*c + (2*c)^1000000000 + floor(exp(exp(exp(exp(9))))) + c/(1e999)", {}),
        ("(" * 25 + "3*c" + ")^60" * 25, {}),
        ("tanh(c*" * 28 + "dx(c)" + ")" * 28, {}),
        (" + ".join(f"sin({k}*c)" for k in range(400)), {}),
        ("a0", {f"a{k}": f"sin(a{k + 1})*cos(a{k + 1})" for k in range(40)} | {"a40": "dx(c)"}),
        ("c", {f"a{k}": f"c + {k}" for k in range(1000)}),
    ],
    ids=range(6),
)
def test_large_models_are_shown_quickly(energy, terms):
    definition = ac.Model({"c": "0"}).definition._replace(
        rates=(("c", "mu(c)"),), energy=energy, terms=(*terms.items(),)
    )
    start = time.process_time()
    text = latex_of(definition)
    assert time.process_time() - start < 2
    assert len(text) < 30_000
    assert r"\delta c" in text
