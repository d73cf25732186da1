"""Sensitivity of a value to unobserved confounding."""
