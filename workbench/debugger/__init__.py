"""Tools for finding out what went wrong."""
