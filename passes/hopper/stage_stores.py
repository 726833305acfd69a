from __future__ import annotations

import itertools
from dataclasses import replace
from typing import TypeGuard

from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import ZERO, Buffer, Const, Expr, Region, Var
from workbench.ir.instructions import CommitGroup, WaitGroup
from workbench.ir.instructions.ldmatrix import SIXTEEN_BITS
from workbench.ir.layout import swizzled
from workbench.ir.rewrite import adopt, find
from workbench.ir.stmt import Alloc, Body, If, Kernel, RoleSplit, Stmt, loop
from workbench.passes.hopper.large_kernels import for_large_kernels, spare_bytes
from workbench.passes.hopper.store_with_tma import store_obstacle
from workbench.passes.hopper.tma_copies import final_split, tma_obstacle
from workbench.passes.manager import Context
from workbench.passes.notes import remark
from workbench.passes.tile.operator import Site
from workbench.passes.tile.ops import copy_matrix
from workbench.passes.tile.ops.copy import TileCopy
from workbench.passes.tile.ops.copy_tma import BulkStore
from workbench.passes.tile.thread_ranges import branch_sites, rewrite_at

_PIECE_WIDTHS = (128, 64, 32)


def _is_result(stmt: Stmt) -> TypeGuard[TileCopy]:
    return isinstance(stmt, TileCopy) and (stmt.src.buffer.scope, stmt.dst.buffer.scope) == ("fragment", "global")


def _consumers_store(kernel: Kernel) -> bool:
    roles = final_split(kernel)
    return roles is not None and any(map(_is_result, find(roles.otherwise, TileCopy)))


@for_large_kernels("tile", _consumers_store)
def stage_stores(kernel: Kernel, context: Context) -> Kernel:
    """Send a finished accumulator through shared memory, so that TMA writes it out.

    By itself a warp stores 16 bytes to each of eight rows at a time, which wastes most
    of each access. With `stmatrix` it only drops its share in a staging tile and goes on.

                                     for piece in range(4):
                                         (wait until TMA has read stage[piece % 2])
        T.copy(c, C[y, x])    ->         T.copy(c[:, piece * 64:...], stage[piece % 2])
                                         T.bulk_store(stage[piece % 2], C[y, x + piece * 64])

    The pipeline's stages leave little room, so a large tile goes in pieces.

    Known as a shared-memory epilogue, with epilogue subtiling. A GEMM's epilogue is what follows its main loop.
    """
    *setup, roles = kernel.body
    assert isinstance(roles, RoleSplit)
    _, consumers = branch_sites(roles, Site.of(kernel, context))
    if not consumers:
        return kernel
    spare = spare_bytes(kernel, context)
    stages: list[Alloc] = []

    def stage(copy: Stmt, site: Site) -> Body | None:
        if not _is_result(copy) or site is not consumers:
            return None
        plan = _plan(copy, kernel, site, spare - sum(alloc.buffer.nbytes for alloc in stages))
        if isinstance(plan, str):
            remark(copy, f"The threads store `{copy.src.buffer.name}` straight from their registers, because {plan}.")
            return None
        remark(copy, str(plan))
        stages.append(adopt(Alloc(plan.tile, plan.layout), copy.origin))
        return plan.statements(site.thread.equals(0))

    work = rewrite_at(roles.otherwise, consumers, stage)
    if not stages:
        return kernel
    finish = adopt(If(consumers.thread.equals(0), (WaitGroup("store"),)), stages[-1].origin)
    return replace(kernel, body=(*stages, *setup, replace(roles, otherwise=(*work, finish))))


class _Staging:
    """A copy that goes in pieces of whole columns, through a staging tile with room for `slots` pieces."""

    def __init__(self, copy: TileCopy, slots: int, width: int) -> None:
        self.copy = copy
        self.slots = slots
        self.rows = copy.src.shape[0]
        self.width = width
        self.pieces = copy.src.shape[1] // width
        shape = slots, self.rows, width
        self.tile = Buffer(f"{copy.src.buffer.name}_stage", tuple(map(Const, shape)), copy.dst.buffer.dtype, "shared")
        self.layout = swizzled(shape, self.tile.dtype)

    def copies(self, piece: Expr) -> tuple[TileCopy, TileCopy]:
        """The copies of one piece: from registers into the staging tile, and from there to the array."""
        slot = Region(self.tile, (simplify(piece % self.slots), ZERO, ZERO), (1, self.rows, self.width))

        def piece_of(whole: Region) -> Region:
            corner = simplify(whole.element((ZERO, piece * self.width)))
            return Region(whole.buffer, corner, (*whole.extents[:-1], self.width))

        return TileCopy(piece_of(self.copy.src), slot), TileCopy(slot, piece_of(self.copy.dst), self.copy.disable_tma)

    def statements(self, is_leader: Expr) -> Body:
        piece = Var("piece")
        fill, drain = self.copies(piece if self.pieces > 1 else ZERO)
        steps: Body = fill, If(is_leader, (BulkStore(drain.src, drain.dst), CommitGroup("store")))
        if self.pieces > 1:
            free_slot = If(is_leader, (WaitGroup("store", self.slots - 1, only_reads=True),))
            steps = (loop(piece, self.pieces, (free_slot, *steps), "unroll"),)
        # This wait keeps two tiles' stores in order. It is free, as the last ones ended long ago.
        return If(is_leader, (WaitGroup("store"),)), *steps

    def __str__(self) -> str:
        sentence = f"`{self.copy.src.buffer.name}` goes out by `stmatrix` and TMA"
        if self.pieces == 1:
            return f"{sentence}, all at once."
        pieces = f"{self.pieces} pieces of {self.rows} × {self.width}"
        return f"{sentence}, in {pieces}. Shared memory has room for {self.slots} of them."


def _plan(copy: TileCopy, kernel: Kernel, site: Site, spare: int) -> _Staging | str:
    """Stages the whole tile if it fits, and else the widest pieces that do. A string says why there is no way."""
    if copy.dst.buffer.dtype not in SIXTEEN_BITS or len(copy.src.buffer.shape) != 2 or not copy.src.is_whole:
        return "`stmatrix` takes a whole matrix, to be stored in 16 bits"
    if len(copy.src.shape) != 2 or copy.dst.extents[-1] == 1:
        return f"its rows do not lie along those of `{copy.dst.buffer.name}`"
    columns = copy.src.shape[1]
    widths = [width for width in _PIECE_WIDTHS if width < columns and columns % width == 0]
    for slots, width in [(1, columns), *itertools.product((2, 1), widths)]:
        plan = _Staging(copy, slots, width)
        if plan.tile.nbytes > spare:
            continue
        fill, drain = plan.copies(ZERO)
        if not copy_matrix.fits(fill.src, site):
            return "its registers do not hold that many columns as 8 × 8 matrices"
        return tma_obstacle(drain, plan.layout, site) or store_obstacle(copy, kernel, site) or plan
    return f"only {max(0, spare):,} bytes of shared memory are free"
