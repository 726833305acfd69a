"""Which copies of a pipelined loop may be started early, and the extra versions of their tiles that this takes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir import dtypes
from workbench.ir.analysis.definitions import Definitions
from workbench.ir.analysis.effects import accesses, own_accesses
from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.simplify import proves, simplify
from workbench.ir.expr import Buffer, Const, Expr, Load, Node, Region, all_of, inside
from workbench.ir.instructions.tma import tile_alignment
from workbench.ir.layout import AXES, Layout
from workbench.ir.operation import Operation
from workbench.ir.origin import descend
from workbench.ir.rewrite import Tree, bodies, find, rewrite, statements
from workbench.ir.stmt import Alloc, Body, For, Kernel, Parallel, Stmt, Store
from workbench.passes.figures.pipeline import Action
from workbench.passes.notes import at_line
from workbench.passes.pipelining.concurrent import concurrent_accesses, is_in_flight
from workbench.passes.tile.operator import Operator
from workbench.passes.tile.ops.copy import TileCopy


@dataclass(frozen=True)
class Prefetch:
    """A copy from global to shared memory in a pipelined loop."""

    written: TileCopy
    copy: TileCopy
    """The same with the loop's own names written out, so that it can stand anywhere."""
    alloc: Alloc

    @property
    def layout(self) -> Layout | None:
        return self.alloc.layout if isinstance(self.alloc.layout, Layout) else None

    @property
    def tile(self) -> Buffer:
        return self.copy.dst.buffer


def needs_threads(copy: TileCopy, ranges: Ranges) -> str | None:
    """Why each element must pass through a thread's registers, if it must."""
    src, dst = copy.src, copy.dst
    if src.buffer.dtype != dst.buffer.dtype:
        return f"the copy converts {src.buffer.dtype} to {dst.buffer.dtype}"
    last = src.element(tuple(Const(extent - 1) for extent in src.shape))
    within = all_of(inside(src.starts, src.buffer.shape) + inside(last, src.buffer.shape))
    if copy.fill not in (None, Const(0, dst.buffer.dtype)) and not proves(within, ranges):
        return f"it fills with {copy.fill} past the edge of `{src.buffer.name}`, where the hardware gives only zeros"
    return None


def is_load(stmt: Stmt) -> bool:
    return isinstance(stmt, TileCopy) and (stmt.src.buffer.scope, stmt.dst.buffer.scope) == ("global", "shared")


def prefetches(loop: For, kernel: Kernel) -> list[Prefetch]:
    allocs = {alloc.buffer: alloc for alloc in find(kernel, Alloc)}
    definitions = Definitions(loop.body, with_loads=True, max_nodes=None)  # `dependence` looks for the stores
    copies = [stmt for stmt in loop.body if isinstance(stmt, TileCopy) and is_load(stmt)]
    return [Prefetch(copy, definitions.expand(copy), allocs[copy.dst.buffer]) for copy in copies]


def dependence(load: Prefetch, loop: For, kernel: Kernel) -> str | None:
    """Why starting a copy some iterations early could change the result, if it could."""
    tile, needed = load.tile, {use.buffer for use in own_accesses(load.copy) if use.reads}
    if not load.copy.dst.is_whole:
        return f"it fills only a part of `{tile.name}`"
    if kernel.barriers == "explicit":
        return "the kernel's barriers are written out, and were placed for a copy that runs where it stands"
    for use in concurrent_accesses(loop, kernel):
        if use.writes and use.buffer in needed:
            return f"it reads `{use.buffer.name}`, which is written{at_line(use.stmt)} while the loop runs"
        if use.buffer is tile:
            return f"`{tile.name}` is also used{at_line(use.stmt)} while the loop runs"
    for use in accesses(loop.body):
        if use.buffer is tile and is_in_flight(use):
            return f"`{tile.name}` may still be in use{at_line(use.stmt)} when the next iteration begins"
        if use.writes and use.buffer in needed:
            return f"it reads `{use.buffer.name}`, which an earlier iteration may have written{at_line(use.stmt)}"
        if use.buffer is tile and use.writes and use.stmt is not load.written:
            return f"another statement writes `{tile.name}` too{at_line(use.stmt)}"
        if use.buffer is tile and len(use.region.starts) != len(tile.shape):
            return f"`{tile.name}` is indexed through .flat{at_line(use.stmt)}"
    if reader := _late_reader(kernel.body, tile, loop, False)[0]:
        return f"`{tile.name}` is read{at_line(reader)} with what another iteration left in it"
    return None


