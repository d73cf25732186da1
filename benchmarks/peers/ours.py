"""One workload in orlbook. Started by `compare.py`."""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
import workloads as w

from orlbook import Log, always, evaluate, learners, ope, policies, read_log, train
from orlbook.fitting import Objective, Trainer
from orlbook.ope.critics import _Networks

AS_THEIRS = {
    "bear": {"above_floor": False, "cloning_weight": 0, "n_step": 1, "n_target_samples": 10}
}


def learner(workload: w.Workload) -> Callable[[int], None]:
    data = {k: torch.as_tensor(x) for k, x in w.transitions(discrete=workload.discrete).items()}
    log = Log(
        offsets=torch.arange(0, len(data["rewards"]) + 1, 1000),
        state=data["observations"],
        action=data["actions"],
        reward=data["rewards"].double(),
        next_state=data["observations"].roll(-1, 0),
        terminated=data["terminals"],
        truncated=torch.zeros_like(data["terminals"]),
    )
    sizes, rng = (workload.width,) * 2, np.random.default_rng(0)
    if workload.whole:
        usual = {"hidden_sizes": sizes, "n_critics": 2, "progress": False}
        return lambda steps: train(workload.kind, log, steps=max(steps, 100), **usual) and None
    if workload.kind == "fqe":
        log, target = policies.align(log, lambda state: np.full((len(state), 6), 1 / 6))
        # FQE always cross-fits. One seed is timed as the least it can run, two folds.
        critic = _Networks(log, target, rng, w.GAMMA, "infinite", max(workload.n_seeds, 2))
        critic.build(sizes, rng, layer_norm=False)
        objective = Objective("FQE", critic.bellman_loss, [*critic.network.parameters()], 1e-3)
        trainer = Trainer(
            [objective], critic.folds.sampler(w.BATCH, rng), compile=workload.compiled
        )
    else:
        options = {"hidden_sizes": sizes, "batch_size": w.BATCH, "n_seeds": workload.n_seeds}
        options |= {"layer_norm": False} | AS_THEIRS.get(workload.kind, {})
        options |= {} if workload.discrete else {"n_critics": 2, "start_share": 0}
        if workload.kind == "cql" and not workload.discrete:
            options |= {"n_action_samples": 10, "learn_entropy_weight": True, "cloning_weight": 0}
        run = learners.Run(
            workload.kind, log, precision=workload.precision, compile=workload.compiled, **options
        )
        return run.training.take

    def work(updates: int) -> None:
        trainer.run(updates)

    return work


def estimators(workload: w.Workload) -> Callable[[int], list[float] | None]:
    rows = {name: torch.as_tensor(x) for name, x in w.bandit_rows().items()}
    target, q, ends = rows.pop("target"), rows.pop("q"), torch.zeros_like(rows["state"]).bool()
    offsets = torch.arange(0, len(ends) + 1, w.HORIZON)
    given = Log(offsets=offsets, next_state=rows["state"], terminated=ends, truncated=ends, **rows)

    def once() -> list[float]:
        log = replace(given)  # with nothing cached
        weights, values = ope.importance_weights(log, target), ope.table_values(log, target, q)
        plain = ope.ordinary_is, ope.weighted_is, ope.per_decision_is, ope.per_decision_wis
        six = [each(weights, gamma=w.GAMMA) for each in plain]
        six += [f(weights, values, gamma=w.GAMMA) for f in (ope.doubly_robust, ope.weighted_dr)]
        if workload.kind == "intervals":
            bootstrap = ope.Bootstrap(log, np.random.default_rng(0), n_resamples=w.N_RESAMPLES)
            for estimate in six:
                bootstrap.interval(estimate)
        return [float(estimate.value) for estimate in six]

    return lambda repeats: [None, *(once() for _ in range(repeats))][-1]


def table(workload: w.Workload) -> Callable[[int], None]:
    """Five columns of labels, and for a tree three of numbers. The peer is orlbook too."""
    from sklearn.linear_model import Ridge

    rng, is_peer, tree = np.random.default_rng(0), "peer" in sys.argv, workload.kind == "tree"
    n, n_actions = 30_000 if tree else 10_000, 100 if tree and is_peer else workload.n_actions
    states = {f"label_{i}": rng.choice([*"abcdefg"[:k]], n) for i, k in enumerate([3, 4, 5, 5, 7])}
    states |= {f"number_{i}": rng.normal(size=n) for i in range(3 * tree)}
    frame = pd.DataFrame(states).assign(action=rng.integers(n_actions, size=n))
    suits = (frame.label_0 == "a") & (frame.action % 3 == 0)
    frame["reward"] = rng.normal(suits) if tree else rng.binomial(1, 0.02 + 0.03 * suits)
    log = read_log(frame.assign(behavior_prob=1 / n_actions), columns={"state": list(states)})

    def work(repeats: int) -> None:
        for _ in range(repeats):
            if tree:
                train("tree", log, progress=False)
            else:
                evaluate(log, always(0), value_model=Ridge() if is_peer else None, progress=False)

    return work


def build(workload: w.Workload) -> Callable[[int], object]:
    if workload.n_actions:
        return table(workload)
    return (estimators if workload.kind in ("estimates", "intervals") else learner)(workload)


if __name__ == "__main__":
    w.serve(build)
