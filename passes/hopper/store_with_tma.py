from __future__ import annotations

from dataclasses import replace

from workbench.ir.analysis.effects import accesses
from workbench.ir.arith.simplify import proves
from workbench.ir.expr import all_of
from workbench.ir.instructions import CommitGroup, WaitGroup
from workbench.ir.rewrite import find
from workbench.ir.stmt import If, Kernel, Stmt
from workbench.passes.hopper.tma_copies import on_hopper, tma_obstacle
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import at_line, remark
from workbench.passes.pipelining.prefetch import is_load
from workbench.passes.tile.operator import Site
from workbench.passes.tile.ops.copy import TileCopy
from workbench.passes.tile.ops.copy_tma import BulkStore
from workbench.passes.tile.thread_ranges import rewrite_at

_NOBODY_LOADS_AHEAD = "no producer loads it ahead of its use, so they would only wait"


def _is_store(stmt: Stmt) -> bool:
    return isinstance(stmt, TileCopy) and (stmt.src.buffer.scope, stmt.dst.buffer.scope) == ("shared", "global")


@on_hopper
@block_pass("tile", when=lambda kernel: any(is_load(each) or _is_store(each) for each in find(kernel, TileCopy)))
def store_with_tma(kernel: Kernel, context: Context) -> Kernel:
    """Let TMA write finished tiles from shared memory, and say of each other copy why the threads do it.

        T.copy(c, C[y, x])      ->      if tx == 0:
                                            T.bulk_store(c, C[y, x])
                                            T.commit_group("store");  T.wait_group("store")

    TMA undoes the swizzle and skips what lies past the edge of the array, so there are no guards and no addresses.

    Known as a TMA store epilogue. It is instruction selection, for a whole copy.
    """

    def choose(copy: Stmt, site: Site) -> Stmt | None:
        if not isinstance(copy, TileCopy) or not (is_load(copy) or _is_store(copy)):
            return None
        tile = (copy.dst if is_load(copy) else copy.src).buffer
        obstacle = tma_obstacle(copy, site.shared_layout(tile), site)
        if not obstacle:
            obstacle = _NOBODY_LOADS_AHEAD if is_load(copy) else store_obstacle(copy, kernel, site)
        if obstacle:
            remark(copy, f"The threads copy `{tile.name}` themselves and not with TMA, because {obstacle}.")
            return None
        remark(copy, f"One thread asks TMA to store `{tile.name}`.")
        store = BulkStore(copy.src, copy.dst, origin=copy.origin)
        return If(site.thread.equals(0), (store, CommitGroup("store"), WaitGroup("store")))

    body = rewrite_at(kernel.body, Site.of(kernel, context), choose)
    return kernel if body is kernel.body else replace(kernel, body=body)


def store_obstacle(copy: TileCopy, kernel: Kernel, site: Site) -> str | None:
    """Why TMA must not write this copy's destination, though it could."""
    array = copy.dst.buffer
    if kernel.barriers == "explicit":
        return "the kernel's barriers are written out, and TMA would need a barrier and a fence of its own"
    if not proves(all_of([start >= 0 for start in copy.dst.starts]), site.ranges):
        return f"the tile may start before the edge of `{array.name}`, which a TMA store must not"
    for use in accesses(kernel.body):
        if use.buffer is array and use.stmt is not copy:
            return f"`{array.name}` is also used{at_line(use.stmt)}, and no barrier orders TMA's writes with that"
    return None
