"""How objects that sit below the widgets come to draw themselves in a notebook.

IPython asks the object itself, so this file looks upwards, at the last moment. It is the only one that does.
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
