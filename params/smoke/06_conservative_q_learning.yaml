seed: 0
device: cpu
full_size: false
n_problems: 30
n_logs: 8
n_stays: 300
discrete_steps: 50
n_logged: 2000
steps: 40
n_seeds: 1
alpha: 5.0
penalty_threshold: -20.0
n_action_samples: 3
hidden_sizes: [64, 64]
batch_size: 128
learning_rate: 0.001
polyak: 0.1
