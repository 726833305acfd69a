"""Finds the warp roles that were written by hand. This is the one place that recognises them.

Threads that keep in step cannot wait for an arrival that is written further down. So a branch on the thread's index
splits roles if its first side waits at an mbarrier, and its second side uses one too. Two such branches in a row, for
different threads, mean the same as one with an `else`.

This comes after jumps are lowered, since `if tx >= 128: ...; return` gets its second side only then.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.analysis.definitions import Definitions
from workbench.ir.analysis.warps import active_mask
from workbench.ir.dtypes import Array
from workbench.ir.expr import Node
from workbench.ir.instructions import BarrierInstruction, BarrierWait
from workbench.ir.module import Function
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import Body, For, If, Kernel, Pragma, RoleSplit, Stmt, While


def with_roles(function: Function, joins_neighbours: bool) -> Function:
    """In a snapshot, branches are neighbours only because a pass has removed what stood between them."""
    blocks = (_in_kernel(each, joins_neighbours) if isinstance(each, Kernel) else each for each in function.body)
    return replace(function, body=tuple(blocks)) if find(function, BarrierWait) else function


def _in_kernel(kernel: Kernel, joins_neighbours: bool) -> Kernel:
    definitions = Definitions(kernel)  # so that `if warpgroup == 0` shows which threads take it

    def threads_of(stmt: Stmt) -> Array | None:
        return active_mask(definitions.expand(stmt.condition), kernel) if isinstance(stmt, If) else None

    def are_for_different_threads(first: Stmt, second: Stmt) -> bool:
        """If so, no thread of `first` would do anything in `second`, nor in the branches already joined to that."""
        ours = threads_of(first)
        theirs = threads_of(second)
        if ours is None or theirs is None or (ours & theirs).any():
            return False
        assert isinstance(second, If)
        return all(are_for_different_threads(first, later) for later in second.otherwise)

    def recognised(body: Body) -> Body:
        done: list[Stmt] = []
        for stmt in reversed(body):
            if isinstance(stmt, If) and find(stmt.body, BarrierWait) and threads_of(stmt) is not None:
                has_partner = done and not stmt.otherwise and are_for_different_threads(stmt, done[-1])
                if joins_neighbours and has_partner and find(done[-1], BarrierInstruction):
                    stmt = replace(stmt, otherwise=(done.pop(),))
                if find(stmt.otherwise, BarrierInstruction):
                    stmt = RoleSplit(stmt.condition, stmt.body, stmt.otherwise, origin=stmt.origin)
            if isinstance(stmt, RoleSplit):
                stmt = replace(stmt, condition=definitions.expand(stmt.condition))
            done.append(stmt)
        return tuple(reversed(done))

    def visit(node: Node) -> Node | None:
        if isinstance(node, If):
            return replace(node, body=recognised(node.body), otherwise=recognised(node.otherwise))
        if isinstance(node, Kernel | For | While | Pragma):
            return replace(node, body=recognised(node.body))
        return None

    return rewrite(kernel, visit, expressions=False)
