"""A Jupyter server extension: when a chapter's notebook is saved, its `.py` follows.

Jupytext's own pairing would open the notebook from the `.py`, and that round trip is not exact: an
unclosed quote merges every cell after it. So what Jupyter opens is only ever the `.ipynb`.
"""

from pathlib import Path
from typing import Any

import jupytext
import nbformat
from nbformat import NotebookNode

from orlbook._utils.files import write_text
from orlbook._utils.folders import set_aside

_FILTERS = {"notebook_metadata_filter": "kernelspec,-jupytext", "cell_metadata_filter": "tags,-all"}


def as_script(notebook: NotebookNode) -> str:
    metadata = notebook.metadata | {"jupytext": _FILTERS}
    return str(jupytext.writes(nbformat.from_dict(notebook | {"metadata": metadata}), "py:percent"))


def follow(model: dict[str, Any], path: str, contents_manager: Any) -> None:
    """A `.py` with edits of its own is first moved to `earlier_N`."""
    stored = Path(contents_manager.root_dir, path.strip("/"))
    source = stored.with_suffix(".py")
    in_a_book = stored.with_name("jupytext.toml").exists()
    if not in_a_book or stored.suffix != ".ipynb" or model.get("type") != "notebook":
        return
    after = as_script(nbformat.from_dict(model["content"]))
    script = source.read_text(encoding="utf-8") if source.exists() else None
    if "from orlbook.book import" not in (script or after):  # it is no chapter
        return
    before = as_script(nbformat.read(stored, 4)) if script and stored.exists() else None
    if after not in (before, script):
        set_aside(source.parent, [source.name] * (script != before))
        write_text(source, after)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(app: Any) -> None:
    # Jupytext's extension replaces the contents manager as it loads, so wait for that.
    app.io_loop.add_callback(lambda: app.contents_manager.register_pre_save_hook(follow))
