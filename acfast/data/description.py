"""Grids and equations as plain data, ready for JSON, and back again."""

import dataclasses
from typing import Any, NoReturn

from acfast.data.formulas import Formula
from acfast.equations import AllenCahn, CahnHilliard, Equation
from acfast.grid import Dirichlet, Grid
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


def describe_equation(equation: Equation) -> Description:
    """All of `equation`, except for parameters that differ among members, which are None."""
    names = {kind: name for name, kind in EQUATIONS.items()}
    name = names.get(type(equation), "python")
    data: Description = {"equation": name, "potential": _describe_potential(equation.potential)}
    for parameter in PARAMETERS:
        value = getattr(equation, parameter)
        data[parameter] = (
            None if getattr(value, "ndim", 0) else float(value.item() if hasattr(value, "item") else value)
        )
    if type(equation) is AllenCahn:
        source = None if equation.source is None else _describe_function(equation.source)
        data |= {"source": source, "conserve": equation.conserve}
    return data


def read_equation(data: Description, **parameters: Any) -> Equation:
    """The equation that `data` describes. `parameters` take the place of its `eps` and `mobility`."""
    arguments = {name: data[name] for name in (*PARAMETERS, "conserve") if name in data} | parameters
    if data.get("source"):
        arguments["source"] = _read_function("source", data["source"])
    return EQUATIONS.get(data["equation"], MissingEquation)(
        potential=_read_potential(data["potential"]), **arguments
    )


def differences(old: Description, new: Description) -> str:
    """The settings in which two descriptions differ, in words. Empty if they agree."""
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return "; ".join(f"{name} is {old.get(name)} there and {new.get(name)} here" for name in names)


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
