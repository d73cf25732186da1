"""The learners, over one training loop.

`orlbook.train` covers one seed on one log. `Run` adds several seeds in one model, training in
instalments and, with `fine_tune`, learning online. A new learner is a subclass of `Learner`,
or of `DirectLearner` if it takes no gradient steps.
"""

from orlbook.learners.algorithms.cql import log_integral_exp
from orlbook.learners.base import DirectLearner, Learner, Workshop
from orlbook.learners.constraints import squared_mmd
from orlbook.learners.divergence import DivergenceWarning
from orlbook.learners.networks.heads import Head
from orlbook.learners.online import fine_tune
from orlbook.learners.replay import Batch, Histories, NSteps, Transitions
from orlbook.learners.run import Run
from orlbook.learners.settings import DirectSettings, Settings
from orlbook.learners.trained.policy import TrainedPolicy

__all__ = [
    "Batch",
    "DirectLearner",
    "DirectSettings",
    "DivergenceWarning",
    "Head",
    "Histories",
    "Learner",
    "NSteps",
    "Run",
    "Settings",
    "TrainedPolicy",
    "Transitions",
    "Workshop",
    "fine_tune",
    "log_integral_exp",
    "squared_mmd",
]
