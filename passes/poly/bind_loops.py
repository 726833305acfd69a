from __future__ import annotations

from dataclasses import replace

from workbench.ir.directives import Mark
from workbench.ir.errors import Error, located
from workbench.ir.origin import descend
from workbench.ir.rewrite import exchange, find
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, For, Schedule
from workbench.ir.text.printer import headline
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import step
from workbench.passes.poly.nest import missing_loop


@block_pass("stages", "schedule")
def bind_loops(schedule: Schedule, context: Context) -> Schedule:
    """Mark the loops whose trips go to different blocks or threads.

    A GPU has no parallel loop. It starts a grid of blocks, each a group of threads, and every
    thread asks `blockIdx` and `threadIdx` which trip it is. A mark only records that choice:

        for xi in range(32):      ->      for xi in T.thread_binding(32, thread="threadIdx.x"):
    """
    for directive in find(schedule, Mark):
        with located(directive.span):
            old = next((loop for loop in find(schedule, For) if loop.var is directive.loop), None)
            if old is None:
                raise missing_loop(directive.loop, [])
            if old.kind not in ("serial", directive.kind):
                raise Error(
                    f"Loop `{old.var.name}` is already marked {old.kind}.", "splitting it, and marking each part."
                )
        new = replace(old, kind=directive.kind, origin=descend(directive.origin, old.origin))
        schedule = exchange(exchange(schedule, old, new), directive, ())
        step(directive, headline(directive), _effect(new), result=schedule)
    return schedule


def _effect(loop: For) -> str:
    trips = f"Each of the {loop.stop} trips of `{loop.var.name}`"
    if loop.kind in BLOCK_AXES:
        return f"{trips} goes to another block. Blocks run in any order, and cannot wait for each other."
    if loop.kind in THREAD_AXES:
        neighbours = " Neighbours along x form a warp, whose accesses to neighbouring elements merge into one."
        return f"{trips} goes to another thread of the block.{neighbours * (loop.kind == 'threadIdx.x')}"
    return f"{trips} gets its own copy of the body."
