"""One picture as a widget of its own."""

from __future__ import annotations

import functools
import html
from typing import Any

import traitlets

from workbench.views import registry
from workbench.views.finding import find_picture
from workbench.views.pictures import picture_of
from workbench.widgets.base import Answer, Message, Widget
from workbench.widgets.bundle import widget_script


class Picture(Widget):
    """Any picture. `selection` follows the reader, and can be set: docs/views.md lists the keys of each view."""

    _esm = widget_script("views/picture_widget.js")
    data = traitlets.Dict().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)

    def __init__(self, subject: Any, tab: str | None = None, title: str | None = None) -> None:
        offer = None if tab is None else find_picture(subject, tab, title)
        data = offer.compute() if offer else picture_of(subject)
        super().__init__(data=data, selection=data.get("selection", {}))
        self._compute = offer.compute if offer else functools.partial(registry.answer, subject)

    def _serve(self, request: Message, answer: Answer) -> None:
        answer({"value": self._compute(**request["request"])})

    def static_view(self) -> dict[str, str]:
        data: dict[str, Any] = self.data
        text = f"{data['title']}\n{data.get('text', '')}".strip()
        still = data.get("svg", "").replace('fill="lightgrey"', 'fill="#eef2f7"')
        return {"text/plain": text, "text/html": still or f"<pre>{html.escape(text)}</pre>"}
