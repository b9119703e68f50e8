"""The built-in equations. They are models, of a form that tuned kernels run unless their mobility is a formula."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from acfast import _checks, potentials
from acfast.formulas import syntax
from acfast.model import Model
from acfast.potentials import BulkEnergy, require_potential


def _positive(name: str, value: Any) -> Any:
    """A number, or one for each member of a batch."""
    if not isinstance(value, torch.Tensor):
        if not _checks.is_sequence(value):
            return _checks.positive(name, value)
        value = np.asarray(value)
    for number in value.reshape(-1).tolist():
        _checks.positive(name, number)
    return value


@dataclass(frozen=True)
class Equation(Model, abc.ABC):
    """A gradient flow `u_t = -M g(-Δ) μ` of the energy, with `μ = F'(u) - ε² Δu`. A new one gives only `g`.

    Args:
        eps: ε, which sets the width of an interface. A number, or an array of the batch shape.
        mobility: M, likewise; or a formula in `u`.
        potential: F.
    """

    eps: float | torch.Tensor | np.ndarray
    mobility: Any = 1.0
    potential: BulkEnergy = potentials.DEFAULT

    def __post_init__(self) -> None:
        for name, value in self.parameters.items():
            object.__setattr__(self, name, _positive(name, value))
        require_potential(self.potential)
        if isinstance(self.mobility, str):
            self.replace()  # checks the formula

    # As a model.

    evolving = fields = ("u",)
    coefficients = equilibria = groups = dict[str, Any]()  # noqa: RUF012

    def __getattr__(self, name: str) -> Any:
        if name not in ("rates", "energy", "terms", "functions"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._formulas[name]

    @property
    def parameters(self) -> dict[str, Any]:  # type: ignore[override]
        return {"eps": self.eps} | ({} if isinstance(self.mobility, str) else {"mobility": self.mobility})

    @functools.cached_property
    def _formulas(self) -> dict[str, Any]:
        bulk = self.potential.formula
        return {
            "energy": f"{bulk or 'F(u)'} + eps^2/2*dot(grad(u), grad(u))",
            "terms": {"mobility": self.mobility} if isinstance(self.mobility, str) else {},
            "functions": ({} if bulk else {"F": self.potential}) | self._functions(),
            "rates": {"u": self._rate()},
        }

    def _functions(self) -> dict[str, Any]:
        return {}

    def _rate(self) -> str:
        raise TypeError(
            f"the mobility operator of {type(self).__name__} is no formula, so its mobility cannot be one"
        )

    def _with(self, parameters: Mapping[str, Any]) -> Model:
        return dataclasses.replace(self, **parameters)

    @abc.abstractmethod
    def mobility_operator(self, k2: torch.Tensor) -> torch.Tensor | float:
        """`g` at each eigenvalue of `-Δ`, or a number if it is constant. If `g(0) = 0`, the mean is conserved."""

    @property
    def conserves_mean(self) -> bool:
        return bool(self.mobility_operator(torch.zeros((), dtype=torch.float64, device="cpu")) == 0)


@dataclass(frozen=True)
class _OnFields:
    """A source as one of a model's functions, which get the time and the coordinates as whole fields."""

    source: Callable[..., Any]

    @property
    def variables(self) -> tuple[str, ...]:
        """The time, and the coordinates that the source is known to take."""
        if isinstance(text := getattr(self.source, "text", None), str):
            used = syntax.names_in(syntax.parse(text))[0]
            count = max((k for k, name in enumerate(self.source.variables, 1) if name in used), default=0)  # type: ignore[attr-defined]
        else:
            try:
                parameters = inspect.signature(self.source).parameters.values()
            except ValueError:
                return "t", "x"
            count = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        return ("t", "x", "y", "z")[: max(count, 2)]

    def __call__(self, t: torch.Tensor, *coords: torch.Tensor) -> torch.Tensor:
        if len(coords) != t.ndim - 1 and not hasattr(self.source, "text"):
            raise TypeError(
                f"within a formula, a source must name the {t.ndim - 1} coordinates that it takes"
            )
        members = []
        for k, time in enumerate(t.flatten(1)[:, 0].tolist()):
            values = torch.as_tensor(self.source(time, *(x[k].double() for x in coords)), dtype=torch.float64)
            if values.ndim >= t.ndim:
                raise TypeError("within a formula, a source must be the same for every member")
            members.append(values.to(t).expand(t.shape[1:]))
        return torch.stack(members)


@dataclass(frozen=True)
class AllenCahn(Equation):
    """`u_t = -M μ + S`, with `μ = F'(u) - ε² Δu`.

    Args:
        eps: ε, which sets the width of an interface. A number, or an array of the batch shape.
        mobility: M, likewise; or a formula in `u`.
        potential: F.
        source: `S(t, *coords)`, which returns a field, a batch of them, or a number.
        conserve: Whether the mean of `u_t` is taken out, so that `u` keeps its mean.
    """

    source: Callable[..., Any] | None = None
    conserve: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "conserve", _checks.flag("conserve", self.conserve))
        if self.source is not None and not callable(self.source):
            raise TypeError(f"source must be a function of (t, *coords), not {self.source!r}")

    def _functions(self) -> dict[str, Any]:
        return {"source": _OnFields(self.source)} if self.source else {}

    def _rate(self) -> str:
        return self.rate_with(self.source and f"source({', '.join(_OnFields(self.source).variables)})")

    def rate_with(self, source: str | None) -> str:
        """The rate as a formula, in which that text stands for any source."""
        less = f" - {source}" if source else ""
        force = f"(mu(u) - mean(mobility*mu(u){less})/mean(mobility))" if self.conserve else "mu(u)"
        return f"{source} - mobility*{force}" if source else f"-mobility*{force}"

    @property
    def conserves_mean(self) -> bool:
        return self.conserve

    def mobility_operator(self, k2: torch.Tensor) -> torch.Tensor | float:
        return k2.sign() if self.conserve else 1.0


@dataclass(frozen=True)
class CahnHilliard(Equation):
    """`u_t = M Δμ`, with `μ = F'(u) - ε² Δu`. Nothing flows through a wall, so `u` keeps its mean.

    With a mobility that is a formula, it is `u_t = ∇·(M ∇μ)`.
    """

    def _rate(self) -> str:
        return "div(mobility*grad(mu(u)))"

    @property
    def conserves_mean(self) -> bool:
        return True

    def mobility_operator(self, k2: torch.Tensor) -> torch.Tensor:
        return k2


def require_equation(equation: Any) -> Equation:
    if not isinstance(equation, Equation):
        raise TypeError(f"equation must be an AllenCahn or a CahnHilliard, not {type(equation).__name__}")
    return equation
