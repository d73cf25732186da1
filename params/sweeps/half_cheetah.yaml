# Every learner at its default settings, on two HalfCheetah logs. About five CPU-hours.
experiment: train_and_score
parameters:
  task: HalfCheetah-v5
  n_logged: 100000
  steps: 30000
  hidden_sizes: [128, 128]
grid:
  seed: [0, 1, 2]
  kind: [medium, mixed]
  algorithm: [bc, sac, bear, abm, awac, td3bc, iql, cql, mbpo, mopo, morel]
