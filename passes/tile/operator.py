"""The protocol that every tile operator follows. The operators themselves are in `ops/`, one to a file."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Expr, Node, Region
from workbench.ir.instructions import BarrierInstruction
from workbench.ir.layout import Fragment, Layout
from workbench.ir.operation import Mask, TileOperation, arguments_of
from workbench.ir.rewrite import find
from workbench.ir.stmt import Alloc, Body, Kernel, Parallel, Stmt
from workbench.ir.target import WARP, Options, Target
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
    """A layout for a buffer, and the end of a sentence that says why."""

    buffer: Buffer
    layout: Layout | Fragment
    because: str


@dataclass(frozen=True)
class Site:
    """What an operator knows of the place where it stands."""

    target: Target
    options: Options
    threads: int
    """How many threads get here: the block's, unless an enclosing `if` on the thread index lets fewer in."""
    thread: Expr
    """The running thread's number among those. Layouts count from `first_thread`."""
    ranges: Ranges
    layouts: dict[Buffer, Layout | Fragment]
    """Those known so far. When lowering, every fragment has one."""
    registers: Mapping[Buffer, Buffer] = field(default_factory=dict)
    """When lowering, the array in which each thread keeps its share of each fragment."""
    first_thread: int = 0
    workspaces: list[Buffer] = field(default_factory=list)

    @staticmethod
    def of(kernel: Kernel, context: Context) -> Site:
        layouts = {alloc.buffer: alloc.layout for alloc in find(kernel, Alloc) if alloc.layout}
        ranges = ranges_of(kernel, context.sizes)
        return Site(context.target, context.options, kernel.thread_count, kernel.thread_index, ranges, layouts)

    @property
    def has_whole_warps(self) -> bool:
        """Whether the threads here are whole warps, as a shuffle requires."""
        return self.threads % WARP == 0 and self.first_thread % WARP == 0

    def fragment(self, buffer: Buffer) -> Fragment | None:
        layout = self.layouts.get(buffer)
        return layout if isinstance(layout, Fragment) else None

    def shared_layout(self, buffer: Buffer) -> Layout | None:
        layout = self.layouts.get(buffer)
        return layout if isinstance(layout, Layout) else None

    def add_workspace(self, count: int, dtype: str, name: str = "workspace") -> Buffer:
        """When lowering, scratch space in shared memory. The pass allocates it."""
        self.workspaces.append(Buffer(name, (Const(count),), dtype, "shared"))
        return self.workspaces[-1]


@dataclass(frozen=True, slots=True)
class Operator(TileOperation):
    """A statement about whole tiles. `reference` defines it independently of `lower`, so one can check the other."""

    def named_operands(self) -> dict[str, tuple[Region, Mask]]:
        names = [spec.name for spec in arguments_of(type(self)) if "mask" in spec.metadata]
        return dict(zip(names, self.operands(), strict=True))

    def as_written(self) -> Stmt | Body:
        """What the parser puts in the program for it."""
        return self

    def canonicalize(self, site: Site) -> Body | None:
        """Simpler statements to stand in its place, if there are any."""
        return None

    def infer_layout(self, site: Site, level: Level) -> list[Proposal]:
        """The layouts that it demands or can deduce. It may be asked many times, so it keeps no state."""
        return []

    def workspace_bytes(self, site: Site) -> int:
        """The most shared memory that its lowering takes, given the layouts at `site`."""
        return 0

    def lower(self, site: Site) -> Body:
        """The statements that one thread runs."""
        raise Error(f"T.{self.name} has no lowering.", "keeping the canonicalize pass in the pipeline.")


Collective = Operator | Parallel
"""A statement whose work is shared out among all the threads that reach it."""


def word_for(collective: TileOperation | Parallel) -> str:
    """A collective's name as the user wrote it, such as `T.copy`."""
    return "T.Parallel" if isinstance(collective, Parallel) else f"T.{collective.name}"


def tiles_in(tree: Node) -> list[Alloc]:
    """The buffers that can have a layout. An mbarrier lies in shared memory too, but holds no data."""
    mbarriers = {each.barrier.buffer for each in find(tree, BarrierInstruction)}
    on_chip = (alloc for alloc in find(tree, Alloc) if alloc.buffer.scope in ("shared", "fragment"))
    return [alloc for alloc in on_chip if alloc.buffer not in mbarriers]
