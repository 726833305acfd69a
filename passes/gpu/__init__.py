"""Passes that make thread-level code safe to run on a GPU."""
