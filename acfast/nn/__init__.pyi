from . import iinn as iinn
from . import pinn as pinn
from . import scadnn as scadnn
from .models import Model as Model
from .models import load as load
from .training import TrainingError as TrainingError
from .training import fit as fit
