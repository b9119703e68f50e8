from . import backend as backend
from . import initial as initial
from . import ops as ops
from .data import load as load
from .equations import AllenCahn as AllenCahn
from .equations import CahnHilliard as CahnHilliard
from .grid import Dirichlet as Dirichlet
from .grid import Grid as Grid
from .potentials import DoubleWell as DoubleWell
from .potentials import FloryHuggins as FloryHuggins
from .potentials import Polynomial as Polynomial
from .potentials import Potential as Potential
from .solution import Solution as Solution
from .solvers import SolverError as SolverError
from .solvers import simulate as simulate

__version__: str
