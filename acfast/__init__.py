"""Fast, differentiable operators and solvers for the Allen-Cahn equation."""

import lazy_loader

# The names are listed in __init__.pyi. They load on first use, so that `acfast --help` need not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

__version__ = "0.4.0"
