"""Train one d3rlpy learner for `quality.py`, with the settings of ours, and print its return."""

import sys

import d3rlpy
import gymnasium
import numpy as np
from d3rlpy import algos, preprocessing

RATE = 1e-3
# Their Bellman loss has no factor 1/2, so a conservative weight of 2 is our alpha of 1. Their
# kernel's bandwidth is twice `mmd_sigma`.
CONFIGS = {
    "cql": lambda encoder, **shared: algos.CQLConfig(
        conservative_weight=2.0,
        alpha_learning_rate=0.0,
        n_action_samples=3,
        initial_temperature=0.05,
        temp_learning_rate=0.0,
        **shared,
    ),
    "bear": lambda encoder, **shared: algos.BEARConfig(
        imitator_encoder_factory=encoder,
        imitator_learning_rate=RATE,
        warmup_steps=0,
        initial_alpha=100.0,
        alpha_learning_rate=3e-3,
        mmd_sigma=10.0,
        initial_temperature=1e-6,
        temp_learning_rate=0.0,
        **shared,
    ),
    "awac": lambda encoder, **shared: algos.AWACConfig(lam=0.3, **shared),
    "iql": lambda encoder, **shared: algos.IQLConfig(
        value_encoder_factory=encoder, weight_temp=1 / 0.3, **shared
    ),
    "td3bc": lambda encoder, **shared: algos.TD3PlusBCConfig(**shared),
}


def main(algorithm: str, path: str, steps: int, seed: int, starts: list[int]) -> float:
    d3rlpy.seed(seed)
    data = d3rlpy.dataset.MDPDataset(**np.load(path))
    encoder = d3rlpy.models.VectorEncoderFactory([64, 64])
    model = CONFIGS[algorithm](
        encoder,
        actor_encoder_factory=encoder,
        critic_encoder_factory=encoder,
        actor_learning_rate=RATE,
        critic_learning_rate=RATE,
        batch_size=256,
        tau=0.02,
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(),
        reward_scaler=preprocessing.StandardRewardScaler(),
    ).create()
    silent = d3rlpy.logging.NoopAdapterFactory()
    model.fit(data, steps, steps, logger_adapter=silent, show_progress=False)
    env, total = gymnasium.make("Pendulum-v1"), 0.0
    for start in starts:
        state, over = env.reset(seed=start)[0], False
        while not over:
            state, reward, _, over, _ = env.step(model.predict(state[None])[0])
            total += float(reward)
    return total / len(starts)


if __name__ == "__main__":
    steps, seed, *starts = map(int, sys.argv[3:])
    print(main(sys.argv[1], sys.argv[2], steps, seed, starts))
