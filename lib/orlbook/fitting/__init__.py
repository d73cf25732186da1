"""What every fitted function shares: devices, regression, networks and the training loop."""

from orlbook.fitting._choices import (
    ActionClassifier as ActionClassifier,
    LoggedChoices as LoggedChoices,
)
from orlbook.fitting._compiled import CompiledTrainer as CompiledTrainer
from orlbook.fitting._density import ActionDensity as ActionDensity
from orlbook.fitting._devices import resolve_device
from orlbook.fitting._encoder import (
    Encoder,
    action_places as action_places,
    distinct as distinct,
    encoder_arrays as encoder_arrays,
    encoder_from as encoder_from,
    state_encoder as state_encoder,
)
from orlbook.fitting._folds import Folds as Folds, deal as deal
from orlbook.fitting._graphs import GraphTrainer as GraphTrainer
from orlbook.fitting._loop import Objective, Trainer
from orlbook.fitting._networks import (
    MLP,
    Scaler,
    frozen_copy as frozen_copy,
    in_chunks as in_chunks,
    one_hot as one_hot,
    use_bfloat16 as use_bfloat16,
)
from orlbook.fitting._protocols import (
    Classifier,
    Regressor,
    check_model as check_model,
    fitted as fitted,
    predictions as predictions,
)
from orlbook.fitting._regression import (
    invertible as invertible,
    least_squares,
    mean_outer as mean_outer,
)
from orlbook.fitting._supply import supplied
from orlbook.fitting._tables import (
    choose_classifier as choose_classifier,
    choose_regressor as choose_regressor,
)

__all__ = [
    "MLP",
    "Classifier",
    "Encoder",
    "Objective",
    "Regressor",
    "Scaler",
    "Trainer",
    "least_squares",
    "resolve_device",
    "supplied",
]
