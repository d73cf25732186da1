"""A training step that is recorded once and replayed, with no Python or autograd left in it."""
