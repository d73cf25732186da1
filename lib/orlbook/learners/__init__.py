"""Neural learners: cloning, SAC, BEAR, ABM, AWAC, TD3+BC, IQL and CQL, over one training loop.

`orlbook.train` covers one seed on one log. `Run` adds several seeds in one model, training in
instalments and, with `fine_tune`, learning online.
"""

from orlbook.learners._cql import log_integral_exp
from orlbook.learners._mmd import squared_mmd
from orlbook.learners._online import fine_tune
from orlbook.learners._run import Run
from orlbook.learners._trained import TrainedPolicy

__all__ = ["Run", "TrainedPolicy", "fine_tune", "log_integral_exp", "squared_mmd"]
