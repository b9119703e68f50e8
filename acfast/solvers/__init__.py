"""Time integration."""

from acfast.solvers.simulation import SolverError, simulate

__all__ = ["SolverError", "simulate"]
