from __future__ import annotations

from dataclasses import replace

from workbench.ir.stmt import Kernel, Parallel, Stmt
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.tile.infer_layouts.solver import solve_layouts
from workbench.passes.tile.loop_layouts import choose_layout
from workbench.passes.tile.operator import Site, tiles_in
from workbench.passes.tile.thread_ranges import rewrite_at


@block_pass("tile")
def infer_layouts(kernel: Kernel, context: Context) -> Kernel:
    """Decide which thread holds each element of each fragment, and how each shared tile is arranged.

    The program never says, but its operators care. They are asked three times, with growing freedom.
    At the strict level they state what the hardware demands. At the common level those layouts spread
    to the buffers that are used with them. At the free level an operator may invent one, which then spreads too.

        total = T.alloc_fragment(...)    ->    total = T.alloc_fragment(..., layout=T.Fragment(...))

    A fragment's layout reads: register `r` of thread `t` holds the element `holds(t, r)`. Where a
    statement needs an element that another thread holds, the fragment is copied through shared memory.

    Known as layout inference or propagation: TileLang's LayoutInference. A conversion is Triton's convert_layout.
    """
    inference = solve_layouts(kernel, context)
    for choice in inference.choices:
        step(choice.user, choice.title, choice.why, result=choice.kernel, figure=choice.figure)
        remark(choice.user, choice.summary)
    for alloc in tiles_in(inference.kernel):
        if alloc.buffer not in inference.site.layouts:
            remark(alloc, f"No operator cares how `{alloc.buffer.name}` is arranged, so it stays row-major.")
    return replace(kernel, body=rewrite_at(inference.kernel.body, inference.site, _with_loop_layout))


def _with_loop_layout(stmt: Stmt, site: Site) -> Stmt | None:
    return replace(stmt, layout=choose_layout(stmt, site)[0]) if isinstance(stmt, Parallel) else None
