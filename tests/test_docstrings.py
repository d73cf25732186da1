"""Every public function says what each argument is, what it returns and what it raises."""

import ast
import doctest
import inspect
import re
import runpy
import textwrap
from pathlib import Path
from types import SimpleNamespace
from typing import Protocol

import pytest

import orlbook
from orlbook.learners.algorithms.table import LEARNERS

ROOT = Path(__file__).parents[1]
reference = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/reference.py")))


def section(doc, *titles):
    pattern = rf"^(?:{'|'.join(titles)}):\n((?:(?: .*)?\n)*)"
    return "".join(re.findall(pattern, f"{doc}\n", re.MULTILINE))


def entries(doc, *titles):
    return set(re.findall(r"^ {4}\**(\w+): \S", section(doc, *titles), re.MULTILINE))


def raises(function):
    """Whether its own body raises, or calls one of the `check_` functions, which do."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    calls = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    checks = any(re.search(r"\b_?check_|whole_number", name) for name in calls)
    return checks or any(isinstance(node, ast.Raise) for node in nodes)


def gaps(thing):
    """What the docstring of a function, or of a class as its constructor, leaves out."""
    doc, signature = inspect.getdoc(thing) or "", inspect.signature(thing)
    names = {name for name in signature.parameters if name not in ("self", "cls")}
    names = {name for name in names if not name.startswith("_")}
    if inspect.isclass(thing):
        names = set() if Protocol in thing.__bases__ else names
        docs = [inspect.getdoc(kind) or "" for kind in thing.__mro__]
        return sorted(names - {x for text in docs for x in entries(text, "Args", "Attributes")})
    found = sorted(names - entries(doc, "Args"))
    if signature.return_annotation is not None and not section(doc, "Returns", "Yields"):
        found.append("Returns")
    if raises(inspect.unwrap(thing)) and not section(doc, "Raises"):
        found.append("Raises")
    return found


def public(front):
    for name, thing in reference.public(front).items():
        if inspect.isfunction(inspect.unwrap(thing)):
            yield name, thing
        elif inspect.isclass(thing) and not issubclass(thing, Exception):
            yield name, thing
            for member in (x for x in vars(thing) if not x.startswith("_")):
                if inspect.isroutine(method := getattr(thing, member)) and callable(method):
                    yield f"{name}.{member}", method


@pytest.mark.parametrize("front", reference.PACKAGES)
def test_public_functions_are_fully_documented(front):
    assert {name: found for name, thing in public(front) if (found := gaps(thing))} == {}


def test_a_missing_part_is_caught():
    def halve(x, *, exactly=True) -> int:
        """Half.

        Args:
            x: A number.
        """
        if exactly and x % 2:
            raise ValueError
        return x // 2

    assert gaps(halve) == ["exactly", "Returns", "Raises"]


def test_every_setting_of_every_learner_is_explained():
    assert {kind.name: found for kind in LEARNERS if (found := gaps(kind.settings_type))} == {}


def test_every_public_name_is_shown_in_a_chapter_or_the_manual():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.py")]
    words = {word for page in pages for word in re.findall(r"\w+", page.read_text())}
    assert {name for front in reference.PACKAGES for name in reference.public(front)} <= words


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in orlbook.__all__ if name.islower()])
def test_a_top_level_function_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(getattr(orlbook, name), globs={})
    assert example.examples
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed
