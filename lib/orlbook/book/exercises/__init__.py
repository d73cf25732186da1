"""The checks of the chapters' exercises, by the names of their starter functions."""

from orlbook.book.exercises import basics, evaluation, models, practice, shift, since

EXERCISES = {
    name: exercise
    for part in (basics, evaluation, shift, models, practice, since)
    for name, exercise in part.EXERCISES.items()
}
