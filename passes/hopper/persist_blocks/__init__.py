from __future__ import annotations

from dataclasses import replace

from workbench.ir.expr import Const, Var
from workbench.ir.instructions import Atomic, AtomicFetch, Instruction, SyncThreads
from workbench.ir.operation import Operation
from workbench.ir.rewrite import adopt, find
from workbench.ir.stmt import Kernel
from workbench.ir.support.phrases import counted
from workbench.ir.target import Options
from workbench.passes import notes
from workbench.passes.hopper.large_kernels import block_count, for_large_kernels, spare_bytes
from workbench.passes.hopper.persist_blocks.tile_scheduler import Dealing
from workbench.passes.hopper.specialize_warps.producers import plan_rings
from workbench.passes.manager import Context
from workbench.passes.notes import at_line, remark
from workbench.passes.pipelining.plans import with_plain_pipelines
from workbench.passes.pipelining.prefetch import has_pipelines, is_load
from workbench.passes.tile.infer_layouts import infer_layouts
from workbench.passes.tile.lower_ops import lower_ops
from workbench.passes.tile.operator import Site
from workbench.passes.tile.ops.copy import TileCopy

_MAX_TILES = 1 << 20


def _needs_waves(kernel: Kernel, options: Options) -> bool:
    return has_pipelines(kernel) and block_count(kernel) > options.multiprocessors


@for_large_kernels("tile", _needs_waves)
def persist_blocks(kernel: Kernel, context: Context) -> Kernel:
    """Start one block for each multiprocessor, and let it work through many tiles.

    A new block waits for its first loads with nothing to do. One that stays can load
    the next tile's operands while it stores this tile's result.

        with T.Kernel(16, 32) as (bx, by):      with T.Kernel(128) as block:
            ...                            ->       for wave in range(4):
                                                        tile = wave * 128 + block
                                                        bx, by = ...

    The tiles of one wave form a compact patch, so that they share operands in the L2
    cache. No block waits for another, so the result is right on a GPU of any size.
    """
    if obstacle := _needs_own_blocks(kernel):
        return _declined(kernel, obstacle)
    dealing, block = Dealing(kernel, context.options.multiprocessors), Var("block")
    if dealing.problem:
        return _declined(kernel, dealing.problem)
    spare = spare_bytes(kernel, context, (infer_layouts, lower_ops))
    if spare < 0:
        return _declined(kernel, "its shared tiles fit only by sharing bytes, so early loads would have no room")
    loop = dealing.loop(block)
    # What is loaded once for each tile goes to the producer too. With two versions, the next tile's arrives early.
    if once := sum(copy.dst.buffer.nbytes for copy in kernel.body if isinstance(copy, TileCopy) and is_load(copy)):
        loop = replace(loop, kind="pipelined", stages=2 if once <= spare else 1)
    persistent = replace(kernel, blocks=(block,), grid=(Const(dealing.blocks),), body=adopt((loop,), kernel.origin))
    if copy := _load_without_producer(persistent, context):
        return _declined(kernel, f"no producer could start the T.copy{at_line(copy)} during the tile before")
    _explain(kernel, dealing)
    return persistent


def _declined(kernel: Kernel, obstacle: str) -> Kernel:
    remark(kernel, f"Each tile keeps a block of its own, because {obstacle}.")
    return kernel


def _needs_own_blocks(kernel: Kernel) -> str | None:
    if block_count(kernel) > _MAX_TILES:
        return f"the tiles are counted only at run time, or are more than {_MAX_TILES:,}"
    if kernel.barriers == "explicit":
        return "its barriers are written out, and there are none between one tile and the next"
    for each in find(kernel, Operation):
        is_harmless = isinstance(each, SyncThreads | Atomic) and not isinstance(each, AtomicFetch)
        if each.name == "print" or (isinstance(each, Instruction) and not is_harmless):
            return f"T.{each.name}{at_line(each)} may count on that"
    return None


def _load_without_producer(kernel: Kernel, context: Context) -> TileCopy | None:
    kernel = with_plain_pipelines(kernel)
    with notes.recording():
        rings = plan_rings(kernel, Site.of(kernel, context)).values()
    produced = {id(load.written) for ring in rings for load in ring.loads}
    return next((copy for copy in find(kernel, TileCopy) if is_load(copy) and id(copy) not in produced), None)


def _explain(kernel: Kernel, dealing: Dealing) -> None:
    order = "in the order of the grid"
    if dealing.panel:
        order = f"down panels of {counted(dealing.panel, 'row')}, so that a wave reads the fewest different bytes"
    remark(
        kernel, f"The {dealing.count} tiles go to {counted(dealing.blocks, 'block')} in {dealing.waves} waves, {order}."
    )
    if not dealing.is_even:
        remark(
            kernel, "Tiles differ in length, so every other wave is dealt out backwards, which evens the blocks out."
        )
