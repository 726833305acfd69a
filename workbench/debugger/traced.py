"""What the layers below `Trace` need of one, since they cannot import it."""

from __future__ import annotations

from typing import Any, Protocol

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
