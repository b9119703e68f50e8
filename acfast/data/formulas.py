"""Functions given as text, such as `tanh((x - 0.5) / eps)`. simpleeval walks the text's syntax tree."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import simpleeval
import torch
from torch import Tensor
from torch.overrides import is_tensor_like


def _tensor(value: Any) -> Tensor:
    """Leaves alone whatever torch's functions take, such as an interval of time."""
    return value if is_tensor_like(value) else torch.tensor(value, dtype=torch.float64)


def _on_tensors(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *values: function(*map(_tensor, values))


def _as_number(test: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A test that gives 0 or 1, which can be subtracted where booleans cannot."""

    def number(a: Tensor, b: Tensor) -> Tensor:
        truth = test(a, b)
        return truth.to(torch.result_type(a, b)) if isinstance(truth, Tensor) else truth

    return _on_tensors(number)


def _real_power(base: Any, exponent: Any) -> Any:
    """NaN, as with tensors, where Python's numbers would turn complex."""
    power = base**exponent
    return math.nan if isinstance(power, complex) else power


_NAMES = "sin cos tan asin acos atan atan2 sinh cosh tanh atanh exp log log10 log1p sqrt hypot erf abs sign floor ceil"
FUNCTIONS = {name: _on_tensors(getattr(torch, name)) for name in _NAMES.split()} | {
    "sech": _on_tensors(lambda x: 1 / torch.cosh(x)),
    "min": _on_tensors(lambda *values: functools.reduce(torch.minimum, values)),
    "max": _on_tensors(lambda *values: functools.reduce(torch.maximum, values)),
    "where": _on_tensors(lambda test, yes, no: torch.where(test != 0, yes, no)),
}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: _real_power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: _as_number(torch.lt),
    ast.LtE: _as_number(torch.le),
    ast.Gt: _as_number(torch.gt),
    ast.GtE: _as_number(torch.ge),
    ast.BitAnd: _as_number(torch.logical_and),
    ast.BitOr: _as_number(torch.logical_or),
}
_SYNTAX = (ast.Expression, ast.Load, ast.Name, ast.Constant, ast.Call, ast.UnaryOp, ast.BinOp, ast.Compare)


@dataclass(frozen=True)
class Formula:
    """A torch function of `variables`, in that order. Unlike a Python function, it can be kept in a file.

    Args:
        text: Arithmetic, comparisons, `pi`, and calls of `FUNCTIONS`. Both `^` and `**` raise to a power.
        variables: The names of the arguments, such as `("t", "x", "y", "z")`. A call may leave out those
            at the end that the text does not use. The result has the shape to which the arguments
            broadcast, so a `t` of shape `(members, 1, ...)` gives each member its own time.
        constants: Further names, and their values.
    """

    is_pure: ClassVar[bool] = True
    """It reads nothing but its arguments, and changes none of them."""

    text: str
    variables: tuple[str, ...]
    constants: Mapping[str, float] = field(default_factory=dict, hash=False, repr=False)
    _tree: ast.expr = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        try:
            tree = ast.parse(self.text.replace("^", "**").strip(), mode="eval")
        except SyntaxError as error:
            raise ValueError(f"the formula {self.text!r} cannot be read: {error.msg}") from None
        for node in ast.walk(tree):
            if fault := self._fault(node):
                raise ValueError(f"the formula {self.text!r} {fault}")
            if isinstance(node, ast.Constant):  # integers would make 9^9^9 take for ever
                node.value = float(str(node.value))
        object.__setattr__(self, "variables", tuple(self.variables))
        object.__setattr__(self, "_tree", tree.body)

    def __call__(self, *values: Any) -> Tensor:
        names = {"pi": math.pi, **self.constants, **dict(zip(self.variables, values, strict=False))}
        try:
            result = _tensor(simpleeval.SimpleEval(_OPERATORS, FUNCTIONS, names).eval(self.text, self._tree))
            if not isinstance(result, Tensor):
                return result
            tensors = (value for value in values if isinstance(value, Tensor))
            return torch.broadcast_tensors(result.to(values[-1].device), *tensors)[0]
        except simpleeval.NameNotDefined as error:
            raise ValueError(
                f"the formula {self.text!r} uses {error.name}, but there is no such axis"
            ) from None
        except RecursionError:
            raise ValueError(f"the formula {self.text[:40]!r}... has too many terms") from None
        except (ArithmeticError, TypeError, simpleeval.InvalidExpression) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"the formula {self.text!r} cannot be evaluated: {reason}") from None

    def _fault(self, node: ast.AST) -> str | None:
        known = [*self.variables, "pi", *self.constants]
        match node:
            case ast.Name(id=name) if name not in known and name not in FUNCTIONS:
                return f"uses {name!r}, but may use only {', '.join(known)} and {', '.join(FUNCTIONS)}"
            case ast.Compare(ops=[_, _, *_]) | ast.BoolOp() | ast.IfExp():
                return "must write conditions as (a < x) & (x < b), with | for 'or', or where(test, yes, no)"
            case ast.Constant(value=value) if type(value) not in (int, float):
                return f"holds {value!r}, which is not a real number"
            case _ if type(node) not in (*_SYNTAX, *_OPERATORS):
                return "may hold only numbers, + - * / % ^ < <= > >= & |, and plain calls such as tanh(x)"
        return None
