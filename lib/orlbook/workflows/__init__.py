"""Whole jobs: `train`, `improve` and the benchmark."""
