# Do the claims of part II hold for other seeds, and with a smaller log?
chapters: [02, 03]
preset: default
grid:
  seed: [1, 2, 3]
  n_episodes: [300, 1000]
