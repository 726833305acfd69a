"""Writes `passes.md` from the docstrings of the passes: `python -m docs.write_passes`."""

from __future__ import annotations

import re
from pathlib import Path

import workbench as wb
from workbench.ir.files import check_replaceable, read_text, write_whole

PAGE = Path(__file__).with_name("passes.md")
ROOT = PAGE.parents[1]
TARGETS = {"GPU": "sm_90", "C": "c", "vector unit": "vector"}

INTRODUCTION = """\
# The passes, in order

`wb.pipeline(target)` is this list. A pass that has nothing to work on leaves no snapshot, so a trace shows only some.
`python -m docs.write_passes` makes this page from their docstrings, which the stepper shows too.
"""


def page() -> str:
    pipelines = {label: [each.name for each in wb.pipeline(target)] for label, target in TARGETS.items()}
    passes = {each.name: each for target in TARGETS.values() for each in wb.pipeline(target)}
    order = _merged(list(pipelines.values()))
    rows = [["pass", "group", *TARGETS], ["---"] * (2 + len(TARGETS))]
    for name in order:
        marks = ["✓" if name in pipeline else "" for pipeline in pipelines.values()]
        rows.append([f"[`{name}`](#{name})", passes[name].group, *marks])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    files = {path.relative_to(ROOT): path.read_text() for path in sorted((ROOT / "passes").rglob("*.py"))}
    sections = [f"## {name}\n\n{passes[name].doc}\n\n{_link(name, files)}\n" for name in order]
    return "\n".join([INTRODUCTION, table, *sections])


def _merged(pipelines: list[list[str]]) -> list[str]:
    """One order that agrees with each pipeline: a new name goes before the next of its own that is already placed."""
    order: list[str] = []
    for pipeline in pipelines:
        place = len(order)
        for name in reversed(pipeline):
            if name not in order:
                order.insert(place, name)
            place = order.index(name)
    return order


def _link(name: str, files: dict[Path, str]) -> str:
    defining = [path for path, text in files.items() if re.search(rf"^def {name}\(", text, re.MULTILINE)]
    # A helper elsewhere may have the same name.
    path = min(defining, key=lambda each: name not in (each.stem, each.parent.name))
    return f"Source: [{path}](../{path})"


if __name__ == "__main__":
    check_replaceable(PAGE, lambda path: "`python -m docs.write_passes` makes this page" in read_text(path))
    write_whole(PAGE, page().encode())
