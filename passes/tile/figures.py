"""What the tile passes attach to their steps, for the views to draw."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.layout import Fragment, Layout


@dataclass(frozen=True)
class Picture:
    """A layout with a caption. A shared tile needs its dtype, which decides the banks."""

    title: str
    layout: Layout | Fragment
    dtype: str = "float32"
