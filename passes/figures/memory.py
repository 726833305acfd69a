"""The figure of a memory plan."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PlacedTile:
    """A buffer that has `size` bytes from `offset`, and is live from moment `first` to moment `last`."""

    name: str
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    """The offsets and live ranges of buffers. `moments` has a line of text for each position in time."""

    title: str
    tiles: tuple[PlacedTile, ...]
    moments: tuple[str, ...]
    limit: int | None = None
    """The bytes that the target offers."""
