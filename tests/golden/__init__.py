"""What each pass does to a small program. `python -m tests.golden` writes the files of this folder again."""
