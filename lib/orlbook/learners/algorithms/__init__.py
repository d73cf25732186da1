"""One file for each paper, and `table.py`, which lists them."""
