"""How often a GPU runs a moved stage, where that is not once for each iteration of the loops around it."""

from __future__ import annotations

import contextlib

from workbench.ir.arith.simplify import simplify
from workbench.ir.errors import Error
from workbench.ir.expr import ONE, Binary, Const, Expr, Var
from workbench.ir.ops.directives import VIRTUAL_THREAD, Bind
from workbench.ir.rewrite import find, variables
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, For
from workbench.passes.manager import Context
from workbench.passes.schedule.compute_at import attach, consumers_first
from workbench.passes.schedule.compute_at.moves import Move, PartlyPlaced
from workbench.passes.schedule.stages import kinds_of, loop_of, pending


def repeating_threads(placed: PartlyPlaced, context: Context) -> dict[str, Expr]:
    """The launch axes along which the latest stage is computed again and again, with their extents.

    Every thread needs a local buffer of its own, and every block a shared one, even if the stage is outside their loop.
    """
    move = placed.moves[-1]
    site = move.site
    if site.is_argument or move.plan.storage.is_workspace:
        return {}
    private = BLOCK_AXES if site.is_shared else BLOCK_AXES + THREAD_AXES
    idle = set(private).intersection(site.kinds.values()) - {site.kinds[each.var] for each in site.around}
    if not idle:
        return {}
    with contextlib.suppress(Error):  # the stages that are still to be placed may bring more threads
        for directive in consumers_first(placed.schedule):
            placed = attach(placed, directive, context)
    kinds = kinds_of(placed.schedule)
    given = {bind.loop: Const(bind.extent) for bind in pending(placed.schedule, Bind) if bind.extent}
    extents: dict[str, Expr] = {}
    for loop in find(loop_of(placed.schedule, site.around[0].var), For):
        if (axis := kinds[loop.var]) in idle:
            extent = given.get(loop.var, loop.stop)
            extents[axis] = simplify(Binary("max", extents.get(axis, extent), extent), site.ranges)
    return {axis: extents[axis] for axis in private if extents.get(axis, ONE) != ONE}


def virtual_threads_alike(move: Move) -> list[Var]:
    """The loops over virtual threads that the stage does not depend on. It runs once for all their iterations."""
    used = variables(move.stage)
    virtual = (each.var for each in move.site.around if move.site.kinds[each.var] == VIRTUAL_THREAD)
    return [var for var in virtual if var not in used]
