"""The flags that several subcommands share, and the objects that they describe."""

import argparse
import dataclasses
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import acfast as ac

if TYPE_CHECKING:
    from acfast.equations import Equation
    from acfast.potentials import BulkEnergy

FAMILIES = "noise, smooth, droplets, interface, sinusoid, phases or blurred"
MODELS = sorted(path.stem for path in Path(ac.__file__).parent.glob("models/*.toml"))

_NEURAL = ("train", "rollout")
_BUILT_IN = ("equation", "eps", "mobility", "potential", "source", "conserve")
_POTENTIALS = (
    "double-well[:LOW:HIGH[:HEIGHT]], polynomial:C0:C1:..., flory-huggins:THETA:THETA_C or a formula in u"
)


def add_grid(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("grid").add_argument
    add(
        "--shape",
        type=int,
        nargs="+",
        metavar="N",
        help="points on each of 1 to 3 axes (default: enough for the interfaces)",
    )
    add(
        "--ndim",
        type=int,
        choices=[1, 2, 3],
        help="the number of axes, if nothing else tells it (default: 2)",
    )
    add(
        "--bounds",
        type=float,
        nargs="+",
        metavar="X",
        help="low and high, once or for each axis (default: 0 1)",
    )
    add("--spacing", type=float, nargs="+", metavar="DX", help="instead of bounds, once or for each axis")
    add(
        "--bc",
        nargs="+",
        help="periodic (default), neumann, dirichlet or dirichlet:LOW:HIGH, once or for each axis",
    )
    add("--spectral", action=argparse.BooleanOptionalAction, help="exact derivatives instead of differences")


def add_equation(
    parser: argparse.ArgumentParser, *, eps_range: bool = False, per_member: bool = False, models: bool = True
) -> None:
    """A command that takes no general `models` hides their flags, and `load_model` is not for it."""
    add = parser.add_argument_group("equation").add_argument
    each = ", or one for each member" if per_member else ""
    model = f"instead of --equation and its flags: a TOML file, or one of {', '.join(MODELS)}"
    add("--model", dest="model_file", metavar="FILE|NAME", help=model if models else argparse.SUPPRESS)
    add(
        "--set",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help=f"a parameter of the model{', or A,B,C for one in each member' * per_member}"
        if models
        else argparse.SUPPRESS,
    )
    parser.set_defaults(file=None)
    add("--equation", choices=["allen-cahn", "cahn-hilliard"], help="(default: allen-cahn)")
    eps = "sets the gradient energy, and is the width of an interface for the default potential"
    eps += "; or LOW HIGH to draw it from" if eps_range else each
    add("--eps", type=float, nargs="+" if eps_range or per_member else None, help=eps)
    mobility = f"a number{each}, or a formula in u (default: 1)"
    add("--mobility", type=_number_or_text, nargs="+" if per_member else None, metavar="M", help=mobility)
    add("--potential", metavar="F", help=f"{_POTENTIALS} (default: double-well)")
    add("--source", metavar="FORMULA", help="added to u_t, in t, x, y and z")
    add("--conserve", action=argparse.BooleanOptionalAction, help="keep the mean of u in Allen-Cahn")


def add_initial(parser: argparse.ArgumentParser, default: str | None = "noise", models: bool = True) -> None:
    add = parser.add_argument_group("initial field").add_argument
    add(
        "--initial",
        action="append",
        nargs="+" if models else None,
        metavar="[FIELD=]START" if models else "START",
        help=f"{FAMILIES}, with options as in noise:mean=0.2,amplitude=0.05; a formula in x, y, z, the parameters "
        "and an equation's width; or a file: .npy, .npz, .mat, .png, .tif, .jpg or a saved run"
        + f" (default: {'those of the model file, or else ' * models}{default})"
        * bool(default),
    )
    add("--variable", metavar="NAME", help="which array of a .mat or .npz")
    add(
        "--values",
        choices=["keep", "stretch"],
        help="use a file's values as they are, or from phase to phase",
    )
    add("--threshold", type=float, metavar="LEVEL", help="or split them into the two phases at this level")
    add("--batch", type=int, help="the number of trajectories (default: one, with no batch axis)")
    add_draws(add)


def add_draws(add: Any) -> None:
    add("--seed", type=int, help="(default: 0)")
    add("--dtype", choices=["float32", "float64"], help="(default: float32)")


def add_stepping(parser: argparse.ArgumentParser) -> Any:
    """Returns the group's `add_argument`."""
    group = parser.add_argument_group("time")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--t-end", type=float, metavar="T", help="the time to stop at")
    add(
        "--save-every",
        type=float,
        metavar="T",
        help="the time between frames (default: the first and last only)",
    )
    either("--dt", type=float, help="a fixed step (default: steps adapt to rtol)")
    either("--rtol", type=float, help="the error allowed in an adaptive step (default: 1e-4)")
    add("--scheme", help="auto (default), imex-euler, rkc2, ars222, ars443, etdrk4, sdirk3 or stabilised")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:1 and so on")
    return add


def add_output(
    parser: argparse.ArgumentParser, what: str = "the HDF5 file to write", required: bool = True
) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, required=required, help=what)
    add("--overwrite", action="store_true", help="replace it if it exists")


