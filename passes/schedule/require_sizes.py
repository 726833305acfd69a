from __future__ import annotations

from workbench.ir.arith.bounds import SIZE
from workbench.ir.arith.simplify import proves
from workbench.ir.build import cast
from workbench.ir.expr import Binary, Const, Expr, Node, Var
from workbench.ir.ops.intrinsics import Require
from workbench.ir.origin import descend
from workbench.ir.rewrite import find, rewrite, variables
from workbench.ir.stmt import Alloc, Body, For, Schedule
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark

LONGEST_FUSED_LOOP = 2**30  # leaves room in 32 bits for the overshoot of a last tile


def _requirements(schedule: Schedule) -> list[Require]:
    loops = find(schedule, For)
    indices = {loop.var for loop in loops}
    found: dict[Expr, Require] = {}
    for alloc in find(schedule, Alloc):
        for extent in alloc.buffer.shape:
            if not proves(extent >= 1, dict.fromkeys(variables(extent), SIZE)):
                reason = f"`{alloc.buffer.name}` must have at least one element"
                found.setdefault(extent, Require(extent >= 1, reason, origin=descend(alloc.origin)))
    for loop in loops:
        for product in find(loop.stop, Binary):
            sizes = variables(product)
            if product.op == "*" and sizes and sizes.isdisjoint(indices):
                fits = rewrite(product, _widened) < LONGEST_FUSED_LOOP + 1
                reason = f"Loop `{loop.var.name}` counts in 32 bits"
                found.setdefault(product, Require(fits, reason, origin=descend(loop.origin)))
    return list(found.values())


def _widened(node: Node) -> Expr | None:
    """A rewrite rule that moves arithmetic to 64 bits, where it cannot overflow."""
    if isinstance(node, Const):
        return Const(node.value, "int64")
    return cast(node, "int64") if isinstance(node, Var) else None


@block_pass("stages", when=lambda schedule: bool(_requirements(schedule)))
def require_sizes(schedule: Schedule, context: Context) -> Body:
    """Write down what the loops take for granted about sizes that are known only at run time.

    A tensor of `n - 2` rows needs `n` to be at least 3, and a fused loop of `m * n` iterations must fit its counter.
    Each call checks these before anything runs.

    Known as inserting run-time assertions, or preconditions.
    """
    requirements = _requirements(schedule)
    for each in requirements:
        remark(each, f"{each.reason}, so a call is refused unless `{each.condition}`.")
    return (*requirements, schedule)
