"""How results are shown: numbers as text, figures, and self-contained pages."""