def given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the flags `names` that have a value."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def load_model(options: argparse.Namespace, *names: str) -> None:
    """Reads `--model` into `options.file`. Its `[run]` fills those of the flags `names` that were left out."""
    from acfast.data.model_files import read_model_file

    if options.model_file is not None:
        options.file = read_model_file(options.model_file)
        stepping = ("dt", "rtol") if given(options, "dt", "rtol") else ()
        for name in options.file.run.keys() & set(names) - {*given(options, *names), *stepping}:
            setattr(options, name, options.file.run[name])


def model(options: argparse.Namespace, base: "ac.Model | None" = None) -> "ac.Model":
    """The model of the flags. What they leave open is as in `base`."""
    from acfast.equations import Equation

    base = options.file.model if options.file else base
    if base is None or isinstance(base, Equation):
        return equation(options, base)
    if stray := next(iter(given(options, *_BUILT_IN)), None):
        parameters = f"; --set NAME=VALUE changes its {', '.join(base.parameters)}" * bool(base.parameters)
        raise ValueError(f"--{stray} does not apply to a model of formulas{parameters}")
    return base.with_parameters(**_assignments(options))


def equation(options: argparse.Namespace, base: "ac.Model | None" = None) -> "Equation":
    """The Allen-Cahn or Cahn-Hilliard equation of the flags. What they leave open is as in `base`."""
    from acfast.data.description import EQUATIONS, PARAMETERS
    from acfast.equations import Equation

    if options.model_file is not None or not isinstance(base, Equation | None):
        raise ValueError(
            f"acfast {options.command} takes only allen-cahn and cahn-hilliard, not a model of formulas"
        )
    settings = {name: _once_or_each(value) for name, value in given(options, *PARAMETERS).items()}
    if isinstance(each := settings.get("mobility"), list) and any(isinstance(value, str) for value in each):
        raise ValueError("--mobility takes numbers, or one formula in quotes")
    if options.command in _NEURAL and isinstance(settings.get("mobility", base and base.mobility), str):
        raise ValueError(f"acfast {options.command} takes only a mobility that is a number")
    for name, value in _assignments(options).items():
        if name not in PARAMETERS or name in settings:
            raise ValueError(
                f"--set {name}: without --model, the parameters are eps and mobility, each given once"
            )
        settings[name] = value
    settings |= given(options, "conserve")
    if options.potential is not None:
        settings["potential"] = _potential(options.potential)
    if options.source is not None:
        settings["source"] = _source(options.source, settings.get("eps", base and base.eps))
    elif (
        base and options.equation != "cahn-hilliard" and "eps" in settings and (text := _source_in_eps(base))
    ):
        settings["source"] = _source(text, settings["eps"])
    kind = EQUATIONS[options.equation] if options.equation else type(base) if base else ac.AllenCahn
    offered = [field.name for field in dataclasses.fields(kind)]
    if unknown := [name for name in settings if name not in offered]:
        raise ValueError(f"--{unknown[0]} is only for allen-cahn")
    if base is None and "eps" not in settings:
        raise ValueError("--eps is required" + ", or --model" * (options.command not in _NEURAL))
    return kind(**{name: getattr(base, name) for name in offered if hasattr(base, name)} | settings)


def grid(
    options: argparse.Namespace,
    model: "ac.Model",
    base: "ac.Grid | None" = None,
    shape: tuple[int, ...] | None = None,
    bounds: Any = None,
) -> "ac.Grid":
    """The grid of the flags, of this `shape` if one is given.

    What they leave open is as in `base`, or in the model file, or else these `bounds` and a shape that suits the model.
    """
    from acfast.data.model_files import read_boundary

    table = dict(options.file.grid) if options.file else {}
    if base:
        rounded = ac.Grid(base.shape, base.bounds).spacing != base.spacing
        table = {
            name: getattr(base, name)
            for name in ("shape", "spacing" if rounded else "bounds", "bc", "spectral")
        }
    lengths = {name: table.pop(name) for name in ("bounds", "spacing") if name in table} or {"bounds": bounds}
    if options.bounds or options.spacing:
        numbers = options.bounds or []
        pairs = [numbers[i : i + 2] for i in range(0, len(numbers), 2)]
        lengths = {"bounds": _once_or_each(pairs) or None, "spacing": _once_or_each(options.spacing)}
    table |= lengths | given(options, "spectral")
    if options.bc:
        table["bc"] = _once_or_each(list(map(read_boundary, options.bc)))
    usual = table.pop("shape", None)
    if usual and options.ndim and len(set(usual)) == 1 and not base:
        usual = usual[:1]
    shape = shape or options.shape or usual or _suitable_shape(options, model, table)
    if options.ndim and len(shape) != options.ndim:
        shape = tuple(shape) * options.ndim
        if len(shape) != options.ndim:
            raise ValueError(f"--shape must have one number, or the {options.ndim} of --ndim")
    return ac.Grid(shape, **table)


