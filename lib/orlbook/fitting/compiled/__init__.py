"""A training step as machine code. Only this package uses private parts of torch."""
