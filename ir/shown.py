"""A mark for objects that draw themselves as a cell's last line."""


class Shown:
    """Its subclasses sit below the widgets and cannot import them, so `workbench/display.py` teaches it to display."""
