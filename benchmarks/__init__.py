"""Comparisons with other tools. Run them from the repository's root, with `python -m`."""
