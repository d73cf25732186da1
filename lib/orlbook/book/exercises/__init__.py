"""The checks of the chapters' exercises, by the names of their starter functions."""

from orlbook.book.exercises import (
    confounding,
    data_collection,
    distribution_shift,
    dynamic_programming,
    model_based,
    off_policy_evaluation,
    pessimism,
    sample_complexity,
    stitching,
)

_SUBJECTS = (
    *(dynamic_programming, off_policy_evaluation, distribution_shift, model_based),
    *(sample_complexity, data_collection, pessimism, stitching, confounding),
)
EXERCISES = {name: x for subject in _SUBJECTS for name, x in subject.EXERCISES.items()}
