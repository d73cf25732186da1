"""Executing notebooks and sweeps, here or on a cluster."""
