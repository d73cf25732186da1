seed: 0
device: cpu
full_size: true
n_episodes: 2000
n_repeats: 1000
n_patients: 100000
fqe_steps: 10000
