"""What every fitted function shares: devices, regression, networks and the training loop."""

from orlbook.fitting._devices import resolve_device
from orlbook.fitting._loop import Objective, Trainer
from orlbook.fitting._networks import MLP, Scaler
from orlbook.fitting._regression import least_squares

__all__ = ["MLP", "Objective", "Scaler", "Trainer", "least_squares", "resolve_device"]
