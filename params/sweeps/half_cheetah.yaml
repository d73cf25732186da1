# Eleven learners at their default settings, on two HalfCheetah logs.
experiment: train_and_score
parameters:
  task: HalfCheetah-v5
  n_logged: 100000
  steps: 20000
  hidden_sizes: [64, 64]
  n_seeds: 3
  compile: true
grid:
  kind: [medium, mixed]
  algorithm: [bc, sac, bear, abm, awac, td3bc, iql, cql, mbpo, mopo, morel]
