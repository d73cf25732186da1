"""Evaluation with linear features: when few samples suffice, and when no number would.

A `Sample` holds features, rewards and next features, for any number of repetitions at once. It
comes from a `Problem`, whose answer is known, or from a log by `from_log`.
"""

from orlbook.linear._assumptions import completeness_error, realizability_error
from orlbook.linear._design import optimal_design
from orlbook.linear._evaluation import amplification, fitted_q_iteration, lspe, spectral_radius
from orlbook.linear._examples import gaussian_sample, linear_mdp
from orlbook.linear._features import fourier_features, network_features
from orlbook.linear._hard_instance import hard_instance, likelihood_ratio_error, samples_needed
from orlbook.linear._logs import from_log
from orlbook.linear._problem import Problem
from orlbook.linear._sample import Sample
from orlbook.linear._shift import coverage, leverage, shift_coefficient, shift_coefficients
from orlbook.linear._stability import Growth as Growth, error_growth as error_growth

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
    "shift_coefficient",
    "shift_coefficients",
    "spectral_radius",
]
