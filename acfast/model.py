"""A model as a user types it: a free energy, and the rates of its fields."""

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from acfast import _checks
from acfast._arrays import as_tensor
from acfast._output import PathLike
from acfast.formulas import syntax
from acfast.formulas.discretisation import least_axes
from acfast.formulas.translation import AXES, Definition, fields_of, members_of

MOST_FIELDS, MOST_EQUILIBRIA, MOST_NAMES = 64, 24, 1000
KEYWORDS = ("rates", "energy", "terms", "parameters", "coefficients", "functions", "equilibria")


class Model:
    """Fields that evolve by formulas. acfast derives the equations from the energy, compiles them and solves them.

    A formula is text, a number or a SymPy expression. `docs/models.md` is the reference.

    Args:
        rates: For each field, its time derivative. The key `"n[4]"` gives four like fields, `n1` to `n4`.
        energy: The free energy density, whose variational derivative by a field `c` is `mu(c)`.
        terms: Named parts of formulas, which may use each other and `t`.
        parameters: Numbers, or arrays of the batch shape.
        coefficients: Arrays of the grid's shape, with or without batch axes.
        functions: Torch callables, which formulas call by name on whole fields of the shape `(members, *grid.shape)`.
        equilibria: Fields without a rate. At every point and instant, each makes its formula zero.
    """

    rates: Mapping[str, str]
    energy: str | None
    terms: Mapping[str, str]
    parameters: Mapping[str, Any]
    coefficients: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]
    equilibria: Mapping[str, str]

    def __init__(
        self,
        rates: Mapping[str, Any],
        energy: Any = None,
        *,
        terms: Mapping[str, Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        coefficients: Mapping[str, Any] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        equilibria: Mapping[str, Any] | None = None,
    ) -> None:
        self.rates = _checked("rates", rates, syntax.as_text)
        self.energy = None if energy is None else syntax.as_text("energy", energy)
        self.terms = _checked("terms", terms, syntax.as_text)
        self.parameters = _checked("parameters", parameters, _numbers)
        self.coefficients = _checked("coefficients", coefficients, _numbers)
        self.functions = _checked("functions", functions, _callable)
        self.equilibria = _checked("equilibria", equilibria, syntax.as_text)
        self._check_names()
        least_axes(self.definition)

    @staticmethod
    def load(path: PathLike) -> "Model":
        """The model in a TOML file, or the one of that name among those that acfast ships."""
        from acfast.data.model_files import read_model

        return read_model(path)

    @property
    def evolving(self) -> tuple[str, ...]:
        """The fields that have a rate."""
        return fields_of(list(self.rates))

    @property
    def fields(self) -> tuple[str, ...]:
        """Those, and then the equilibria."""
        return *self.evolving, *fields_of(list(self.equilibria))

    @property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """The fields of each key such as `"n[4]"`, by the name `n`."""
        return dict(members_of(key) for key in (*self.rates, *self.equilibria) if key.endswith("]"))

    @property
    def definition(self) -> Definition:
        rates, terms, equilibria = (tuple(part.items()) for part in (self.rates, self.terms, self.equilibria))
        names = map(tuple, (self.parameters, self.coefficients, self.functions))
        return Definition(rates, self.energy, terms, equilibria, *names)

    def with_parameters(self, /, **values: Any) -> "Model":
        """The same model with other values for some parameters. It needs no compiling."""
        for name in values.keys() - self.parameters.keys():
            raise ValueError(f"the model has no parameter {name!r}; {syntax.nearest(name, self.parameters)}")
        return self._with(values)

    def replace(self, **keywords: Any) -> "Model":
        """A model with those keywords of `Model` in the place of its own."""
        return Model(**{name: getattr(self, name) for name in KEYWORDS} | keywords)

    def _with(self, parameters: Mapping[str, Any]) -> "Model":
        return self.replace(parameters={**self.parameters, **parameters})

    def __repr__(self) -> str:
        given = ((name, getattr(self, name)) for name in KEYWORDS)
        return f"Model({', '.join(f'{name}={_brief(value)}' for name, value in given if value)})"

    def _repr_latex_(self) -> str | None:
        """The derived equations, for a notebook."""
        from acfast.formulas.symbolic import latex_of

        return latex_of(self.definition)

    def _check_names(self) -> None:
        if not self.rates:
            raise ValueError("rates must give the time derivative of at least one field")
        for what, fields, most in (
            ("fields with a rate", self.evolving, MOST_FIELDS),
            ("equilibria", self.fields[len(self.evolving) :], MOST_EQUILIBRIA),
        ):
            if len(fields) > most:
                raise ValueError(f"a model may have at most {most} {what}, not {len(fields)}")
        names = [*self.fields, *self.groups, *self.terms, *self.parameters, *self.coefficients]
        for name in (*names, *self.functions):
            if not syntax.is_name(name):
                raise ValueError(
                    f"{name!r} is no name: use letters, digits and _, or a key such as 'n[4]' for fields"
                )
        for name, count in collections.Counter(map(syntax.normal_name, names)).items():
            if name in (*AXES, "t"):
                role = "the time" if name == "t" else "a coordinate"
                raise ValueError(f"the name {name!r} stands for {role} in every formula; choose another")
            if count > 1:
                raise ValueError(
                    f"the name {name!r} is given twice among fields, terms, parameters and coefficients"
                )


def _checked(what: str, entries: Any, check: Callable[[str, Any], Any]) -> Mapping[str, Any]:
    if not isinstance(entries := {} if entries is None else entries, Mapping):
        raise TypeError(f"{what} must be a dict by name, not {type(entries).__name__}")
    if len(entries) > MOST_NAMES:
        raise ValueError(f"{what} may have at most {MOST_NAMES} entries, not {len(entries)}")
    return {str(name): check(f"{what}[{str(name)!r}]", x) for name, x in entries.items()}


def _numbers(what: str, value: Any) -> Any:
    """A tensor stays itself, so that each run reads its present values."""
    if isinstance(value, str):
        raise TypeError(f"{what} must be a number or an array, not text; a formula belongs among the terms")
    if not isinstance(value, torch.Tensor) and not _checks.is_sequence(value):
        return _checks.real(what, value)
    value = value if isinstance(value, torch.Tensor) else np.asanyarray(value)
    as_tensor(what, value)
    return value


def _callable(what: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(
            f"{what} must be a function of tensors, not {type(value).__name__}; a formula is a term"
        )
    return value


def _brief(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{name!r}: {_brief(entry)}' for name, entry in value.items())}}}"
    if math.prod(shape := tuple(getattr(value, "shape", ()))) > 4:
        return f"<array of shape {shape}>"
    return f"<{getattr(value, '__name__', type(value).__name__)}>" if callable(value) else repr(value)


def require_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise TypeError(
            f"equation must be a Model, an AllenCahn or a CahnHilliard, not {type(model).__name__}"
        )
    return model
