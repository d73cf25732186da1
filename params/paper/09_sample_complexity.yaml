seed: 0
device: cpu
full_size: true
n_repeats: 20000
n_simulations: 100
n_episodes: 100
n_maps: 15
steps: 10000
