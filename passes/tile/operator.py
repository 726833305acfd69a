"""The protocol that every tile operator follows. The operators themselves are in `ops/`, one to a file."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Expr
from workbench.ir.layout import Fragment, Layout
from workbench.ir.operation import TileOperation
from workbench.ir.rewrite import find
from workbench.ir.stmt import Alloc, Body, Kernel
from workbench.ir.target import Options, Target
from workbench.passes.manager import Context


class Level(enum.StrEnum):
    """How much freedom an operator has when it is asked for layouts."""

    STRICT = "strict"
    """Only what the hardware demands."""
    COMMON = "common"
    """What follows from the layouts known so far."""
    FREE = "free"
    """Anything that works."""


@dataclass(frozen=True)
class Proposal:
    buffer: Buffer
    layout: Layout | Fragment
    because: str


@dataclass(frozen=True)
class Site:
    """What an operator knows of the place where it stands."""

    target: Target
    options: Options
    threads: int
    thread: Expr
    ranges: Ranges
    layouts: dict[Buffer, Layout | Fragment]
    """Those known so far. When lowering, every fragment has one."""
    registers: Mapping[Buffer, Buffer] = field(default_factory=dict)
    """When lowering, the array in which each thread keeps its share of each fragment."""

    @staticmethod
    def of(kernel: Kernel, context: Context) -> Site:
        layouts = {alloc.buffer: alloc.layout for alloc in find(kernel, Alloc) if alloc.layout}
        ranges = ranges_of(kernel, context.sizes)
        return Site(context.target, context.options, kernel.thread_count, kernel.thread_index, ranges, layouts)

    def fragment(self, buffer: Buffer) -> Fragment | None:
        layout = self.layouts.get(buffer)
        return layout if isinstance(layout, Fragment) else None


@dataclass(frozen=True, slots=True)
class Operator(TileOperation):
    """Its meaning is its `reference`, which owes nothing to the three methods here. So one can check the other."""

    def canonicalize(self, site: Site) -> Body | None:
        """Simpler statements to stand in its place, if there are any."""
        return None

    def infer_layout(self, site: Site, level: Level) -> list[Proposal]:
        """The layouts that it demands or can deduce. It may be asked many times, so it keeps no state."""
        return []

    def lower(self, site: Site) -> Body:
        """The statements that one thread runs."""
        raise Error(f"T.{self.name} has no lowering.", "keeping the canonicalize pass in the pipeline.")
