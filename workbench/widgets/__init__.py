"""Jupyter widgets. Importing this package imports anywidget, so nothing does that until one is shown."""
