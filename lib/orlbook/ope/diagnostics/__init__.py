"""Measurements of what the estimators assume."""
