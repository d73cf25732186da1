seed: 0
device: cpu
full_size: false
n_episodes: 100
n_repeats: 2
ratio_steps: 100
