"""A sweep file: notebooks, and a grid of parameters to run them on."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from orlbook._utils.errors import InputError, suggest
from orlbook._utils.run_store import hash_of
from orlbook.book.chapters import PRESETS, Chapter, code_of, named_chapters
from orlbook.book.parameters import (
    check_names,
    declared,
    layered,
    literal_defaults,
    read_file,
    resolve,
)
from orlbook.book.runner.execution import Job

_KEYS = ("chapters", "experiment", "preset", "parameters", "grid")
_MAX_POINTS = 100_000


class Sweep(NamedTuple):
    jobs: Sequence[Job]
    varied: Sequence[str]


def is_sweep(params: str) -> bool:
    return params not in PRESETS and Path(params).is_file() and "grid" in read_file(Path(params))


def read_sweep(path: Path, book: Path, names: Sequence[str], overrides: Mapping[str, Any]) -> Sweep:
    """A job for each notebook and point of the grid. An override fixes its parameter for all.

    Args:
        names: Chapters to run in place of the file's.
    """
    spec = read_file(path)
    for key in spec.keys() - {*_KEYS}:
        raise InputError(f"{path}: a sweep has no entry {key!r}. {suggest(key, _KEYS)}")
    fixed, grid = spec.get("parameters") or {}, spec["grid"]
    if not isinstance(fixed, dict):
        raise InputError(f"{path}: `parameters` must map names to values")
    if not (isinstance(grid, dict) and all(isinstance(x, list) and x for x in grid.values())):
        raise InputError(f"{path}: `grid` must map each name to a list, as in `seed: [0, 1, 2]`")
    if (size := math.prod(map(len, grid.values()))) > _MAX_POINTS:
        raise InputError(f"{path}: the grid has {size:,} points; the limit is {_MAX_POINTS:,}")
    chapters = named_chapters(book, names) if names else _notebooks(spec, book, path)
    declarations = [declared(chapter) for chapter in chapters]
    for origin, layer in (str(path), fixed | grid), ("-p", overrides):
        check_names(layer, declarations, origin)

    jobs: dict[str, Job] = {}
    for chapter, types in zip(chapters, declarations, strict=True):
        notebook, base = chapter.read(), _base(chapter, spec.get("preset"), path)
        code = code_of(notebook)
        for point in product(*grid.values()):
            layers = (str(path), fixed | dict(zip(grid, point, strict=True))), ("-p", overrides)
            values = base | layered(types, layers)
            # The name tells a finished run from one whose code or parameters have since changed.
            name = f"{chapter.source.stem}-{hash_of([code, values])[:10]}"
            jobs[name] = Job(name, chapter.name, notebook, values)
    return Sweep(list(jobs.values()), list(grid))


def _notebooks(spec: Mapping[str, Any], book: Path, path: Path) -> list[Chapter]:
    if "experiment" not in spec:
        names = spec.get("chapters")
        if not names:
            raise InputError(f"{path}: say what to run, as in `chapters: [02]`")
        return named_chapters(book, list(map(str, names if isinstance(names, list) else [names])))
    known = sorted(source.stem for source in book.glob("notebooks/experiments/*.py"))
    if (name := str(spec["experiment"])) not in known:
        raise InputError(f"{path}: there is no experiment {name!r}. {suggest(name, known)}")
    return [Chapter(book, f"experiments/{name}")]


def _base(chapter: Chapter, preset: Any, path: Path) -> dict[str, Any]:
    if preset is None:
        return literal_defaults(declared(chapter))
    if preset not in PRESETS:
        raise InputError(f"{path}: there is no preset {preset!r}. {suggest(str(preset), PRESETS)}")
    return resolve([chapter], preset, {})[0]
