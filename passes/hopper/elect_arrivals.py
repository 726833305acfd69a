from __future__ import annotations

from dataclasses import replace

from workbench.ir.analysis.effects import accesses, written_buffers
from workbench.ir.analysis.warps import active_mask, divergence_within_roles, fill_warps, only_loads
from workbench.ir.expr import Buffer, Const, Node
from workbench.ir.instructions import BarrierArrive, BarrierInit, BarrierWait, TmaLoad, Wgmma
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import If, Kernel, RoleSplit
from workbench.ir.target import WARP
from workbench.passes.hopper.large_kernels import for_large_kernels
from workbench.passes.hopper.tma_copies import final_split
from workbench.passes.manager import Context
from workbench.passes.notes import at_line, remark


def _has_a_producer(kernel: Kernel) -> bool:
    roles = final_split(kernel)
    return roles is not None and only_loads(roles.body)


@for_large_kernels("thread", _has_a_producer)
def elect_arrivals(kernel: Kernel, context: Context) -> Kernel:
    """Let one thread of each warp give a tile back to the producer, in place of all 32.

        T.mbarrier_init(empty[s], 256)           T.mbarrier_init(empty[s], 8)
        T.mbarrier_arrive(empty[s])       ->     if tx % 32 == 0:
                                                     T.mbarrier_arrive(empty[s])

    Each arrival is an update in shared memory, which `wgmma` needs for its operands.
    One thread can speak for its warp if only `wgmma` reads the tiles, since a warp
    waits for its GEMMs as one.

    Known as electing a leader, here to release a pipeline stage. It is the idea of warp-aggregated atomics.
    """
    roles = final_split(kernel)
    assert roles
    empties = {wait.barrier.buffer for wait in find(roles.body, BarrierWait)}
    if obstacle := _obstacle(kernel, roles, empties):
        remark(roles, f"Every consumer arrives by itself, because {obstacle}.")
        return kernel

    def elect(node: Node) -> Node | None:
        if isinstance(node, BarrierInit) and node.barrier.buffer in empties and isinstance(node.arrivals, Const):
            warps = int(node.arrivals.value) // WARP
            remark(node, f"`{node.barrier.buffer.name}` now waits for {warps} arrivals, one from each warp.")
            return replace(node, arrivals=Const(warps))
        if isinstance(node, BarrierArrive) and node.barrier.buffer in empties:
            return If((kernel.thread_index % WARP).equals(0), (node,))
        return None

    return rewrite(kernel, elect, expressions=False)


def _obstacle(kernel: Kernel, roles: RoleSplit, empties: set[Buffer]) -> str | None:
    is_producer = active_mask(roles.condition, kernel)
    if is_producer is None or not fill_warps(is_producer):
        return "the consumers are not whole warps"
    counts = {init.arrivals for init in find(kernel, BarrierInit) if init.barrier.buffer in empties}
    if counts != {Const(int((~is_producer).sum()))}:
        return "the mbarriers do not count one arrival for each of them"
    loads = find(roles.body, TmaLoad)
    guarded = {load.tile.buffer for load in loads}  # what the mbarriers protect
    guarded |= {load.array for load in loads} & written_buffers(kernel.body)
    divergence = divergence_within_roles(kernel)
    for use in accesses(roles.otherwise):
        if use.buffer in guarded and not isinstance(use.stmt, Wgmma):
            return f"the threads use `{use.buffer.name}` themselves{at_line(use.stmt)}"
        if use.buffer in empties:
            controls = use.region, *use.conditions, *(loop.var for loop in use.loops)
            if not isinstance(use.stmt, BarrierArrive) or divergence.varies(controls):
                return f"they do not all arrive together{at_line(use.stmt)}"
    return None
