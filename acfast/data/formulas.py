"""Functions given as text, such as `tanh((x - 0.5) / eps)`."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from acfast.formulas import syntax
from acfast.formulas.values import FUNCTIONS, OPERATORS, tensor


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
        tree, known = syntax.parse(self.text), [*self.variables, "pi", *self.constants]
        for names, allowed in zip(syntax.names_in(tree), (known, FUNCTIONS), strict=True):
            for name in (name for name in names if name not in map(syntax.normal_name, allowed)):
                choices = f"{', '.join(known)} and calls of {', '.join(FUNCTIONS)}"
                raise syntax.quoted(self.text, f"uses {name!r}, but may use only {choices}")
        object.__setattr__(self, "variables", tuple(self.variables))
        object.__setattr__(self, "_tree", tree)

    def __reduce__(self) -> tuple[Any, ...]:
        """The tree of a long sum is too deep to pickle."""
        return type(self), (self.text, self.variables, self.constants)

    def __call__(self, *values: Any) -> Tensor:
        given = {"pi": math.pi, **self.constants, **dict(zip(self.variables, values, strict=False))}
        names = {syntax.normal_name(name): value for name, value in given.items()}

        def leaf(name: str | float) -> Any:
            if isinstance(name, str) and name not in names:
                raise syntax.quoted(self.text, f"uses {name}, but there is no such axis")
            return names[name] if isinstance(name, str) else name

        def call(name: str, arguments: list[ast.expr]) -> Any:
            return FUNCTIONS[name](*(syntax.evaluate(each, leaf, call, OPERATORS) for each in arguments))

        try:
            result = tensor(syntax.evaluate(self._tree, leaf, call, OPERATORS))
        except (ArithmeticError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise syntax.quoted(self.text, f"cannot be evaluated: {reason}") from None
        if not isinstance(result, Tensor):
            return result
        tensors = [value for value in values if isinstance(value, Tensor)]
        return torch.broadcast_tensors(result.to(tensors[-1].device), *tensors)[0] if tensors else result
