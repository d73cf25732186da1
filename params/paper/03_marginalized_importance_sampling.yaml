seed: 0
device: cpu
full_size: true
n_episodes: 10000
n_repeats: 500
ratio_steps: 10000
