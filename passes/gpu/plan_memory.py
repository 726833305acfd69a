from __future__ import annotations

from dataclasses import replace

from workbench.ir.errors import Error
from workbench.ir.expr import Node
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import Alloc, Kernel
from workbench.ir.target import MAX_LOCAL_BYTES
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark

_ALIGNMENT = 128  # once round the banks, so that each tile starts in bank 0


@block_pass("thread", "gpu", when=lambda kernel: bool(find(kernel, Alloc)))
def plan_memory(kernel: Kernel, context: Context) -> Kernel:
    """Give each shared tile its place in the block's shared memory, and check that everything fits.

        a = T.alloc_shared((4096,), "float16")      ->      a = T.alloc_shared((4096,), "float16", offset=0)
        b = T.alloc_shared((4096,), "float16")              b = T.alloc_shared((4096,), "float16", offset=8192)

    The less a block needs, the more blocks a multiprocessor can run at once to hide each other's waits.
    """
    shared = [alloc for alloc in find(kernel, Alloc) if alloc.buffer.scope == "shared"]
    offsets, end = {}, 0
    for alloc in shared:
        offsets[alloc.buffer] = end + -end % _ALIGNMENT
        end = offsets[alloc.buffer] + alloc.buffer.nbytes
    _check_fit(shared, end, context.target.shared_bytes, f"shared memory on {context.target.name}", "block")
    local = [alloc for alloc in find(kernel, Alloc) if alloc.buffer.scope == "local"]
    _check_fit(local, sum(alloc.buffer.nbytes for alloc in local), MAX_LOCAL_BYTES, "local memory", "thread")

    def place(node: Node) -> Node | None:
        return (
            replace(node, offset=offsets[node.buffer]) if isinstance(node, Alloc) and node.buffer in offsets else None
        )

    return rewrite(kernel, place, expressions=False)


def _check_fit(allocs: list[Alloc], needed: int, limit: int, memory: str, owner: str) -> None:
    if not allocs:
        return
    largest = max(allocs, key=lambda alloc: alloc.buffer.nbytes)
    parts = ", ".join(f"`{alloc.buffer.name}` {alloc.buffer.nbytes:,}" for alloc in allocs)
    summary = f"Each {owner} needs {needed:,} bytes of {memory} ({parts}), and the limit is {limit:,}."
    if needed > limit:
        raise Error(summary, "smaller tiles, or compute_at an inner loop.", largest.span)
    remark(largest, summary)
