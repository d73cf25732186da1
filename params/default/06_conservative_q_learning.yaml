seed: 0
device: cpu
full_size: true
n_problems: 200
n_logs: 100
n_stays: 5000
discrete_steps: 1500
n_logged: 100000
steps: 5000
n_seeds: 1
alpha: 5.0
penalty_threshold: -20.0
n_action_samples: 3
hidden_sizes: [64, 64]
batch_size: 128
learning_rate: 0.001
polyak: 0.1
