"""Grids and models as plain data, ready for JSON, and back again."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

from acfast.data.formulas import Formula
from acfast.equations import AllenCahn, CahnHilliard, Equation
from acfast.grid import Dirichlet, Grid
from acfast.model import Model
from acfast.potentials import BulkEnergy, DoubleWell, FloryHuggins, Polynomial, Potential

Description = dict[str, Any]

EQUATIONS: dict[str, type[Equation]] = {"allen-cahn": AllenCahn, "cahn-hilliard": CahnHilliard}
PARAMETERS = ("eps", "mobility")


@dataclasses.dataclass(frozen=True)
class MissingFunction:
    """Stands in for a Python function, of which a file keeps only the name."""

    role: str
    name: str

    def __call__(self, *_: Any) -> NoReturn:
        raise ValueError(
            f"the {self.role} of this run was the Python function {self.name}, which a file cannot hold; "
            "to go on, give the equation again in Python, as in acfast.data.resume(path, t_end, equation=...)"
        )


class MissingEquation(Equation):
    """Stands in for an equation of the user's own class."""

    def mobility_operator(self, k2: Any) -> NoReturn:
        MissingFunction("equation", "mobility_operator")()


def describe_grid(grid: Grid) -> Description:
    return {
        "shape": list(grid.shape),
        "bounds": [list(ends) for ends in grid.bounds],
        "spacing": list(grid.spacing),
        "bc": [[bc.low, bc.high] if isinstance(bc, Dirichlet) else bc for bc in grid.bc],
        "spectral": grid.spectral,
    }


def read_grid(data: Description) -> Grid:
    bc = [bc if isinstance(bc, str) else Dirichlet(*bc) for bc in data["bc"]]
    spectral = data.get("spectral", False)
    grid = Grid(data["shape"], data["bounds"], bc, spectral=spectral)
    if list(grid.spacing) == data["spacing"]:  # the bounds of a grid made from its spacing are rounded
        return grid
    return Grid(data["shape"], bc=bc, spacing=data["spacing"], spectral=spectral)


def describe_equation(equation: Model) -> Description:
    """All of `equation` but its arrays: a parameter that differs among members is None, and a coefficient a name."""
    parameters = {
        name: None if getattr(value, "ndim", 0) else float(value.item() if hasattr(value, "item") else value)
        for name, value in equation.parameters.items()
    }
    if not isinstance(equation, Equation):
        model = {
            "rates": dict(equation.rates),
            "energy": equation.energy,
            "terms": dict(equation.terms),
            "equilibria": dict(equation.equilibria),
            "parameters": parameters,
            "coefficients": list(equation.coefficients),
            "functions": {name: _describe_function(each) for name, each in equation.functions.items()},
        }
        return {"equation": "model", "model": model}
    names = {kind: name for name, kind in EQUATIONS.items()}
    name = names.get(type(equation), "python")
    data: Description = {"equation": name, "potential": _describe_potential(equation.potential)}
    data |= parameters
    data.setdefault("mobility", equation.mobility)  # a formula is no parameter
    if type(equation) is AllenCahn:
        source = None if equation.source is None else _describe_function(equation.source)
        data |= {"source": source, "conserve": equation.conserve}
    return data


def parameter_names(data: Description) -> list[str]:
    if "model" in data:
        return list(data["model"]["parameters"])
    return [name for name in PARAMETERS if not isinstance(data.get(name), str)]


def coefficient_names(data: Description) -> list[str]:
    return data["model"]["coefficients"] if "model" in data else []


def without_values(data: Description) -> Description:
    """`data` with None for every parameter, as if all of them differed among members."""
    blanks = dict.fromkeys(parameter_names(data))
    return data | ({"model": data["model"] | {"parameters": blanks}} if "model" in data else blanks)


def with_functions(old: Description, new: Description) -> Description:
    """`old`, with those of `new` in the place of its Python functions, of which it knows only the names."""

    def replaced(old: Description, new: Description) -> Description:
        lost = [key for key, value in old.items() if isinstance(value, dict) and "python" in value]
        return old | {key: new[key] for key in lost if new.get(key)}

    if "model" in old and "model" in new:
        functions = replaced(old["model"]["functions"], new["model"]["functions"])
        return old | {"model": old["model"] | {"functions": functions}}
    return replaced(old, new)


def read_equation(data: Description, arrays: Mapping[str, Any] | None = None) -> Any:
    """The model that `data` describes. `arrays` are its coefficients, and take the place of its parameters."""
    arrays = arrays or {}
    if (model := data.get("model")) is not None:
        return Model(
            **{key: model[key] for key in ("rates", "energy", "terms", "equilibria")},
            parameters={name: arrays.get(name, value) for name, value in model["parameters"].items()},
            coefficients={name: arrays[name] for name in model["coefficients"]},
            functions={
                name: _read_function(f"function {name!r}", each) for name, each in model["functions"].items()
            },
        )
    arguments = {name: data[name] for name in (*PARAMETERS, "conserve") if name in data} | dict(arrays)
    if data.get("source"):
        arguments["source"] = _read_function("source", data["source"])
    return EQUATIONS.get(data["equation"], MissingEquation)(
        potential=_read_potential(data["potential"]), **arguments
    )


def differences(old: Description, new: Description) -> str:
    """The settings in which two descriptions differ, in words. Empty if they agree."""
    if old.get("model") and new.get("model"):
        old, new = _flat(old), _flat(new)
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return "; ".join(f"{name} is {old.get(name)} there and {new.get(name)} here" for name in names)


def _flat(data: Description) -> Description:
    """With an entry for each formula and parameter of the model, so that a message quotes only what differs."""
    flat = {key: value for key, value in data.items() if key != "model"}
    for key, value in data["model"].items():
        if isinstance(value, dict):
            flat |= {f"{key}[{name!r}]": entry for name, entry in value.items()}
        else:
            flat[f"the model's {key}"] = sorted(value) if isinstance(value, list) else value
    return flat


def _describe_potential(potential: BulkEnergy) -> Description:
    match potential:
        case DoubleWell():
            return {"wells": list(potential.wells), "height": potential.height}
        case Polynomial():
            return {"coefficients": list(potential.coefficients)}
        case FloryHuggins():
            return {"theta": potential.theta, "theta_c": potential.theta_c}
        case Potential():
            return _describe_function(potential.F)
    return _describe_function(potential)


def _read_potential(data: Description) -> BulkEnergy:
    for key, kind in {"wells": DoubleWell, "coefficients": Polynomial, "theta": FloryHuggins}.items():
        if key in data:
            return kind(**data)
    return Potential(_read_function("potential", data))


def _describe_function(function: Any) -> Description:
    if isinstance(function, Formula):
        return {
            "formula": function.text,
            "variables": list(function.variables),
            "constants": dict(function.constants),
        }
    if isinstance(function, MissingFunction):
        return {"python": function.name}
    return {"python": getattr(function, "__qualname__", type(function).__qualname__)}


def _read_function(role: str, data: Description) -> Formula | MissingFunction:
    if "formula" in data:
        return Formula(data["formula"], data["variables"], data["constants"])
    return MissingFunction(role, data["python"])
