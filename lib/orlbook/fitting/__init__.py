"""What every fitted function shares: devices, regression, networks and the training loop."""

from orlbook.fitting.encoder import Encoder
from orlbook.fitting.networks import MLP
from orlbook.fitting.regression import least_squares
from orlbook.fitting.supply import supplied
from orlbook.fitting.trainer import Objective, Trainer
from orlbook.fitting.user_models import Classifier, Regressor

__all__ = [
    "MLP",
    "Classifier",
    "Encoder",
    "Objective",
    "Regressor",
    "Trainer",
    "least_squares",
    "supplied",
]
