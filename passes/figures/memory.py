"""The figure of a memory plan."""

from __future__ import annotations

from dataclasses import dataclass, field

from workbench.ir.analysis.liveness import LiveRange
from workbench.ir.module import Module
from workbench.ir.stmt import Alloc, Kernel


@dataclass(frozen=True)
class PlacedTile:
    """A buffer that lies at `offset` during a live range, which counts the statements of the kernel's body."""

    alloc: Alloc
    offset: int
    live: LiveRange


@dataclass(frozen=True)
class MemoryPlan:
    """The offsets and live ranges of a kernel's buffers."""

    title: str
    kernel: Kernel = field(repr=False)
    tiles: tuple[PlacedTile, ...]
    limit: int
    """The bytes that the target offers."""
    earlier: tuple[Module, ...] = field(repr=False)
    """The snapshots before, latest first. They have the shapes that the buffers had before their layouts."""
