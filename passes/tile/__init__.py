"""Passes that turn statements about whole tiles into the code of one thread."""
