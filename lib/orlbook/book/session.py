"""The chapter that this kernel is running, and whether a false claim should stop it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import nbformat
from IPython import get_ipython

from orlbook._utils.errors import InputError
from orlbook.book.chapters import Chapter, code_of, find_book
from orlbook.book.outputs import results_of
from orlbook.book.parameters import resolve

if TYPE_CHECKING:
    import torch

# Set while nbval runs: each result is then compared with the one in the stored notebook.
CHECKING = "ORLBOOK_CHECK_STORED"


@dataclass
class Session:
    """`first` is a copy of the variables at the start, and `namespace` the variables themselves."""

    chapter: str = ""
    namespace: Mapping[str, Any] = field(default_factory=dict)
    first: Mapping[str, Any] = field(default_factory=dict)
    stored: Mapping[str, float | None] | None = None
    claims: dict[str, bool | None] = field(default_factory=dict)

    def must_hold(self) -> bool:
        """Whether this is a check of the stored notebook, or a batch run of the book's own."""
        if self.stored is not None:
            return True
        try:
            return not _attended() and self._unchanged(Chapter(find_book(), self.chapter))
        except (InputError, OSError):  # no such chapter is at hand, so this is a reader's own
            return False

    def _unchanged(self, chapter: Chapter) -> bool:
        presets = (name for name in ("default", "paper") if chapter.preset(name).exists())
        if not any(resolve([chapter], x, {})[0].items() <= self.first.items() for x in presets):
            return False
        if (shell := get_ipython()) is None:
            return True
        ran = {source.strip() for source in shell.history_manager.input_hist_raw}
        return all(source.strip() in ran for source in code_of(chapter.read()) if source.strip())


_session = Session()


def current() -> Session:
    return _session


def setup(chapter: str, namespace: Mapping[str, Any]) -> "torch.device":
    """Begin a chapter: apply the theme, note its parameters, and return its device.

    Call it as `setup("01_mdp_basics", globals())` after the parameters cell. It reads no file, so
    a notebook may be edited, renamed and moved.

    Args:
        chapter: The name that the chapter has in the book.
        namespace: The chapter's variables. `device` (by default `cpu`) and `full_size` (by default
            true) are read.

    Returns:
        The device that the `device` parameter names, with `auto` resolved.

    Raises:
        InputError: The device is unknown or not available.
    """
    from orlbook.fitting.devices import resolve_device
    from orlbook.plots.theme import use_theme

    global _session
    use_theme()
    device = str(namespace.get("device", "cpu"))
    _session = Session(chapter, namespace, {**namespace, "device": device})
    if os.environ.get(CHECKING):
        _session.stored = results_of(nbformat.read(Chapter(find_book(), chapter).stored, 4))
    return resolve_device(device)


def _attended() -> bool:
    """Whether a person is there. Jupyter's front ends offer to answer `input`; runners do not."""
    if (shell := get_ipython()) is None:
        return False
    return not hasattr(shell, "kernel") or shell.get_parent()["content"].get("allow_stdin", False)
