# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Train one learner and score it
#
# One run of a sweep: a learner at its default settings, on one of the workbook's own logs. The
# score is that of the *last* policy, since picking the best checkpoint would take the simulator
# that an offline learner does not have. These are not D4RL's data, and the scores do not compare
# with D4RL's tables.

# %% tags=["parameters"]
seed: int = 0  # of the learners; the log and the test episodes are the same for every seed
n_seeds: int = 1  # independent learners in one batched model; model-based ones share an ensemble
device: str = "cpu"
algorithm: str = "iql"
task: str = "Pendulum-v1"
kind: str = "mixed"  # narrow, medium, mixed or random
n_logged: int = 100000
steps: int = 20000
hidden_sizes: list[int] = [64, 64]
n_test_episodes: int = 10
compile: bool = True  # several times faster, if there is a C++ compiler

# %%
import zlib

import numpy as np
import pandas as pd

from orlbook import learners
from orlbook.book import record, setup
from orlbook.tasks import control

device = setup("experiments/train_and_score", globals())
log = control.dataset(task, kind, n_steps=n_logged)

# Simulators round differently on different processors. The checksum says whether two runs shared
# their log.
record(logged_return=log.returns().mean(), log_crc32=zlib.crc32(log.state.numpy()), digits=10)

# %%
how = {"seed": seed, "n_seeds": n_seeds, "device": device, "compile": compile and "auto"}
run = learners.Run(algorithm, log, hidden_sizes=hidden_sizes, **how)
last = run.train(steps).tail(n_seeds).set_index("member")
returns = [
    control.rollout(task, policy, n_test_episodes, np.random.default_rng(1)).returns().mean().item()
    for policy in run.policies()
]
record(true_return=pd.Series(returns), believed_value=last.get("q_policy"))
