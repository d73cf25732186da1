seed: 0
device: cpu
full_size: false
n_repeats: 50
n_simulations: 2
n_episodes: 3
n_maps: 1
steps: 50
