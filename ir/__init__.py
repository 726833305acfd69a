"""What a program is and what it means. Start with `expr.py` and `stmt.py`, then `rewrite.py`."""
