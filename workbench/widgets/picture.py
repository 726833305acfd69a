"""One picture as a widget of its own."""

from __future__ import annotations

import html
from typing import Any

import traitlets

from workbench.views.pictures import picture_of
from workbench.widgets.base import Widget, script


class Picture(Widget):
    """Any picture. `selection` follows the reader, and can be set: docs/views.md lists the keys of each view."""

    _esm = script("picture_widget.js")
    data = traitlets.Dict().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)

    def __init__(self, subject: object) -> None:
        data = picture_of(subject)
        super().__init__(data=data, selection=data.get("selection", {}))

    def static_view(self) -> dict[str, str]:
        data: dict[str, Any] = self.data
        text = f"{data['title']}\n{data.get('text', '')}".strip()
        still = data.get("svg", "").replace('fill="lightgrey"', 'fill="#eef2f7"')
        return {"text/plain": text, "text/html": still or f"<pre>{html.escape(text)}</pre>"}
