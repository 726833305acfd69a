from __future__ import annotations

from dataclasses import replace
from typing import Any

from workbench.ir.arith.bounds import ranges_of
from workbench.ir.errors import Error
from workbench.ir.rewrite import bodies, find, map_children
from workbench.ir.stmt import For, Kernel
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark
from workbench.passes.schedule.legality import check_concurrent

_MARKS = ("parallel", "vectorized")


@block_pass("cpu", when=lambda kernel: any(loop.kind in _MARKS for loop in find(kernel, For)))
def check_marks(kernel: Kernel, context: Context) -> Kernel:
    """Take the mark off a parallel or vectorized loop whose iterations depend on each other.

    A mark never changes what a loop means, but the C compiler takes it as a promise and checks nothing:

        for i in T.vectorized(1, 64):      ->      for i in range(1, 64):
            x[i] += x[i - 1]                           x[i] += x[i - 1]

    This is for kernels that are written for the CPU directly. A schedule's marks are checked as they are made.

    Known as a loop-carried dependence test: the check that a loop is a DOALL loop, whose iterations may run in any
    order.
    """
    ranges = ranges_of(kernel, context.sizes)

    def visit(node: Any, around: tuple[For, ...]) -> Any:
        if isinstance(node, For):
            try:
                if node.kind in _MARKS:
                    check_concurrent(node, node.kind, around, ranges, context.sizes)
            except Error as refusal:
                remark(node, f"{refusal.message} It runs in order.")
                node = replace(node, kind="serial")
            around = (*around, node)
        return map_children(node, lambda child: visit(child, around)) if bodies(node) else node

    return replace(kernel, body=visit(kernel, ()).body)
