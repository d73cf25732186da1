seed: 0
device: cpu
full_size: true
n_repeats: 1000
n_pilot: 200
n_logs: 100
n_episodes: 2000
steps: 4000
