from pathlib import Path

import pytest

from orlbook import InputError
from orlbook.book.parameters import resolve


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("rate", "1e-3", 0.001),
        ("rate", "2", 2.0),
        ("seed", "1e5", 100_000),
        ("name", "no", "no"),
        ("name", "007", "007"),
        ("crash", "TRUE", True),
        ("sizes", "[3, 1e2]", [3, 100]),
    ],
)
def test_a_value_takes_the_type_of_its_parameter(book, name, text, value):
    Path("mine.yaml").write_text(f"{name}: {text}")
    for chosen in *resolve(book, "default", {name: text}), *resolve(book, "mine.yaml", {}):
        assert chosen[name] == value and type(chosen[name]) is type(value)


def test_an_override_beats_the_file_which_beats_the_cell(book):
    Path("mine.yaml").write_text("seed: 1\nrate: 0.25")
    values, _ = resolve(book, "mine.yaml", {"seed": "2"})
    assert (values["seed"], values["rate"], values["name"]) == (2, 0.25, "plain")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sead: 1", "'sead'.*seed"),
        ("seed: 1.5", "seed must be int"),
        ("rate: nan", "rate must be float"),
        ("sizes: [1, two]", r"sizes must be list\[int\]"),
        ("- seed", "flat mapping"),
        ("seed: [", "cannot be read"),
    ],
)
def test_a_mistake_names_the_file_and_the_parameter(book, text, message):
    Path("mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        resolve(book, "mine.yaml", {})


@pytest.mark.parametrize(
    ("line", "text", "value"),
    [("n = 5", "1e-3", 0.001), ("n = 'a'", "007", "007"), ("n = 2 * 3", "[1, 2]", [1, 2])],
)
def test_a_parameter_needs_no_annotation_and_no_literal(book, line, text, value):
    source = book[0].source
    source.write_text(source.read_text().replace("seed: int = 0", f"seed: int = 2 * 50\n{line}"))
    assert "seed" not in resolve(book[:1], "default", {})[0]
    (values,) = resolve(book[:1], "default", {"n": text, "seed": "7"})
    assert (values["n"], values["seed"]) == (value, 7)


def given(book, annotation, text):
    source = book[0].source
    source.write_text(source.read_text().replace("seed: int = 0", f"n: {annotation} = None"))
    return resolve(book[:1], "default", {"n": text})[0]["n"]


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        ("Literal['fast', 'slow']", "slow", "slow"),
        ("typing.Literal['1', 2]", "2", 2),
        ("int | None", "1e3", 1000),
        ("int | None", "None", None),
        ("str | int | None", "null", None),
        ("Optional[str]", "007", "007"),
        ("list[float | None]", "1, ~", [1.0, None]),
        ("tuple[int, ...]", "(64, 64)", [64, 64]),
        ("tuple[str, float]", "[1, 2]", ["1", 2.0]),
        ("dict[str, list[int]]", "{a: [1e1]}", {"a": [10]}),
        ("np.ndarray", "[1, 2]", [1, 2]),
    ],
)
def test_any_annotation_is_accepted(book, annotation, text, value):
    assert repr(given(book, annotation, text)) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "text"),
    [("Literal['fast', 'slow']", "slwo"), ("int | None", "1.5"), ("tuple[int, int]", "1")],
)
def test_a_value_outside_its_annotation_is_refused(book, annotation, text):
    with pytest.raises(InputError, match="n must be"):
        given(book, annotation, text)


def test_a_default_that_papermill_would_turn_into_text_is_left_to_the_cell(book):
    source = book[0].source
    source.write_text(source.read_text().replace("seed: int = 0", "widths = (64, 64)"))
    assert "widths" not in resolve(book[:1], "default", {})[0]
