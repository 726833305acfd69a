from __future__ import annotations

from dataclasses import replace

from workbench.ir.instructions import PrefetchMap, TmaInstruction
from workbench.ir.origin import descend
from workbench.ir.rewrite import adopt, find
from workbench.ir.stmt import If, Kernel
from workbench.passes.hopper.large_kernels import for_large_kernels
from workbench.passes.manager import Context
from workbench.passes.notes import remark


@for_large_kernels("thread", lambda kernel: bool(find(kernel, TmaInstruction)) and not find(kernel, PrefetchMap))
def prefetch_maps(kernel: Kernel, context: Context) -> Kernel:
    """Ask for every tensor map as the block starts, so that they all arrive together.

                                        if tx == 0:
                                            T.prefetch_map(A, ...); T.prefetch_map(C, ...)
        T.tma_load(A, ...)       ->     T.tma_load(A, ...)
        T.tma_store(C, ...)             T.tma_store(C, ...)

    A map lies in global memory, and TMA reads it before it moves the first box. Left
    to itself it waits for each in turn, and for the result's at the very end.

    Known as prefetching TMA descriptors, as the kernels of CUTLASS do when they start.
    """
    users = {move.tensor_map: move for move in find(kernel, TmaInstruction)}
    requests = tuple(
        PrefetchMap(each.array, each.box, each.swizzle, origin=descend(move.origin)) for each, move in users.items()
    )
    remark(kernel, f"Thread 0 asks for the maps of {', '.join(f'`{each.array.name}`' for each in users)}.")
    return replace(kernel, body=(adopt(If(kernel.thread_index.equals(0), requests), kernel.origin), *kernel.body))
