"""`wb.show`, and the objects that draw themselves as a cell's last line."""

from __future__ import annotations

from typing import Any

from workbench.ir.errors import Error
from workbench.ir.shown import Shown


def show(subject: object, tab: str | None = None, title: str | None = None) -> Any:
    """A picture of an isl set or map, a layout, a schedule, a tensor's formula, or a step of a pass.

    Given a trace, `tab` and `title` pick one of its stepper's pictures: `wb.show(trace, "Layouts", "total")`.
    It is an ordinary widget, so it can go in an ipywidgets layout, and its `selection` is a trait.
    """
    from workbench.widgets.picture import Picture

    return Picture(subject, tab, title)


def _bundle(subject: Shown, **_: Any) -> Any:
    from workbench.debugger.comparison import Comparison
    from workbench.widgets.comparison import SideBySide

    return (SideBySide(subject) if isinstance(subject, Comparison) else show(subject))._repr_mimebundle_()


def _traceback_then_figure(error: Error) -> list[str]:
    """IPython prints these lines once this returns, so the figure waits for the end of the cell."""
    from IPython.core.getipython import get_ipython
    from IPython.display import display

    def draw_once() -> None:
        shell.events.unregister("post_execute", draw_once)
        _waiting.remove(error)
        display(show(error.figure))  # type: ignore[no-untyped-call]

    shell: Any = get_ipython()
    if shell and error.figure is not None and error not in _waiting:  # IPython asks again, for its history
        _waiting.append(error)
        shell.events.register("post_execute", draw_once)
    return _traceback(error)


_waiting: list[Error] = []
_traceback = Error._render_traceback_
Error._render_traceback_ = _traceback_then_figure  # type: ignore[method-assign,assignment]
Shown._repr_mimebundle_ = _bundle  # type: ignore[attr-defined]
