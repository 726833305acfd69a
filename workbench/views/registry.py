"""Which function draws which figure. Each file of this package registers its own.

A *figure* is a plain object that a pass attaches to a step or an error, or that a user shows. Its *picture* is
JSON with a `kind`, which names the view in `assets/views/*_view.js` that draws it, a `title`, and the stepper's `tab`.

    @draws(Timeline)
    def timeline_picture(timeline: Timeline) -> PictureData:
        return {"kind": "timeline", "tab": "Time", "title": timeline.name, "rows": ...}
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from workbench.ir.errors import Error
from workbench.passes.notes import Step

PictureData = dict[str, Any]
Drawer = TypeVar("Drawer", bound=Callable[[Any], PictureData])


def no_picture(figure: object) -> Error:
    return Error(
        f"There is no picture of this {type(figure).__name__}.",
        "an isl set or map, a layout, a schedule, a computed tensor, an expression, or a step that has a figure.",
    )


@functools.singledispatch
def draw(figure: object) -> PictureData:
    raise no_picture(figure)


@draw.register
def _picture_of_step(step: Step) -> PictureData:
    if step.figure is None:
        raise no_picture(step)
    return draw(step.figure)


@functools.singledispatch
def answer(figure: object, **request: Any) -> PictureData:
    """What a view gets from `host.ask(request)`. A figure too large to send at once registers its own."""
    return draw(figure)


@answer.register
def _answer_of_step(step: Step, **request: Any) -> PictureData:
    return answer(step.figure, **request)


def draws(*classes: type) -> Callable[[Drawer], Drawer]:
    """Registers a function as the one that draws figures of these classes."""

    def register(drawer: Drawer) -> Drawer:
        for cls in classes:
            draw.register(cls, drawer)
        return drawer

    return register
