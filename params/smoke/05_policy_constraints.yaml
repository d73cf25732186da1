seed: 0
device: cpu
full_size: false
n_logged: 2000
steps: 40
online_steps: 200
n_seeds: 2
n_test_episodes: 2
hidden_sizes: [64, 64]
batch_size: 64
learning_rate: 0.002
gamma: 0.95
