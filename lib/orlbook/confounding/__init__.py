"""Sensitivity bounds under unobserved confounding, in the marginal sensitivity model.

`evaluation` supplies the estimates and fits that they start from, and the verdict on them.
"""
