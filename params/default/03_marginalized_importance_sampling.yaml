seed: 0
device: cpu
full_size: true
n_episodes: 1000
n_repeats: 30
ratio_steps: 2000
