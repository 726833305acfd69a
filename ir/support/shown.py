"""Lets objects of the lower layers draw themselves in a notebook.

IPython asks the object itself. So this file, and no other in ir/, imports the widgets, and only once it is asked.
"""

from __future__ import annotations

from typing import Any


class Shown:
    """An object that draws itself as a cell's last line."""

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from workbench.display import widget_for

        return widget_for(self)._repr_mimebundle_()


def show_after_cell(figure: object) -> None:
    from workbench.display import show_after_cell

    show_after_cell(figure)
