"""Finds the warp roles that were written by hand, as a plain `if` on the thread's index whose two sides both wait.

This is the one place that recognises them. It comes after jumps are lowered, since `if tx >= 128: ...; return` gets
its second side only then.
"""

from __future__ import annotations

from workbench.ir.analysis.definitions import Definitions
from workbench.ir.expr import Node
from workbench.ir.instructions import BarrierWait
from workbench.ir.module import Function
from workbench.ir.rewrite import find, names, rewrite
from workbench.ir.stmt import If, Kernel, RoleSplit


def with_roles(function: Function) -> Function:
    if not find(function, BarrierWait):
        return function
    definitions = Definitions(function)
    threads = {thread for kernel in find(function, Kernel) for thread in kernel.threads}

    def recognise(node: Node) -> Node | None:
        if not isinstance(node, If):
            return None
        both_wait = find(node.body, BarrierWait) and find(node.otherwise, BarrierWait)
        if not (both_wait or isinstance(node, RoleSplit)):
            return None
        condition = definitions.expand(node.condition)  # so that `if warpgroup == 0` shows which threads take it
        if not names(condition) <= threads:
            return None
        return RoleSplit(condition, node.body, node.otherwise, origin=node.origin)

    return rewrite(function, recognise, expressions=False)
