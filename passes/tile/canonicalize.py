from __future__ import annotations

from dataclasses import replace

from workbench.ir.rewrite import adopt
from workbench.ir.stmt import Body, For, Kernel, Parallel, Stmt
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark
from workbench.passes.tile.legality import check_collectives
from workbench.passes.tile.operator import Operator, Site
from workbench.passes.tile.thread_ranges import rewrite_at


@block_pass("tile", "tile")
def canonicalize(kernel: Kernel, context: Context) -> Kernel:
    """Rewrite shorthand into one standard form, so that later passes have fewer cases.

        T.clear(total)      ->      T.fill(total, 0.0)

    This is also where the promises of the tile level are checked: all threads reach each tile
    operator together, and the iterations of a `T.Parallel` loop are really independent.
    """
    site = Site.of(kernel, context)

    def standard(node: Stmt, site: Site) -> Stmt | Body | None:
        match node:
            case Operator():
                simpler = node.canonicalize(site)
                return None if simpler is None else rewrite_at(adopt(simpler, node.origin), site, standard)
            case Parallel(outer, extents, (Parallel(inner, inner_extents, body, None),), None):
                remark(node, "Nested T.Parallel loops share out one set of iterations, so they become one loop.")
                return replace(node, vars=outer + inner, extents=extents + inner_extents, body=body)
            case For(kind="pipelined"):
                remark(
                    node,
                    f"Loop `{node.var.name}` runs its trips one after another: its copies do not overlap its "
                    "arithmetic.",
                )
                return replace(node, kind="serial", stages=0)
        return None

    kernel = replace(kernel, body=rewrite_at(kernel.body, site, standard))
    check_collectives(kernel, site)
    return kernel
