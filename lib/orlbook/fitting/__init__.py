"""What every fitted function shares: devices, regression, networks and the training loop."""

from orlbook.fitting._density import ActionDensity as ActionDensity
from orlbook.fitting._devices import resolve_device
from orlbook.fitting._folds import Folds as Folds, deal as deal
from orlbook.fitting._graphs import GraphTrainer as GraphTrainer
from orlbook.fitting._loop import Objective, Trainer
from orlbook.fitting._networks import (
    MLP,
    Scaler,
    frozen_copy as frozen_copy,
    in_chunks as in_chunks,
    use_bfloat16 as use_bfloat16,
)
from orlbook.fitting._regression import (
    invertible as invertible,
    least_squares,
    mean_outer as mean_outer,
)

__all__ = ["MLP", "Objective", "Scaler", "Trainer", "least_squares", "resolve_device"]
