"""What the widgets share: their scripts, their style sheet, and a view for readers without a kernel."""

from __future__ import annotations

import re
from importlib.resources import files
from typing import Any

import anywidget

_ASSETS = files("workbench.assets")
_IMPORT = re.compile(r'^import .* from "\./(.+)";\n', re.MULTILINE)


def script(entry: str) -> str:
    """One ES module made of `entry` and those it imports, since a widget's module cannot fetch its neighbours."""
    texts: dict[str, str] = {}

    def include(name: str) -> None:
        if name not in texts:
            text = (_ASSETS / name).read_text(encoding="utf-8")
            for dependency in _IMPORT.findall(text):
                include(dependency)
            texts[name] = _IMPORT.sub("", text)

    include(entry)
    return "\n".join(texts.values())


def style_sheet() -> str:
    sheets = sorted((each for each in _ASSETS.iterdir() if each.name.endswith(".css")), key=lambda each: each.name)
    return "\n".join(each.read_text(encoding="utf-8") for each in sheets)


class Widget(anywidget.AnyWidget):
    _css = style_sheet()

    def static_view(self) -> dict[str, str]:
        """`text/plain` and `text/html`, for viewers that cannot run a widget."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return bundle | self.static_view(), metadata
