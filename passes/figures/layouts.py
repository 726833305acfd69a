"""The figure of a clash in layout inference."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.layout import Fragment


@dataclass(frozen=True)
class Conflict:
    """Two layouts demanded of one buffer, each with who demands it, and an element on which they disagree."""

    buffer: str
    first: tuple[str, Fragment]
    second: tuple[str, Fragment]
    element: tuple[int, ...]
