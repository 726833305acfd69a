"""One picture as a widget of its own."""

from __future__ import annotations

import html
from typing import Any

import traitlets

from workbench.views.pictures import picture_of
from workbench.widgets.base import Widget, script


class Picture(Widget):
    """A domain view, a layout map or a graph.

    `selection` follows the reader, and can be set: a domain view's parameters by name, or a layout map's `element`.
    """

    _esm = script("picture_widget.js")
    data = traitlets.Dict().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)

    def __init__(self, subject: object) -> None:
        data = picture_of(subject)
        super().__init__(data=data, selection={slider["name"]: slider["value"] for slider in data.get("sliders", [])})

    def static_view(self) -> dict[str, str]:
        data: dict[str, Any] = self.data
        sets = [
            f"{panel['title']}, {layer['label']}: {layer['text']}"
            for panel in data.get("panels", [])
            for layer in panel["layers"]
        ]
        text = "\n".join([data["title"], *sets, data.get("text", "")]).strip()
        still = data.get("svg", "").replace('fill="lightgrey"', 'fill="#eef2f7"')
        return {"text/plain": text, "text/html": still or f"<pre>{html.escape(text)}</pre>"}
