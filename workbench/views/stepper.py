"""Everything that the stepper shows, so that stepping never has to ask Python."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from typing import Any

from workbench.ir.diff import Diff
from workbench.ir.layout import Layout
from workbench.ir.rewrite import find
from workbench.ir.stmt import Alloc
from workbench.ir.text.printer import Line, print_lines
from workbench.passes.manager import Record
from workbench.passes.tile.figures import Picture
from workbench.views.listings import Listings
from workbench.views.pictures import picture_of


def stepper_data(records: Sequence[Record], cuda: Sequence[Line]) -> dict[str, Any]:
    listings, figures = Listings(), _Figures()
    passes = [_pass(record, listings, figures) for record in records]
    module = records[0].ir
    page = {
        "title": module.entry.name,
        "target": module.target.name,
        "passes": passes,
        "cuda": listings.add(cuda, "cuda"),
    }
    return page | {"pictures": figures.pictures} | listings.data()


class _Figures:
    def __init__(self) -> None:
        self.pictures: list[dict[str, Any]] = []
        self._numbers: dict[object, int] = {}

    def add(self, figure: object) -> int:
        key = figure if isinstance(figure, Picture) else id(figure)
        if key not in self._numbers:
            self._numbers[key] = len(self.pictures)
            self.pictures.append(picture_of(figure))
        return self._numbers[key]


def _pass(record: Record, listings: Listings, figures: _Figures) -> dict[str, Any]:
    steps, before = [], (record.previous or record).lines
    for step in record.steps:
        after = print_lines(step.ir) if step.ir else before
        changes_text = any(each.ir for each in record.steps)
        steps.append(
            {
                "title": step.title,
                "why": step.why,
                "origin": listings.origin(step.origin),
                "diff": listings.diff(Diff(before, after)) if changes_text else None,
                "picture": None if step.figure is None else figures.add(step.figure),
            }
        )
        before = after
    pictures = [step["picture"] for step in steps if step["picture"] is not None]
    if record.name == "infer_layouts":
        pictures += [
            figures.add(_tile_picture(alloc)) for alloc in find(record.ir, Alloc) if alloc.buffer.scope in _TILES
        ]
    summary, _, rest = record.doc.partition("\n\n")
    return {
        "name": record.name,
        "group": record.group,
        "summary": " ".join(summary.split()),
        "explanation": [_paragraph(text) for text in rest.split("\n\n") if text],
        "added": record.diff.added,
        "removed": record.diff.removed,
        "diff": listings.diff(record.diff),
        "remarks": [{"text": remark.text, "origin": listings.origin(remark.origin)} for remark in record.remarks],
        "steps": steps,
        "pictures": list(dict.fromkeys(pictures)),
    }


_TILES = ("shared", "fragment")


def _tile_picture(alloc: Alloc) -> Picture:
    return Picture(alloc.buffer.name, alloc.layout or Layout.row_major(alloc.buffer.static_shape), alloc.buffer.dtype)


def _paragraph(text: str) -> dict[str, str]:
    return {"code": textwrap.dedent(text)} if text.startswith("    ") else {"text": " ".join(text.split())}


def static_html(records: Sequence[Record], cuda: Sequence[Line]) -> str:
    """For a saved notebook that is read without a kernel: each pass, folded, with its remarks and its diff."""

    def section(title: str, note: str, text: str, is_open: bool = False) -> str:
        heading = f"<summary><b>{html.escape(title)}</b> {html.escape(note)}</summary>"
        return f"<details{' open' * is_open}>{heading}<pre>{html.escape(text)}</pre></details>"

    first, *others = records
    sections = [section(first.name, first.doc, str(first.ir), is_open=True)]
    for record in others:
        said = [f"# {remark.text}" for remark in record.remarks]
        sections.append(
            section(record.name, record.doc.partition("\n")[0], "\n".join([*said, str(record.diff) or "No change."]))
        )
    return "".join([*sections, section("CUDA", "", "\n".join(line.text for line in cuda))])
