"""What a lecturer hands out."""

import re
from pathlib import Path

import nbformat
import pytest

from orlbook.book.exercises import EXERCISES
from orlbook.cli import main


@pytest.mark.parametrize(
    "command", [["init", "--no-solutions"], ["handout"], ["handout", "--nbgrader"]], ids=" ".join
)
def test_every_link_leads_to_a_file_and_no_solution_is_left(command, tmp_path):
    assert main([*command, str(tmp_path)]) == 0
    paths = list(tmp_path.rglob("*.ipynb"))
    assert len(paths) >= 14
    for path in paths:
        nbformat.validate(notebook := nbformat.read(path, 4))
        text = "\n".join(x.source for x in notebook.cells if x.cell_type == "markdown")
        links = re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))", text)
        assert "notation.md" in str(links) and all((path.parent / x).is_file() for x in links)
        assert not re.search("with solution|>Solution<|solution gives", path.read_text("utf-8"))


def test_a_marked_check_passes_a_right_answer_and_no_other(tmp_path):
    assert main(["handout", str(tmp_path), "--nbgrader"]) == 0
    cells = (x for path in tmp_path.rglob("*.ipynb") for x in nbformat.read(path, 4).cells)
    marked = {x.metadata.nbgrader.grade_id: x.source for x in cells if "nbgrader" in x.metadata}
    for name, exercise in EXERCISES.items():
        exec(marked[f"check_{name}"], {name: exercise.right})
        assert "### BEGIN SOLUTION" in marked[name]
        exec(marked[name], untouched := {})
        for variables in untouched, {name: next(iter(exercise.mistakes.values()))}:
            with pytest.raises(AssertionError, match="not (started|yet)"):
                exec(marked[f"check_{name}"], variables)


def test_the_install_line_comes_first_and_holds_only_an_address(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["handout", "a", "1", "--install", 'https://example.org/x"; ls']) == 2
    assert main(["handout", "a", "1", "--install", "git+https://example.org/orlbook@v1"]) == 0
    (path,) = Path("a").glob("*.ipynb")
    first = next(x for x in nbformat.read(path, 4).cells if x.cell_type == "code")
    assert first.source == '%pip install --quiet "orlbook @ git+https://example.org/orlbook@v1"'
    assert main(["handout", "a", "2"]) == 2 and "already exists" in capsys.readouterr().err
