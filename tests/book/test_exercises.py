"""Each check tells right from wrong. nbval runs them on the chapters' own solutions."""

import re
from pathlib import Path

import jupytext
import nbformat
import pytest
import torch

from orlbook import InputError
from orlbook.book import check
from orlbook.book.chapters import list_chapters
from orlbook.book.exercises import EXERCISES
from orlbook.book.outputs import entries_of
from orlbook.cli import main

BOOK = Path(__file__).parents[2]
every_exercise = pytest.mark.parametrize("exercise", EXERCISES.values(), ids=EXERCISES)
every_chapter = pytest.mark.parametrize("chapter", list_chapters(BOOK), ids=lambda c: c.name)


def tags(cell):
    return set(cell.metadata.get("tags", ()))


@every_exercise
def test_each_likely_mistake_fails_with_its_own_hint(exercise):
    assert len(exercise.mistakes) >= 2
    for hint, mistake in exercise.mistakes.items():
        assert exercise.judge(mistake) == ("wrong", f"not yet. {hint}")


@every_exercise
def test_an_unforeseen_answer_fails_with_the_general_hint(exercise):
    answers = {
        "Is there a `return`": lambda *given: None,
        "the shape [7, 7]": lambda *given: torch.zeros(7, 7),
        "where": lambda *given: 1.01 * torch.as_tensor(exercise.right(*given)) + 0.01,
    }
    for words, answer in answers.items():
        outcome, said = exercise.judge(answer)
        assert outcome == "wrong" and words in said and said.endswith(exercise.hint)


def test_a_renamed_starter_is_told_what_to_do():
    def regret(estimates, truths):
        raise NotImplementedError

    with pytest.raises(InputError, match="Did you mean 'regret_of'.*exercise="):
        check(regret)
    check(regret, exercise="regret_of")


def test_every_check_has_one_untouched_starter_and_one_right_solution():
    cells = (x for c in list_chapters(BOOK) for x in nbformat.read(c.stored, 4).cells)
    found = sorted((x["name"], x["outcome"]) for cell in cells for x in entries_of(cell, "check"))
    assert found == sorted((name, x) for name in EXERCISES for x in ("not started", "right"))


@every_chapter
def test_every_exercise_has_a_cell_to_work_in_and_then_a_solution(chapter):
    def letter(cell):
        kinds = {"exercise": "w", "answer": "w", "solution": "s"}
        if cell.source.startswith("### Exercise"):
            return "E"
        return next((kinds[tag] for tag in tags(cell) & kinds.keys()), "-")

    cells = chapter.read().cells
    assert re.fullmatch(r"-+(Ewss?){4,}-+", "".join(map(letter, cells)))
    for cell in (x for x in cells if "solution" in tags(x)):
        assert cell.source.startswith(("<details>", "with solution():"))
        assert cell.cell_type == "markdown" or cell.metadata.jupyter == {"source_hidden": True}


def test_an_instructor_gets_the_chapters_without_their_solutions(tmp_path):
    assert main(["init", str(tmp_path), "--no-solutions"]) == 0
    for whole, handed in zip(list_chapters(BOOK), list_chapters(tmp_path), strict=True):
        kept = [cell.source for cell in whole.read().cells if "solution" not in tags(cell)]
        for path in handed.source, handed.stored:
            assert [cell.source for cell in jupytext.read(path).cells] == kept
            assert not re.search(
                r"with solution|>Solution<|solution gives", path.read_text("utf-8")
            )
