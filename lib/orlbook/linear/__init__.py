"""Evaluation with linear features: when few samples suffice, and when no number would.

A `Sample` holds features, rewards and next features, for any number of repetitions at once. It
comes from a `Problem`, whose answer is known, or from a log by `from_log`.
"""

from orlbook.linear.evaluation import amplification, fitted_q_iteration, lspe, spectral_radius
from orlbook.linear.examples import gaussian_sample, linear_mdp
from orlbook.linear.features import fourier_features, network_features
from orlbook.linear.logs import from_log
from orlbook.linear.lower_bound import hard_instance, likelihood_ratio_error, samples_needed
from orlbook.linear.problem import Problem, completeness_error, realizability_error
from orlbook.linear.sample import Sample
from orlbook.linear.shift import coverage, leverage, optimal_design, shift_coefficients

__all__ = [
    "Problem",
    "Sample",
    "amplification",
    "completeness_error",
    "coverage",
    "fitted_q_iteration",
    "fourier_features",
    "from_log",
    "gaussian_sample",
    "hard_instance",
    "leverage",
    "likelihood_ratio_error",
    "linear_mdp",
    "lspe",
    "network_features",
    "optimal_design",
    "realizability_error",
    "samples_needed",
    "shift_coefficients",
    "spectral_radius",
]
