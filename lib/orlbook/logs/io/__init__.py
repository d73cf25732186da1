"""One file for each format. `read.py` chooses among them."""
