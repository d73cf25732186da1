seed: 0
device: cpu
full_size: false
n_problems: 30
n_episodes: 40
data_sizes: [1000, 2000]
steps: 100
n_seeds: 1
hidden_sizes: [64, 64]
batch_size: 128
learning_rate: 0.001
polyak: 0.1
