"""Branches that whole warps take together."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from workbench.ir.analysis.divergence import Divergence
from workbench.ir.arith.tables import grid, tabulate
from workbench.ir.dtypes import Array
from workbench.ir.expr import Expr, Load, Node, conjuncts
from workbench.ir.instructions import BarrierWait
from workbench.ir.rewrite import find, rewrite, variables
from workbench.ir.stmt import Body, If, Kernel


def active_mask(condition: Expr, kernel: Kernel) -> Array | None:
    """For each thread whether a condition holds, if the thread's index alone decides it."""
    threads = grid(dict(zip(kernel.threads[::-1], kernel.block_shape[::-1], strict=True)))
    if not variables(condition) <= threads.keys() or find(condition, Load):
        return None
    return np.broadcast_to(tabulate(condition, threads), kernel.block_shape[::-1]).ravel()


def threads_under(conditions: Iterable[Expr], kernel: Kernel) -> Array:
    """For each thread whether it may pass all the conditions. One that its index does not decide lets it pass."""
    passing = np.ones(kernel.thread_count, bool)
    for condition in conditions:
        for part in conjuncts(condition):
            if (taken := active_mask(part, kernel)) is not None:
                passing &= taken
    return passing


def splits_roles(branch: If) -> bool:
    """Whether its sides are different jobs that run at once, and keep in step by mbarriers."""
    return all(find(side, BarrierWait) for side in (branch.body, branch.otherwise))


def divergence_within_roles(kernel: Kernel) -> Divergence:
    """What may differ between the threads of one role."""

    def inline(node: Node) -> Body | None:
        is_split = isinstance(node, If) and splits_roles(node) and active_mask(node.condition, kernel) is not None
        return node.body + node.otherwise if isinstance(node, If) and is_split else None

    return Divergence(rewrite(kernel, inline, expressions=False) if find(kernel, BarrierWait) else kernel)
