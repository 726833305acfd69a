"""Passes on plain loops, whichever language they came from."""
