"""Recognises the producers and consumers of a kernel whose warps have been given different jobs."""

from __future__ import annotations

from workbench.ir.analysis.effects import own_accesses
from workbench.ir.analysis.warps import splits_roles
from workbench.ir.dtypes import Array
from workbench.ir.instructions import BarrierInstruction, TmaLoad
from workbench.ir.rewrite import find, statements
from workbench.ir.stmt import Body, If, Kernel
from workbench.ir.target import WARP


def role_split(kernel: Kernel) -> If | None:
    """The branch with which `specialize_warps` ends a kernel. Producers take it, and consumers do not."""
    last = kernel.body[-1] if kernel.body else None
    return last if isinstance(last, If) and splits_roles(last) else None


def only_loads(body: Body) -> bool:
    """Whether this is a producer, which touches shared memory through TMA and mbarriers alone."""
    others = (stmt for stmt in statements(body) if not isinstance(stmt, TmaLoad | BarrierInstruction))
    return bool(find(body, TmaLoad)) and not any(
        use.buffer.scope == "shared" for stmt in others for use in own_accesses(stmt)
    )


def fill_warps(threads: Array) -> bool:
    """Whether the threads that are flagged make up whole warps."""
    return len(threads) % WARP == 0 and not (threads.reshape(-1, WARP).sum(axis=1) % WARP).any()