def _suitable_shape(options: argparse.Namespace, model: "ac.Model", table: dict[str, Any]) -> tuple[int, ...]:
    """That of the model's coefficients, or one that resolves an equation's interfaces."""
    from acfast.equations import Equation
    from acfast.phases import resolving_shape

    if not isinstance(model, Equation):
        if model.coefficients:
            return min((values.shape for values in model.coefficients.values()), key=len)[
                -(ndim(options) or 3) :
            ]
        raise ValueError("the model has no grid; give --shape, or a shape under [grid]")
    if table.get("spacing") is not None:
        raise ValueError("--spacing needs --shape")
    box = ac.Grid([1] * (ndim(options) or _axes_in_formulas(options)), **table)
    shape = resolving_shape(model, [high - low for low, high in box.bounds])
    if math.prod(shape) > 2**40:
        raise ValueError(
            f"interfaces this thin need the shape {shape} on {box.bounds}; are --bounds in the units of --eps?"
        )
    return shape


def ndim(options: argparse.Namespace) -> int | None:
    """The number of axes, if a flag tells it."""
    listed = max(len(options.bounds or []) // 2, len(options.spacing or []), len(options.bc or []))
    return options.ndim or len(options.shape or []) or (listed if listed > 1 else None)


def amended(options: argparse.Namespace, old: "ac.Model", where: "ac.Grid") -> "tuple[Equation, ac.Grid]":
    """The equation and grid of a file, with the flags that were given applied. A new shape keeps the spacing."""
    if (ndim(options) or where.ndim) != where.ndim:
        raise ValueError(f"the file's grid has {where.ndim} axes, but the flags describe {ndim(options)}")
    if options.shape and tuple(options.shape) != where.shape:
        where = ac.Grid(options.shape, bc=where.bc, spacing=where.spacing, spectral=where.spectral)
    new = equation(options, old)
    return new, grid(options, new, where)


def _assignments(options: argparse.Namespace) -> dict[str, Any]:
    values = {}
    for text in options.set or []:
        name, _, numbers = text.partition("=")
        try:
            values[name.strip()] = _once_or_each([float(number) for number in numbers.split(",")])
        except ValueError:
            raise ValueError(
                f"--set takes NAME=NUMBER, or NAME=A,B,C for several members, not {text!r}"
            ) from None
    return values


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _source(text: str, eps: Any) -> "ac.data.Formula":
    constants = {"eps": eps} if "eps" in text and isinstance(eps, float) else {}
    return ac.data.Formula(text, ("t", "x", "y", "z"), constants)


def _source_in_eps(saved: "Equation") -> str | None:
    """The text of a source that `--source` wrote in terms of eps, and that must follow a new one."""
    source: Any = getattr(saved, "source", None)
    follows = isinstance(saved.eps, float) and getattr(source, "constants", None) == {"eps": saved.eps}
    return source.text if follows else None


def _axes_in_formulas(options: argparse.Namespace) -> int:
    initial = getattr(options, "initial", None)
    names = re.findall(r"\b[xyz]\b", f"{initial} {options.source}")
    least = 1 if re.search(r"\b[xyz]\b", f"{initial}") else 2
    return max([least, *("xyz".index(name) + 1 for name in names)])


def _once_or_each(values: Any) -> Any:
    return values[0] if isinstance(values, list) and len(values) == 1 else values


def _numbers(flag: str, text: str, form: str) -> list[float]:
    try:
        return [float(x) for x in text.split(":")[1:]]
    except ValueError:
        raise ValueError(f"{flag} must be {form}, not {text!r}") from None


def _potential(text: str) -> "BulkEnergy":
    match text.partition(":")[0], _numbers("--potential", text, _POTENTIALS):
        case "double-well", []:
            return ac.DoubleWell()
        case "double-well", [low, high, *height] if len(height) < 2:
            return ac.DoubleWell((low, high), *height)
        case "polynomial", [_, *_] as coefficients:
            return ac.Polynomial(coefficients)
        case "flory-huggins", [theta, theta_c]:
            return ac.FloryHuggins(theta, theta_c)
        case formula, [] if re.search(r"\bu\b", formula):
            return ac.Potential(ac.data.Formula(formula, ("u",)))
    raise ValueError(f"--potential must be {_POTENTIALS}, not {text!r}")
