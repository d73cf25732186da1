seed: 0
device: cpu
full_size: true
n_logged: 100000
steps: 50000
online_steps: 20000
n_seeds: 10
n_test_episodes: 50
hidden_sizes: [64, 64]
batch_size: 256
learning_rate: 0.001
gamma: 0.95
