"""Actors, critics, their distributions, and the heads that a trained policy is made of."""
