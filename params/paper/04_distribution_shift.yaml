seed: 0
device: cpu
full_size: true
n_problems: 2000
n_episodes: 1000
data_sizes: [1000, 10000, 100000, 1000000]
steps: 300000
n_seeds: 3
hidden_sizes: [256, 256]
batch_size: 256
learning_rate: 0.0003
polyak: 0.005
