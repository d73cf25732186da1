"""Executing notebooks and sweeps, here or on a cluster, and storing what they give."""
