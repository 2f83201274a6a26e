"""Judging answers. A kind of check is one class in a file of its own, and one row in `table.py`."""
