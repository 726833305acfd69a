"""The figure of a memory plan."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PlacedTile:
    """A buffer that has `size` bytes from `offset`, and is needed from moment `first` to moment `last`."""

    name: str
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    """Where buffers lie and when they live. `moments` has a line of text for each position in time."""

    title: str
    tenants: tuple[PlacedTile, ...]
    moments: tuple[str, ...]
    limit: int | None = None
    """The bytes that the target offers."""
