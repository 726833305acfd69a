"""`wb.show`, and the objects that draw themselves as a cell's last line."""

from __future__ import annotations

from typing import Any

from workbench import te
from workbench.passes.poly.footprint import ComputeAtTransform


def show(subject: object) -> Any:
    """A picture of an isl set or map, a layout, a schedule, a tensor's formula, or a step of a pass.

    It is an ordinary widget, so it can go in an ipywidgets layout, and its `selection` is a trait.
    """
    from workbench.widgets.picture import Picture

    return Picture(subject)


def _bundle(subject: object, **_: Any) -> Any:
    return show(subject)._repr_mimebundle_()


# These classes sit below the widgets and cannot import them, so they are taught to display from up here.
for _cls in (te.Schedule, ComputeAtTransform):
    _cls._repr_mimebundle_ = _bundle  # type: ignore[union-attr]
