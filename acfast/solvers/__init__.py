"""Time integration and equilibria."""

from acfast.phases import resolving_shape
from acfast.solvers.failure import SolverError
from acfast.solvers.frames import frame_times
from acfast.solvers.schemes import SCHEMES
from acfast.solvers.simulation import DEFAULT_RTOL, simulate, trajectory
from acfast.solvers.steady import steady_state

__all__ = [
    "DEFAULT_RTOL",
    "SCHEMES",
    "SolverError",
    "frame_times",
    "resolving_shape",
    "simulate",
    "steady_state",
    "trajectory",
]
