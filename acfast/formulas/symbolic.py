"""SymPy expressions as text: that of a formula, and LaTeX for the equations that follow from a model."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import sympy
from sympy import Mul, S, Symbol
from sympy.core.function import AppliedUndef
from sympy.core.parameters import distribute
from sympy.printing.latex import greek_letters_set
from sympy.printing.str import StrPrinter

from acfast.formulas import syntax
from acfast.formulas.continuum import LINEAR, Continuum, Expression, TooLongError, call, name_of
from acfast.formulas.functions import FUNCTIONS
from acfast.formulas.translation import AXES, Definition, members_of

# By the name of a class of SymPy. Each text can stand wherever a name can.
_SPELLINGS = {
    "Exp1": "exp(1)",
    "Pi": "pi",
    "Infinity": "1e999",
    "NegativeInfinity": "(-1e999)",
    "BooleanTrue": "1",
    "BooleanFalse": "0",
    "Abs": "abs({0})",
    "ceiling": "ceil({0})",
    "Mod": "(({0}) % ({1}))",
    "Heaviside": "where({0} > 0, 1, where({0} < 0, 0, {1}))",
    "ITE": "where({0}, {1}, {2})",
    "Not": "where({0}, 0, 1)",
    "Equality": "(abs({0} - ({1})) <= 0)",
    "Unequality": "(abs({0} - ({1})) > 0)",
    "cot": "(1/tan({0}))",
    "sec": "(1/cos({0}))",
    "csc": "(1/sin({0}))",
    "coth": "(1/tanh({0}))",
    "csch": "(1/sinh({0}))",
    "erfc": "(1 - erf({0}))",
}
_MOST_LINES = 60


def text_of(expression: Expression) -> str:
    """An undefined function of `x`, `y`, `z` and `t` alone, such as `c(x, y)`, stands for its name."""
    return _Text().doprint(expression)


class _Text(StrPrinter):  # type: ignore[misc]
    """SymPy places the brackets of sums, products and powers."""

    def _print(self, e: Expression, **_: Any) -> str:
        kind, arguments = type(e).__name__, map(self._print, e.args)
        if isinstance(e, sympy.Add | Mul | sympy.Pow | sympy.Rational | sympy.UnevaluatedExpr):
            return super()._print(e)
        if isinstance(e, Symbol | AppliedUndef):
            if not syntax.is_name(e.name):
                raise ValueError(f"SymPy's symbol {e.name!r} is no name: use letters, digits and _")
            is_field = e.name not in LINEAR and all(a.is_Symbol and a.name in (*AXES, "t") for a in e.args)
            return e.name if is_field else f"{e.name}({', '.join(arguments)})"
        if kind in _SPELLINGS:
            return _SPELLINGS[kind].format(*arguments)
        if isinstance(e, sympy.Float | sympy.NumberSymbol) and math.isfinite(e):
            return repr(float(e))
        if e.is_Relational or isinstance(e, sympy.And | sympy.Or):
            sign = e.rel_op if e.is_Relational else "&" if kind == "And" else "|"
            return f"({f' {sign} '.join(arguments)})"
        if isinstance(e, sympy.Piecewise):
            text = "sqrt(-1)"  # where no condition holds
            for value, test in reversed(e.args):
                value = self._print(value)
                text = value if test is S.true else f"where({self._print(test)}, {value}, {text})"
            return text
        if isinstance(e, sympy.Derivative):
            return functools.reduce(_differentiated, e.variables, self._print(e.expr))
        if isinstance(e, sympy.MatrixBase) and 1 in e.shape:
            return f"vector({', '.join(map(self._print, e))})"
        if kind.lower() in FUNCTIONS:
            return f"{kind.lower()}({', '.join(arguments)})"
        hint = "; to name something I, use Symbol('I')" * (e is S.ImaginaryUnit)
        raise ValueError(f"a formula has nothing that stands for SymPy's {kind}, as in {e}{hint}")


def _differentiated(text: str, by: Expression) -> str:
    if str(by) not in (*AXES, "t"):
        raise ValueError(f"a formula has no Derivative by {by}; work it out with doit(), or use mu")
    return f"rate({text})" if str(by) == "t" else f"d{by}({text})"


def latex_of(model: Definition) -> str:
    """The energy, the rates and equilibria, each `mu` that they use, and the terms. What is too long is left out."""
    with distribute(False):
        lines = list(itertools.islice(_Sheet(model).lines(), _MOST_LINES + 1))
    lines[_MOST_LINES:] = [r"&\;\;\vdots"] * (len(lines) > _MOST_LINES)
    return "$$\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}$$"


_FORMS = {
    "grad": r"\nabla {}",
    "div": r"\nabla \cdot {}",
    "laplace": r"\nabla^2 {}",
    **{f"d{axis}": rf"\partial_{axis} {{}}" for axis in AXES},
}
_FENCES = {"abs": "| |", "mean": r"\langle \rangle", "floor": r"\lfloor \rfloor", "ceil": r"\lceil \rceil"}
_SIGNS = {"<": "<", ">": ">", "<=": r"\le", ">=": r"\ge", "&": r"\land", "|": r"\lor"}


def _bracketed(text: str, fence: str = "( )") -> str:
    left, right = fence.split()
    return rf"\left{left} {text} \right{right}"


def _word(word: str) -> str:
    if word in greek_letters_set or (word.lower() in greek_letters_set and word[0] in "GDTLXPSUO"):
        return (
            "\\" + word
            if word not in ("omicron", "Omicron", "Tau", "lamda", "Lamda")
            else rf"\mathrm{{{word}}}"
        )
    return word if len(word) < 2 or word.isdigit() else rf"\mathrm{{{word}}}"


class _Sheet:
    """The lines of one model."""

    def __init__(self, model: Definition) -> None:
        self._model, self._continuum, self._depth = model, Continuum(model), 0
        self._variations = functools.cache(self._variations_or_none)
        self._used: list[Expression] = []  # each `mu` and `partial` that a line has shown

    def lines(self) -> Iterator[str]:
        model, expression = self._model, self._continuum.expression

        def line(left: str, make: Callable[..., Expression], *args: Any, form: str = "%s") -> str:
            with contextlib.suppress(TooLongError, RecursionError):
                if (right := make(*args)) is not None:
                    return f"{left} &= {form % self._printed(right)}"
            return left + " &= " + form % r"\dots"

        def symbol(key: str) -> Symbol:
            return Symbol(syntax.normal_name(members_of(key)[0]))

        if model.energy is not None:
            yield line(
                r"\mathcal{F}",
                expression,
                model.energy,
                form=rf"\int {_bracketed('%s', '[ ]')} \mathrm{{d}}V",
            )
        for key, text in model.rates:
            yield line(self._printed(call("rate", symbol(key))), expression, text)
        for key, text in model.equilibria:
            yield line("0", expression, text, form=rf"%s \quad \text{{for }} {self._printed(symbol(key))}")
        terms = [line(self._name(symbol(name)), expression, text) for name, text in model.terms[:_MOST_LINES]]
        for e in self._used:  # it grows meanwhile
            field = e.args[-1]
            if name_of(e) == "mu":
                form = rf"\frac{{\delta \mathcal{{F}}}}{{\delta {self._printed(field)}}} = %s"
                yield line(self._printed(e), self._derivative, model.energy, field, form=form)
            else:
                terms.append(line(self._printed(e), self._derivative, e.args[0], field))
        yield from terms

    def _variations_or_none(self, of: str | Symbol) -> dict[Symbol, Expression] | None:
        with contextlib.suppress(TooLongError, RecursionError):
            continuum = self._continuum
            return continuum.variations(
                continuum.expression(of) if isinstance(of, str) else continuum.term(of)
            )
        return None

    def _derivative(self, of: str | Symbol, field: Symbol) -> Expression | None:
        """That of the energy's text, or of a term."""
        return (self._variations(of) or {}).get(field)

    def _name(self, e: Symbol) -> str:
        """Each sum has an index of its own."""
        head, *below = [part for part in re.split(r"_|(?<=[^\d_])(?=\d+$)", e.name) if part] or [r"\_"]
        with contextlib.suppress(TooLongError, RecursionError):
            below += "ijklmn"[self._depth % 6] * self._continuum.traits(e).is_indexed
        return _word(head) + f"_{{{','.join(map(_word, below))}}}" * bool(below)

    def _printed(self, e: Expression) -> str:
        if e.is_Symbol:
            return self._name(e)
        if e.is_Float:
            return re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", f"{float(e):.12g}").replace(
                "inf", r"\infty"
            )
        if e.is_Add:
            terms = sorted(e.args, key=self._place)
            terms.insert(0, terms.pop(next((k for k, t in enumerate(terms) if not _is_negative(t)), 0)))
            return self._printed(terms[0]) + "".join(
                f" - {self._factor(-t) if (-t).is_Add else self._printed(-t)}"
                if _is_negative(t)
                else f" + {self._printed(t)}"
                for t in terms[1:]
            )
        if e.is_Pow and not _is_negative(e.exp):
            if e.exp is S.Half:
                return rf"\sqrt{{{self._printed(e.base)}}}"
            return f"{{{self._operand(e.base)}}}^{{{self._printed(e.exp)}}}"
        if e.is_Mul or e.is_Pow or (e.is_Rational and not e.is_Integer):
            return self._product(e)
        return self._call(name, *e.args) if (name := name_of(e)) else sympy.latex(e)

    def _place(self, e: Expression) -> tuple[Any, ...]:
        """Numbers come first, and what an operator acts on comes last."""
        traits, base = self._continuum.traits(e), e.as_base_exp()[0]
        is_open = name_of(e) in (*_FORMS, "sum")
        return (
            not e.is_Number,
            traits.is_vector,
            is_open,
            not traits.is_local,
            bool(base.args),
            traits.varies,
            traits.size,
            str(base),
        )

    def _product(self, e: Expression) -> str:
        number, rest = e.as_coeff_Mul()
        above, below = ([S(n)] * (n != 1) for n in abs(number).as_numer_denom())
        after: list[Expression] = []
        for factor in sorted(Mul.make_args(rest), key=self._place) if rest is not S.One else ():
            if factor.is_Pow and _is_negative(factor.exp):
                below.append(sympy.Pow(factor.base, -factor.exp))
            else:
                is_apart = (
                    name_of(factor) in ("sum", "partial", "rate")
                    or not self._continuum.traits(factor).is_local
                )
                (after if is_apart else above).append(factor)

        def joined(factors: list[Expression], is_alone: bool = False) -> str:
            texts = map(self._printed if is_alone and len(factors) == 1 else self._factor, factors)
            return re.sub(r"\0(?=\{?\d)", r" \\cdot ", "\0".join(texts)).replace("\0", r" \, ")

        if not below:
            return "-" * _is_negative(e) + joined(sorted(above + after, key=self._place))
        fraction = rf"\frac{{{joined(above, True) or 1}}}{{{joined(below, True)}}}"
        return f"{'-' * _is_negative(e)}{fraction} {joined(after)}".rstrip()

    def _factor(self, e: Expression) -> str:
        return _bracketed(self._printed(e)) if e.is_Add or _is_negative(e) else self._printed(e)

    def _operand(self, e: Expression) -> str:
        is_closed = e.is_Symbol or (e.is_Integer and e >= 0) or name_of(e) in (*_FENCES, "mu", "vector")
        return self._printed(e) if is_closed else _bracketed(self._printed(e))

    def _call(self, name: str, *args: Expression) -> str:
        if name == "sum":
            self._depth += 1
            try:
                return rf"\sum_{'ijklmn'[self._depth % 6]} {self._factor(args[0])}"
            finally:
                self._depth -= 1
        if name in _FORMS:
            return _FORMS[name].format(
                (self._printed if name_of(args[0]) in _FORMS else self._operand)(args[0])
            )
        if name in ("mu", "partial") and args[0].is_Symbol:
            group = [g for g, fields in self._continuum.groups.items() if args[-1] in fields]
            if (e := call(name, *args[:-1], *(group or args[-1:]))) not in self._used:
                self._used.append(e)
        match name, *map(self._printed, args):
            case "number", a:
                return a
            case "mu", a:
                return rf"\mu_{{{a}}}"
            case "rate", a:
                return rf"\frac{{\partial {a}}}{{\partial t}}"
            case "partial", a, b:
                return rf"\frac{{\partial {a}}}{{\partial {b}}}"
            case "delta", _, k:
                return rf"\delta_{{{'ijklmn'[self._depth % 6]},{k}}}"
            case "dot", a, b if a == b:
                return _bracketed(a, "| |") + "^2"
            case "dot" | "%", *texts:
                sides = (
                    _bracketed(t) if a.is_Add or a.is_Mul else t for a, t in zip(args, texts, strict=True)
                )
                return r" \cdot ".join(sides) if name == "dot" else _bracketed(r" \bmod ".join(sides))
            case "where", test, yes, no:
                return rf"\begin{{cases}} {yes} & {test} \\ {no} & \text{{otherwise}} \end{{cases}}"
            case _, a, b if name in _SIGNS:
                return _bracketed(f"{a} {_SIGNS[name]} {b}", "[ ]")
            case _, a if name in _FENCES:
                return _bracketed(a, _FENCES[name])
            case _, *texts:
                head, _, place = name.lstrip("#").partition("'")
                head = rf"\operatorname{{{head}}}".replace("_", r"\_") * (name != "vector")
                head = (
                    head if not place else f"{head}'" if len(args) == 1 else rf"\partial_{{{place}}} {head}"
                )
        return head + _bracketed(", ".join(texts))


def _is_negative(e: Expression) -> bool:
    return bool(e.as_coeff_Mul()[0].is_extended_negative)
