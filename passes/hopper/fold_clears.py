from __future__ import annotations

from dataclasses import replace

from workbench.ir.arith.simplify import proves
from workbench.ir.expr import Buffer, Const, Load
from workbench.ir.rewrite import bodies, exchange, find, names, statements
from workbench.ir.stmt import Body, For, Kernel, Stmt
from workbench.passes.hopper.large_kernels import for_large_kernels
from workbench.passes.manager import Context
from workbench.passes.notes import at_line, remark
from workbench.passes.tile.operator import Site
from workbench.passes.tile.ops import gemm_wgmma
from workbench.passes.tile.ops.fill import Fill
from workbench.passes.tile.ops.gemm import Gemm
from workbench.passes.tile.thread_ranges import collectives


def _clears(kernel: Kernel) -> list[tuple[Fill, Stmt]]:
    """Each statement that zeroes an accumulator, with the next one that uses it."""
    totals = {gemm.C.buffer for gemm in find(kernel, Gemm)}
    pairs = []
    for body in (body for stmt in statements(kernel) for body in bodies(stmt)):
        for at, fill in enumerate(body):
            if isinstance(fill, Fill) and fill.dst.buffer in totals and fill.dst.is_whole:
                users = _users(body[at + 1 :], fill.dst.buffer)
                if users and fill.value == Const(0, fill.value.dtype):
                    pairs.append((fill, users[0]))
    return pairs


def _users(body: Body, total: Buffer) -> list[Stmt]:
    return [stmt for stmt in body if total in names(stmt)]


@for_large_kernels("tile", lambda kernel: bool(_clears(kernel)))
def fold_clears(kernel: Kernel, context: Context) -> Kernel:
    """Let the first `wgmma` overwrite its accumulator, in place of adding to zeros.

        T.fill(c, 0)
        for k in range(64):        ->     for k in range(64):
            T.gemm(a, b, c)                   T.gemm(a, b, c, clear_accum=k == 0)

    That spares each thread a write to every one of its registers, during which the
    tensor cores would stand idle.

    Known as accumulator initialization folding. Triton's pass is OptimizeAccumulatorInit.
    """
    whole = Site.of(kernel, context)
    sites = collectives(kernel.body, whole)
    on_wgmma = {id(gemm) for gemm, site in sites if isinstance(gemm, Gemm) and gemm.backend(site) is gemm_wgmma}
    for fill, user in _clears(kernel):
        total = fill.dst.buffer
        gemm, is_first = user, None
        if isinstance(user, For) and not find(user.start, Load) and proves(user.start < user.stop, whole.ranges):
            inside = _users(user.body, total)
            if len(inside) == 1:
                gemm, is_first = inside[0], user.var.equals(user.start)
        if isinstance(gemm, Gemm) and id(gemm) in on_wgmma and gemm.C.buffer is total:
            kernel = exchange(kernel, gemm, replace(gemm, clear_accum=is_first or True))
            kernel = exchange(kernel, fill, ())
            remark(gemm, f"The first `wgmma` overwrites `{total.name}`, so nothing needs to clear it.")
        else:
            remark(fill, f"`{total.name}` is still cleared, since its next use{at_line(user)} need not be a `wgmma`.")
    return kernel
