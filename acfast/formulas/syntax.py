"""The text of a formula. Python's parser gives its syntax tree, which is checked and walked, but never run."""

import ast
import difflib
import keyword
import numbers
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from acfast import _checks

LONGEST, DEEPEST = 20_000, 60
"""The most characters of a formula, and the most levels of its nesting."""

OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Mod: "%",
    ast.Pow: "^",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.BitAnd: "&",
    ast.BitOr: "|",
}
_LOGIC = ("and", "or", "not", "if", "else")
_KEYWORDS = re.compile(rf"\b({'|'.join(word for word in keyword.kwlist if word not in _LOGIC)})\b")
_MARK = "ǃ"  # a letter that makes an ordinary name of a keyword such as `lambda`


class FormulaError(ValueError):
    """Something is wrong with a formula. `quoted` puts the formula's text before the message."""

    is_quoted = False


def quoted(text: str, fault: object) -> FormulaError:
    shown = text if len(text) <= 240 else f"{text[:200]} ..."
    error = (type(fault) if isinstance(fault, FormulaError) else FormulaError)(
        f"the formula {shown!r} {fault}"
    )
    error.is_quoted = True
    return error


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown `name`."""
    known = list(known)
    lower = {each.lower(): each for each in reversed(known)}
    close = difflib.get_close_matches(name.lower(), lower, 1, 0.5)
    return f"did you mean {lower[close[0]]!r}?" if close else f"the choices are {', '.join(known) or 'none'}"


def normal_name(name: str) -> str:
    """As the parser spells it: Unicode has two forms of φ and of μ."""
    return unicodedata.normalize("NFKC", name)


def is_name(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and name not in _LOGIC and _MARK not in name


def as_text(what: str, formula: Any) -> str:
    """From text, a number or a SymPy expression."""
    if isinstance(formula, str):
        return formula
    if "sympy" in sys.modules and isinstance(formula, sys.modules["sympy"].Basic):
        from acfast.formulas.symbolic import text_of

        return text_of(formula)
    if isinstance(formula, numbers.Real):
        return repr(_checks.real(what, formula))
    raise TypeError(f"{what} must be text, a number or a SymPy expression, not {type(formula).__name__}")


def parse(text: str) -> ast.expr:
    if len(text) > LONGEST:
        raise quoted(text, f"has more than {LONGEST} characters; name some of its parts as terms")
    if "#" in text or "\0" in text:
        raise quoted(text, "cannot be read: a formula has no comments")
    source = _KEYWORDS.sub(rf"\1{_MARK}", " ".join(text.replace("^", "**").split()))
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        raise quoted(
            text, f"cannot be read: {error.msg}; a product needs its *, and a formula has no ="
        ) from None
    except (RecursionError, MemoryError, ValueError):
        raise quoted(text, "has too many terms; name some of its parts as terms") from None
    stack = [(tree, 1)]
    while stack:
        part, depth = stack.pop()
        if fault := _fault(part) or (depth > DEEPEST and f"is nested more than {DEEPEST} deep"):
            raise quoted(text, fault)
        if isinstance(part, ast.Name):
            part.id = part.id.removesuffix(_MARK)
        # A long sum is a deep tree to the parser, but no deeper than its terms to a reader.
        children = (child for child in ast.iter_child_nodes(part) if isinstance(child, ast.expr))
        stack += [(child, depth + (child is not getattr(part, "left", None))) for child in children]
    return tree


def _fault(part: ast.expr) -> str | None:
    match part:
        case ast.Compare(ops=[_, _, *_]) | ast.BoolOp() | ast.IfExp():
            return "must write conditions as (a < x) & (x < b), with | for 'or', or where(test, yes, no)"
        case ast.Constant(value=value) if type(value) not in (int, float):
            return f"holds {value!r}, which is not a real number"
        case ast.Constant() | ast.Name() | ast.Call(func=ast.Name(), keywords=[]):
            return None
        case ast.BinOp(op=op) | ast.UnaryOp(op=op) | ast.Compare(ops=[op]) if type(op) in OPERATORS:
            return None
    return "may hold only numbers, + - * / % ^ < <= > >= & |, and plain calls such as tanh(x)"


def names_in(tree: ast.expr) -> tuple[list[str], list[str]]:
    """Those that stand for values, and those that are called."""
    called = {part.func for part in ast.walk(tree) if isinstance(part, ast.Call)}
    names = [part for part in ast.walk(tree) if isinstance(part, ast.Name)]
    return [part.id for part in names if part not in called], [part.id for part in names if part in called]


def evaluate(
    tree: ast.expr,
    leaf: Callable[[str | float], Any],
    call: Callable[[str, list[ast.expr]], Any],
    operators: Mapping[str, Callable[..., Any]],
) -> Any:
    """The value of `tree`, given that of each name or number, and of each call from the trees of its arguments."""
    chain = []
    while isinstance(tree, ast.BinOp):
        chain.append(tree)
        tree = tree.left
    match tree:
        case ast.Name(id=name):
            value = leaf(name)
        case ast.Constant(value=number):
            value = leaf(float(str(number)))  # an integer that is too large becomes infinite
        case ast.Call(func=ast.Name(id=name), args=arguments):
            value = call(name, arguments)
        case ast.UnaryOp(op=op, operand=operand):
            value = operators[OPERATORS[type(op)]](evaluate(operand, leaf, call, operators))
        case ast.Compare(left=left, ops=[test], comparators=[right]):
            value = operators[OPERATORS[type(test)]](
                *(evaluate(x, leaf, call, operators) for x in (left, right))
            )
    for link in reversed(chain):
        value = operators[OPERATORS[type(link.op)]](value, evaluate(link.right, leaf, call, operators))
    return value
