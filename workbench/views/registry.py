"""Which function draws which figure. Each file of this package registers its own.

A *figure* is a plain object that a pass attaches to a step or an error, or that a user shows. Its *picture* is
JSON with a `kind`, which names the view in `assets/*_view.js` that draws it, and a `title`.

    @draws(Timeline)
    def timeline_picture(timeline: Timeline) -> PictureData:
        return {"kind": "timeline", "title": timeline.name, "rows": ...}

A picture that is slow to work out puts a function under `"later"`, which returns the rest of its keys.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from workbench.ir.errors import Error
from workbench.passes.manager import Record

PictureData = dict[str, Any]
Drawer = TypeVar("Drawer", bound=Callable[[Any], PictureData])
Finder = Callable[[Record], Iterable[object]]

FINDERS: list[Finder] = []


@functools.singledispatch
def draw(figure: object) -> PictureData:
    raise Error(
        f"There is no picture of this {type(figure).__name__}.",
        "an isl set or map, a layout, a schedule, a computed tensor, an expression, or a step that has a figure.",
    )


def draws(*classes: type) -> Callable[[Drawer], Drawer]:
    """Registers a function as the one that draws figures of these classes."""

    def register(drawer: Drawer) -> Drawer:
        for cls in classes:
            draw.register(cls, drawer)
        return drawer

    return register


def finds_figures(finder: Finder) -> Finder:
    """Registers a function that reads figures off a snapshot, for pictures that no step has to attach."""
    FINDERS.append(finder)
    return finder
