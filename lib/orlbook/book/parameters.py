"""A chapter's parameters, checked by name and by type before any kernel starts.

Papermill itself only warns about a misspelt name, and YAML reads `1e-3` as text and `no` as false.
So files are read as plain text, and each value is converted by the parameter's annotation.
"""

import ast
import json
import math
import typing
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from types import NoneType, UnionType
from typing import Any

import yaml
from IPython.core.inputtransformer2 import TransformerManager

from orlbook._utils.errors import InputError, suggest
from orlbook._utils.folders import notice
from orlbook.book.chapters import PRESETS, Chapter, tags_of

Declared = dict[str, tuple[str, Any]]
_UNSTATED = "Any"
_TEXT = yaml.BaseLoader
_WORDS: dict[type, dict[str, bool | None]] = {
    bool: {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False},
    NoneType: dict.fromkeys(["none", "null", "~"]),
}
_MISMATCH = (ValueError, TypeError, KeyError, ArithmeticError, yaml.YAMLError)


class _Computed(str):
    """The text of a default that papermill cannot pass. Unless it is set, the cell works it out."""

    def __repr__(self) -> str:
        return str(self)


def declared(chapter: Chapter) -> Declared:
    """The type and the default of each name that the cell tagged `parameters` assigns."""
    cells = [cell for cell in chapter.read().cells if "parameters" in tags_of(cell)]
    try:
        code = (TransformerManager().transform_cell(cell.source) for cell in cells)
        lines = [line for source in code for line in ast.parse(source).body]
    except SyntaxError as error:
        raise InputError(f"{chapter.file}: the parameters cell is not Python: {error}") from error
    names: Declared = {}
    for line in lines:
        match line:
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                names[name] = ast.unparse(line.annotation), _default(value)
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                names[name] = _UNSTATED, _default(value)
    return names


def _default(value: ast.expr) -> Any:
    with suppress(ValueError, TypeError):
        if json.loads(json.dumps(literal := ast.literal_eval(value))) == literal:
            return literal
    return _Computed(ast.unparse(value))


def literal_defaults(names: Declared) -> dict[str, Any]:
    return {name: x for name, (_, x) in names.items() if not isinstance(x, _Computed)}


def read_file(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _TEXT) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must be a flat mapping, with lines such as `seed: 1`")
    return values


def resolve(
    chapters: Sequence[Chapter], params: str, overrides: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Every parameter of each chapter: its default, then the preset or file, then `overrides`.

    A user's file and the overrides apply to each chapter that has the name.
    """
    if params not in PRESETS and not Path(params).is_file():
        raise InputError(f"{params!r} is neither a preset nor a file. {suggest(params, PRESETS)}")
    shared = {} if params in PRESETS else read_file(Path(params))
    declarations = [declared(chapter) for chapter in chapters]
    check_names(shared, declarations, params)
    check_names(overrides, declarations, "-p")
    resolved = []
    for chapter, names in zip(chapters, declarations, strict=True):
        origin, layer = params, shared
        if params in PRESETS:
            origin, layer = str(chapter.preset(params)), _preset(chapter, params)
            check_names(layer, [names], origin)
            _say_overruled(chapter, layer.keys() - overrides.keys(), origin)
        given = layered(names, [(origin, layer), ("-p", overrides)])
        resolved.append(literal_defaults(names) | given)
    return resolved


def _preset(chapter: Chapter, name: str) -> dict[str, Any]:
    """A notebook of the reader's own needs no file to run as it stands."""
    path = chapter.preset(name)
    return {} if name == "default" and not path.exists() else read_file(path)


def _say_overruled(chapter: Chapter, preset: Collection[str], origin: str) -> None:
    """A default that was edited in the cell is not what runs, if a preset sets it."""
    names, usual = declared(chapter), _preset(chapter, "default")
    original = literal_defaults(declared(replace(chapter, copy=None)))
    original |= layered(names, [(str(chapter.preset("default")), usual)])
    for name, (_, default) in names.items():
        if name in preset and original.get(name) != default:
            notice(f"{origin} overrules {name} = {default!r} in {chapter.file}. Set it with -p.")


def layered(names: Declared, layers: Sequence[tuple[str, Mapping[str, Any]]]) -> dict[str, Any]:
    """The typed values that (origin, mapping) pairs give to these parameters. The last wins."""
    return {
        name: _checked(name, layer[name], *names[name], origin)
        for origin, layer in layers
        for name in layer
        if name in names
    }


def check_names(given: Mapping[str, Any], declarations: Sequence[Declared], origin: str) -> None:
    known = sorted({name for names in declarations for name in names})
    for name in given:
        if name not in known:
            raise InputError(
                f"{origin}: no chosen chapter has a parameter {name!r}. {suggest(name, known)}"
            )


def _checked(name: str, value: Any, annotation: str, default: Any, origin: str) -> Any:
    try:
        if annotation == _UNSTATED and type(default) is str:
            return value
        return _convert(value, _type_of(annotation))
    except _MISMATCH as error:
        raise InputError(f"{origin}: {name} must be {annotation}, got {value!r}") from error


def _type_of(annotation: str) -> Any:
    """The notebook is about to run, so its annotations may. A type of its own counts as `Any`."""
    try:
        return eval(annotation, {**vars(typing), "typing": typing})
    except (NameError, AttributeError, TypeError):
        return Any


def _convert(value: Any, annotation: Any) -> Any:
    """Text, or a list or a mapping of texts, as a value of that type."""
    kind, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (typing.Union, UnionType):
        for choice in sorted(inner, key=lambda x: x is str):  # `str` takes any text
            with suppress(*_MISMATCH):
                return _convert(value, choice)
    elif kind is typing.Literal:
        for choice in inner:
            with suppress(*_MISMATCH):
                if _convert(value, type(choice)) == choice:
                    return choice
    elif kind in (list, tuple, Sequence):
        if isinstance(value, str):
            value = yaml.load(value if value[:1] == "[" else f"[{value.strip('()')}]", _TEXT)
        types = inner if len(inner) > 1 and ... not in inner else (*inner, Any)[:1] * len(value)
        if isinstance(value, list):
            return [_convert(item, x) for item, x in zip(value, types, strict=True)]
    elif kind in (dict, Mapping):
        if isinstance(value := yaml.load(value, _TEXT) if isinstance(value, str) else value, dict):
            return {key: _convert(item, (Any, *inner)[-1]) for key, item in value.items()}
    elif kind not in (NoneType, str, bool, float, int):
        return _guessed(value)
    elif isinstance(value, str):
        return _scalar(value, kind)
    raise TypeError(annotation)


def _scalar(text: str, kind: type) -> Any:
    if kind is int and Decimal(text) % 1 == 0:
        return int(Decimal(text))
    if kind is float and math.isfinite(float(text)):
        return float(text)
    return text if kind is str else _WORDS[kind][text.lower()]


def _guessed(value: Any) -> Any:
    """The value of a parameter of no known type, read as Python would or else as YAML."""
    match value:
        case list():
            return [_guessed(item) for item in value]
        case dict():
            return {key: _guessed(item) for key, item in value.items()}
    with suppress(ValueError, SyntaxError):
        found = ast.literal_eval(value)
        return list(found) if isinstance(found, tuple) else found  # papermill passes no tuple
    return yaml.safe_load(value)
