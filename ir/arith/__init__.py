"""Index arithmetic: the range of an expression, its simplest form, and its value at every point."""
