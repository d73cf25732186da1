"""A chapter's parameters, checked by name and by type before any kernel starts.

Papermill itself only warns about a misspelt name, and YAML reads `1e-3` as text and `no` as false.
So files are read as plain text, and each value is converted by the parameter's annotation.
"""

import ast
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from orlbook._errors import InputError, suggest
from orlbook._folders import notice
from orlbook.book._chapters import PRESETS, Chapter

Declared = dict[str, tuple[str, Any]]
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def declared(chapter: Chapter) -> Declared:
    """The annotation and the default of each name in the cell tagged `parameters`."""
    cells = [c for c in chapter.read().cells if "parameters" in c.metadata.get("tags", ())]
    try:
        lines = [line for cell in cells for line in ast.parse(cell.source).body]
    except SyntaxError as error:
        raise InputError(f"{chapter.file}: the parameters cell is not Python: {error}") from error
    return dict(_declaration(line, chapter.file) for line in lines)


def _declaration(line: ast.stmt, file: Path) -> tuple[str, tuple[str, Any]]:
    match line:
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            with suppress(ValueError):
                return name, (ast.unparse(line.annotation), ast.literal_eval(value))
    raise InputError(f"{file}: write the parameter {ast.unparse(line)!r} as `name: type = literal`")


def read_file(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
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
            origin, layer = str(chapter.preset(params)), read_file(chapter.preset(params))
            check_names(layer, [names], origin)
            _say_overruled(chapter, layer.keys() - overrides.keys(), origin)
        defaults = {name: default for name, (_, default) in names.items()}
        resolved.append(defaults | layered(names, [(origin, layer), ("-p", overrides)]))
    return resolved


def _say_overruled(chapter: Chapter, preset: Collection[str], origin: str) -> None:
    """A default that was edited in a copy of the chapter is not what runs, if a preset sets it."""
    if chapter.copy is None:
        return
    original = declared(replace(chapter, copy=None))
    for name, (annotation, default) in declared(chapter).items():
        if name in preset and original.get(name) != (annotation, default):
            notice(f"{origin} overrules {name} = {default!r} in {chapter.copy}. Set it with -p.")


def layered(names: Declared, layers: Sequence[tuple[str, Mapping[str, Any]]]) -> dict[str, Any]:
    """The typed values that (origin, mapping) pairs give to these parameters. The last wins."""
    return {
        name: _checked(name, layer[name], names[name][0], origin)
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


def _checked(name: str, value: Any, annotation: str, origin: str) -> Any:
    try:
        return _convert(value, annotation)
    except (ValueError, TypeError, KeyError, ArithmeticError, yaml.YAMLError) as error:
        raise InputError(f"{origin}: {name} must be {annotation}, got {value!r}") from error


def _convert(value: Any, annotation: str) -> Any:
    container, _, inner = annotation.removesuffix("]").partition("[")
    if inner and isinstance(value, str):
        bare = container == "list" and not value.lstrip().startswith("[")
        value = yaml.load(f"[{value}]" if bare else value, yaml.BaseLoader)
    match container, value:
        case "list", list():
            return [_convert(item, inner) for item in value]
        case "dict", dict():
            return {key: _convert(item, inner.partition(", ")[2]) for key, item in value.items()}
        case "str", str():
            return value
        case "bool", str():
            return _BOOLEANS[value.lower()]
        case "float", str() if math.isfinite(float(value)):
            return float(value)
        case "int", str() if Decimal(value) % 1 == 0:
            return int(Decimal(value))
    raise TypeError(annotation)
