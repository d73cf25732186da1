"""Ensembles of learned dynamics models, for model-based learners and estimates."""
