"""Rebuild the stored notebooks from their sources: `make notebooks [CHAPTERS="01 02"]`."""

import sys

import joblib

from orlbook.book._chapters import choose_chapters, find_book
from orlbook.book._stored import build

if __name__ == "__main__":
    chapters = choose_chapters(find_book(), sys.argv[1:])
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        joblib.Parallel(min(len(chapters), 2))(map(joblib.delayed(build), chapters))
    print(*(chapter.stored for chapter in chapters), sep="\n")
