"""A small table as a picture, for `assets/views/facts_view.js`. Names in `backticks` are set as code."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.views.registry import PictureData

Row = tuple[str, Sequence[str]]
"""A tone ("good", "bad", "muted" or none), and the cells. The third cell is the verdict, and takes the colour."""


def facts_picture(tab: str, title: str, columns: Sequence[str], rows: Sequence[Row]) -> PictureData:
    return {
        "kind": "facts",
        "tab": tab,
        "title": title.replace("`", ""),
        "columns": list(columns),
        "rows": [{"tone": tone, "cells": list(cells)} for tone, cells in rows],
        "text": "\n".join("  ".join(cells) for _, cells in rows),
    }
