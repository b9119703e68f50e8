from . import backend as backend
from . import data as data
from . import equations as equations
from . import fitting as fitting
from . import initial as initial
from . import nn as nn
from . import ops as ops
from . import phases as phases
from . import plot as plot
from . import potentials as potentials
from . import solvers as solvers
from .data import load as load
from .equations import AllenCahn as AllenCahn
from .equations import CahnHilliard as CahnHilliard
from .fitting import fit as fit
from .grid import Dirichlet as Dirichlet
from .grid import Grid as Grid
from .model import Model as Model
from .potentials import DoubleWell as DoubleWell
from .potentials import FloryHuggins as FloryHuggins
from .potentials import Polynomial as Polynomial
from .potentials import Potential as Potential
from .solution import Solution as Solution
from .solvers import SolverError as SolverError
from .solvers import simulate as simulate
from .solvers import steady_state as steady_state

__version__: str