def _late_reader(body: Body, tile: Buffer, loop: For, is_stale: bool) -> tuple[Stmt | None, bool]:
    """A statement that may read what an iteration of `loop` left in `tile`, and whether `body` may end with that."""
    for stmt in body:
        for use in own_accesses(stmt):
            if use.buffer is tile and use.reads and is_stale:
                return stmt, True
            is_stale &= not (use.buffer is tile and use.writes and use.region.is_whole)
        before = is_stale or stmt is loop
        for inner in bodies(stmt) * (2 if isinstance(stmt, For) else 1):
            reader, after = _late_reader(inner, tile, loop, before)
            if reader:
                return reader, True
            is_stale |= after or stmt is loop
            before = is_stale  # also for an `else`, which other threads may take
    return None, is_stale


def versions(load: Prefetch, count: int, aligned: bool = False) -> Alloc:
    """The tile with a first axis for its versions. If `aligned`, each starts where TMA can write."""
    tile, shape, layout = load.tile, load.tile.static_shape, load.layout
    if count == 1:
        return Alloc(replace(tile), layout, origin=descend(load.alloc.origin))
    unit = tile_alignment(0)
    if aligned and not layout and tile.nbytes % unit:
        layout = Layout.row_major(shape)
    if layout:
        stride = layout.size + -layout.size % (unit // dtypes.size_of(tile.dtype))
        layout = Layout.of((count, *shape), AXES[0] * stride + layout.offset_of(AXES[1:]))
    return Alloc(replace(tile, shape=(Const(count), *tile.shape)), layout, origin=descend(load.alloc.origin))


def in_version(tree: Tree, tiles: dict[Buffer, Buffer], turn: Expr) -> Tree:
    """`tree` with each of `tiles` replaced by the version that `turn` uses."""

    def move(node: Node) -> Node | Body | None:
        if not isinstance(node, Alloc | Load | Store | Region) or node.buffer not in tiles:
            return None
        if isinstance(node, Alloc):
            return ()
        new = tiles[node.buffer]
        version = (turn % new.static_shape[0],) * (len(new.shape) - len(node.buffer.shape))
        if isinstance(node, Region):
            return Region(new, version + node.starts, (1,) * len(version) + node.extents)
        return replace(node, buffer=new, indices=version + node.indices)

    return rewrite(tree, move)


def without_unused(kernel: Kernel, tiles: set[Buffer]) -> Kernel:
    """Drops the allocations of those of `tiles` that only their versions have outlived."""
    unused = tiles - {use.buffer for use in accesses(kernel.body)}
    return rewrite(
        kernel, lambda node: () if isinstance(node, Alloc) and node.buffer in unused else None, expressions=False
    )


def uses(stmt: Stmt, tiles: set[Buffer]) -> bool:
    return any(use.buffer in tiles for use in accesses((stmt,)))


def use_action(stmt: Stmt) -> Action:
    work = next((each for each in statements(stmt) if isinstance(each, Operator | Parallel)), None)
    return Action("use", f"T.{work.name}" if isinstance(work, Operation) else "T.Parallel" if work else "use")


def iteration_count(loop: For) -> int | None:
    count = simplify(loop.stop - loop.start)
    return max(0, int(count.value)) if isinstance(count, Const) else None


def listed(loads: list[Prefetch]) -> str:
    return " and ".join(f"`{load.tile.name}`" for load in loads)


def is_pipelined(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind == "pipelined"


def has_pipelines(kernel: Kernel) -> bool:
    return any(map(is_pipelined, statements(kernel)))
