"""Build the HTML book from the stored notebooks and the manual: `make html`."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from book_indexes import api_pages, bibliography, claims_index
from sphinx.cmd.build import build_main

from orlbook.book._chapters import list_chapters

ROOT = Path(__file__).resolve().parents[1]
PARTS = {
    "I. MDP basics": [1],
    "II. Off-policy evaluation": [2, 3],
    "III. Distribution shift": [4, 5, 6],
    "IV. Model-based RL": [7, 8],
    "V. Sample complexity": [9],
    "Closing": [10, 11],
}


def gather(folder: Path) -> None:
    """The repository's own layout is kept, so that links work both here and there."""
    chapters, readme = list_chapters(ROOT), (ROOT / "README.md").read_text(encoding="utf-8")
    shutil.copytree(ROOT / "docs", folder / "docs")
    (folder / "notebooks").mkdir()
    for chapter in chapters:
        shutil.copy(chapter.stored, folder / "notebooks")
    generated = {"claims": claims_index(chapters), "bibliography": bibliography(chapters)}
    generated |= api_pages()

    names = {int(chapter.name[:2]): chapter for chapter in chapters}
    contents = {
        part: [f"{n}. {names[n].title} <notebooks/{names[n].name}>" for n in numbers]
        for part, numbers in PARTS.items()
    }
    manual = dict.fromkeys(re.findall(r"^\| \[[^]]+\]\((docs/[\w-]+)\.md\)", readme, re.MULTILINE))
    contents |= {"Manual": list(manual), "Reference": ["claims", "bibliography", "api"]}
    trees = (
        "\n".join([f"\n```{{toctree}}\n:hidden:\n:caption: {part}", *pages, "```\n"])
        for part, pages in contents.items()
    )
    for name, text in (generated | {"index": readme + "".join(trees)}).items():
        (folder / f"{name}.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        source = Path(temporary, "pages")
        gather(source)
        options = ["-q", "-W", "-c", ROOT / "docs", "-d", Path(temporary, "cache")]
        out = Path(sys.argv[1]).resolve()
        if status := build_main([*map(str, options), str(source), str(out)]):
            sys.exit(status)
    print(out / "index.html")
