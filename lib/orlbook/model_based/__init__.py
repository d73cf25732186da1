"""Learning a model of the world from a log, and deciding how far to believe it.

Three sizes of the one idea: tabular models with exact bounds; an ensemble for vector states, which
`orlbook.train` uses for `mbpo`, `mopo`, `morel` and `combo`; and a video predictor to plan with.
"""

from orlbook.model_based._bounds import (
    MBPOBound,
    error_weight,
    mbpo_bound,
    simulation_bound,
    simulation_gap,
    transition_error,
)
from orlbook.model_based._diagnostics import calibration, one_step_errors, rollout_error
from orlbook.model_based._ensemble import Ensemble, Prediction
from orlbook.model_based._fitting import fit_ensemble
from orlbook.model_based._foresight import Foresight, cross_entropy_method, expected_distance
from orlbook.model_based._morel import MOReLSettings as MOReLSettings, usual_disagreement
from orlbook.model_based._pessimism import count_error, mopo_mdp, morel_bounds, morel_mdp
from orlbook.model_based._rollouts import imagine, model_returns
from orlbook.model_based._run import MODEL_SETTINGS as MODEL_SETTINGS, ModelRun
from orlbook.model_based._video import VideoPredictor, fit_predictor, move_pixels

__all__ = [
    "Ensemble",
    "Foresight",
    "MBPOBound",
    "ModelRun",
    "Prediction",
    "VideoPredictor",
    "calibration",
    "count_error",
    "cross_entropy_method",
    "error_weight",
    "expected_distance",
    "fit_ensemble",
    "fit_predictor",
    "imagine",
    "mbpo_bound",
    "model_returns",
    "mopo_mdp",
    "morel_bounds",
    "morel_mdp",
    "move_pixels",
    "one_step_errors",
    "rollout_error",
    "simulation_bound",
    "simulation_gap",
    "transition_error",
    "usual_disagreement",
]
