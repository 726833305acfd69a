"""Active masks: which of a block's threads take a branch, and whether those make up whole warps."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from workbench.ir.analysis.divergence import Divergence
from workbench.ir.analysis.effects import own_accesses
from workbench.ir.arith.tables import depends_only_on, grid, tabulate
from workbench.ir.dtypes import Array
from workbench.ir.expr import Expr, Node, conjuncts
from workbench.ir.instructions import BarrierInstruction, TmaLoad
from workbench.ir.rewrite import find, rewrite, statements
from workbench.ir.stmt import Body, Kernel, RoleSplit
from workbench.ir.target import WARP


def active_mask(condition: Expr, kernel: Kernel) -> Array | None:
    """For each thread whether a condition holds, if the thread's index alone decides it."""
    threads = grid(dict(zip(kernel.threads[::-1], kernel.block_shape[::-1], strict=True)))
    if not depends_only_on(condition, threads.keys()):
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


def fill_warps(threads: Array) -> bool:
    """Whether the threads that are flagged make up whole warps."""
    return len(threads) % WARP == 0 and not (threads.reshape(-1, WARP).sum(axis=1) % WARP).any()


def only_loads(body: Body) -> bool:
    """Whether it touches shared memory through TMA loads and mbarriers alone, as a producer does."""
    others = (stmt for stmt in statements(body) if not isinstance(stmt, TmaLoad | BarrierInstruction))
    uses = (use for stmt in others for use in own_accesses(stmt))
    return bool(find(body, TmaLoad)) and not any(use.buffer.scope == "shared" for use in uses)


def divergence_within_roles(kernel: Kernel) -> Divergence:
    """What may differ between the threads of one role."""

    def inline(node: Node) -> Body | None:
        return node.body + node.otherwise if isinstance(node, RoleSplit) else None

    return Divergence(rewrite(kernel, inline, expressions=False) if find(kernel, RoleSplit) else kernel)
