"""Sensitivity bounds under unobserved confounding, in the marginal sensitivity model.

`evaluation/sensitivity.py` applies them to a policy's estimate, and gives the verdict on them.
"""
