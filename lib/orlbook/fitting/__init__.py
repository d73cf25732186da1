"""What every fitted function shares: devices, regression, networks and the training loop."""

from orlbook.fitting.encoder import Encoder
from orlbook.fitting.networks import MLP
from orlbook.fitting.regression import least_squares
from orlbook.fitting.supply import supplied
from orlbook.fitting.trainer import Objective, Trainer

__all__ = [
    "MLP",
    "Encoder",
    "Objective",
    "Trainer",
    "least_squares",
    "supplied",
]
