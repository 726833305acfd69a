"""The block-wide barrier."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.instructions.base import Instruction
from workbench.ir.operation import register


@register("sync_threads")
@dataclass(frozen=True, slots=True)
class SyncThreads(Instruction):
    """No thread of the block goes on until all have arrived. Then each sees what the others wrote."""

    def cuda(self, *operands: str) -> str:
        return "__syncthreads();"
