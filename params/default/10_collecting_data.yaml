seed: 0
device: cpu
full_size: true
n_repeats: 100
n_pilot: 200
n_logs: 12
n_episodes: 1000
steps: 400
