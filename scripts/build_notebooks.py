"""Rebuild the stored notebooks from their sources: `make notebooks [CHAPTERS="01 02"]`."""

import sys
from base64 import b64decode

import joblib
import nbformat

from orlbook.book.chapters import Chapter, choose_chapters, find_book
from orlbook.book.runner.building import build


def save_cover(chapter: Chapter) -> None:
    """The README shows the figure of the cell that is tagged `cover`."""
    for cell in nbformat.read(chapter.stored, as_version=4).cells:
        if "cover" in cell.metadata.get("tags", ()):
            picture = b64decode(cell.outputs[0].data["image/png"])
            (chapter.book / "docs" / "cover.png").write_bytes(picture)


if __name__ == "__main__":
    chapters = choose_chapters(find_book(), sys.argv[1:])
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        joblib.Parallel(min(len(chapters), 2))(map(joblib.delayed(build), chapters))
    for chapter in chapters:
        save_cover(chapter)
        print(chapter.stored)
