seed: 0
device: cpu
full_size: true
n_logged: 20000
steps: 4000
online_steps: 5000
n_seeds: 3
n_test_episodes: 20
hidden_sizes: [64, 64]
batch_size: 64
learning_rate: 0.002
gamma: 0.95
