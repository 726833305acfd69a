"""What the layers below `Trace` need of one, since they cannot import it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from workbench.ir.errors import Error
from workbench.ir.text.printer import Line
from workbench.passes.manager import Pass, Record


class Traced(Protocol):
    records: list[Record]
    passes: list[Pass]
    is_complete: bool

    @property
    def program(self) -> Any: ...
    def __getitem__(self, key: int | str) -> Any: ...
    def build(self) -> Any: ...
    def launch(self, *arrays: Any) -> Any: ...


def language_of(trace: Traced) -> str:
    """What to call the final code."""
    return {"c": "C", "vector": "vector listing"}.get(trace.records[0].ir.target.name, "CUDA")


def final_lines(trace: Traced) -> Sequence[Line]:
    """The final code, or a comment that says why there is none."""
    try:
        lines: Sequence[Line] = trace.program.lines
    except Error as error:
        return [Line(f"// {line}") for line in error.message.splitlines()]
    return lines
