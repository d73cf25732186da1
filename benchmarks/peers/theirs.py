"""One workload in d3rlpy or SCOPE-RL. Runs in their environment, started by `compare.py`."""

from collections.abc import Callable
from typing import Any

import workloads as w


def learner(workload: w.Workload) -> Callable[[int], None]:
    import d3rlpy
    from d3rlpy import algos

    data = d3rlpy.dataset.MDPDataset(**w.transitions(discrete=workload.discrete))
    encoder = d3rlpy.models.VectorEncoderFactory([workload.width] * 2)
    sizes: dict[str, Any] = {"batch_size": w.BATCH, "encoder_factory": encoder}
    if workload.discrete:
        model = algos.DiscreteCQLConfig(**sizes).create()
    else:  # their networks are 256 x 256 by default
        config = {
            "sac": algos.SACConfig,
            "cql": algos.CQLConfig,
            "bear": algos.BEARConfig,
            "awac": algos.AWACConfig,
            "iql": algos.IQLConfig,
            "td3bc": algos.TD3PlusBCConfig,
        }[workload.kind]
        # Our CQL and BEAR have a fixed weight and no warm-up, so theirs are spared that work too.
        options = {"cql": {"alpha_learning_rate": 0.0}, "bear": {"warmup_steps": 0}}
        model = config(batch_size=w.BATCH, **options.get(workload.kind, {})).create()
    model.build_with_dataset(data)
    if workload.kind == "fqe":
        model = d3rlpy.ope.DiscreteFQE(model, d3rlpy.ope.FQEConfig(**sizes))
        model.build_with_dataset(data)

    def work(updates: int) -> None:
        for _ in range(updates):
            model.update(data.sample_transition_batch(w.BATCH))

    return work


def estimators(workload: w.Workload) -> Callable[[int], list[float] | None]:
    from scope_rl.ope import discrete

    rows = w.bandit_rows()
    inputs = {
        "step_per_trajectory": w.HORIZON,
        "action": rows["action"],
        "reward": rows["reward"],
        "pscore": rows["behavior_prob"],
        "evaluation_policy_action_dist": rows["target"][rows["state"]],
        "state_action_value_prediction": rows["q"][rows["state"]],
        "gamma": w.GAMMA,
    }
    six = (
        discrete.TrajectoryWiseImportanceSampling(),
        discrete.SelfNormalizedTIS(),
        discrete.PerDecisionImportanceSampling(),
        discrete.SelfNormalizedPDIS(),
        discrete.DoublyRobust(),
        discrete.SelfNormalizedDR(),
    )

    def work(repeats: int) -> list[float] | None:
        values = None
        for _ in range(repeats):
            if workload.kind == "estimates":
                values = [float(each.estimate_policy_value(**inputs)) for each in six]
            else:
                for each in six:
                    each.estimate_interval(
                        **inputs, n_bootstrap_samples=w.N_RESAMPLES, random_state=0
                    )
        return values

    return work


if __name__ == "__main__":
    w.serve(lambda x: (estimators if x.kind in ("estimates", "intervals") else learner)(x))
