"""How often a GPU runs a moved stage, where that is not once for each iteration of the loops around it.

Every thread needs a local buffer of its own, and every block a shared one. So all the threads along a launch axis
compute a stage that does not depend on that axis, whether or not it lies inside their loop.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field

from workbench.ir.arith.simplify import simplify
from workbench.ir.errors import Error
from workbench.ir.expr import ONE, Binary, Const, Expr
from workbench.ir.ops.directives import VIRTUAL_THREAD, Bind
from workbench.ir.rewrite import find, variables
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, For
from workbench.passes.manager import Context
from workbench.passes.schedule.compute_at import attach, consumers_first
from workbench.passes.schedule.compute_at.moves import PartlyPlaced
from workbench.passes.schedule.stages import kinds_of, loop_of, pending


@dataclass
class Repeats:
    conditions: list[Expr] = field(default_factory=list)
    """They pick the iterations of the loops around the stage that count."""
    copies: dict[str, Expr] = field(default_factory=dict)
    """The launch axes along which each of those is run again and again, with their extents."""


def repeats_of(placed: PartlyPlaced, context: Context) -> Repeats:
    """For the stage that was moved last."""
    move = placed.moves[-1]
    site, used = move.site, variables(move.stage)
    repeats = Repeats()
    virtual = (each.var for each in site.around if site.kinds[each.var] == VIRTUAL_THREAD)
    repeats.conditions += [var.equals(0) for var in virtual if var not in used]  # they share one run
    if site.is_argument or move.plan.storage.is_workspace:
        return repeats
    extents = None
    for axis in BLOCK_AXES if site.is_shared else BLOCK_AXES + THREAD_AXES:
        loops = [each for each in site.around if site.kinds[each.var] == axis]
        own = [each.var for each in loops if each.var in used]
        if axis in site.kinds.values() and not own:
            extents = extents or _launch_extents(placed, context)
            extent = extents.get(axis, ONE)
            if [each.stop for each in loops] == [extent]:
                continue
            if extent != ONE:
                repeats.copies[axis] = extent
        # All loops on one axis become the same index.
        repeats.conditions += [each.var.equals(own[-1] if each.var in own else 0) for each in loops]
    return repeats


def _launch_extents(placed: PartlyPlaced, context: Context) -> dict[str, Expr]:
    """The blocks and threads along each axis of the kernel that has the latest stage."""
    site = placed.moves[-1].site
    with contextlib.suppress(Error):  # the stages that are still to be placed may bring more threads
        for directive in consumers_first(placed.schedule):
            placed = attach(placed, directive, context)
    kinds = kinds_of(placed.schedule)
    given = {bind.loop: Const(bind.extent) for bind in pending(placed.schedule, Bind) if bind.extent}
    extents: dict[str, Expr] = {}
    for loop in find(loop_of(placed.schedule, site.around[0].var), For):
        if (axis := kinds[loop.var]) in BLOCK_AXES + THREAD_AXES:
            extent = given.get(loop.var, loop.stop)
            extents[axis] = simplify(Binary("max", extents.get(axis, extent), extent), site.ranges)
    return extents
