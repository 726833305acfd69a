"""Occupancy, which is how many blocks of a kernel fit on one multiprocessor, and the peak speeds of typical GPUs."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.rewrite import find
from workbench.ir.stmt import Alloc, Kernel
from workbench.ir.support.integers import ceildiv, round_up
from workbench.ir.target import WARP, Feature, Target

_REGISTER_FILES = 4
_REGISTERS_PER_FILE = 16 * 1024
_REGISTER_GRAIN = 256
_WARPS_AND_BLOCKS = {
    **{75: (32, 16), 80: (64, 32), 86: (48, 16), 87: (48, 16), 89: (48, 24), 90: (64, 32)},
    **{100: (64, 32), 103: (64, 32), 110: (48, 24), 120: (48, 24), 121: (48, 24)},
}


@dataclass(frozen=True)
class Occupancy:
    """The theoretical figure: what the resources allow, given enough blocks."""

    limits: dict[str, int]
    """The blocks that each resource has room for."""
    warps_per_block: int
    most_warps: int

    @property
    def blocks(self) -> int:
        return min(self.limits.values())

    @property
    def warps(self) -> int:
        return self.blocks * self.warps_per_block

    @property
    def fraction(self) -> float:
        return self.warps / self.most_warps

    @property
    def limited_by(self) -> list[str]:
        return [resource for resource, blocks in self.limits.items() if blocks == self.blocks]


def occupancy(target: Target, threads: int, shared_bytes: int, registers: int | None) -> Occupancy:
    """The occupancy of a launch. `registers` is the count for each thread, or None until the code is built."""
    most_warps, most_blocks = _WARPS_AND_BLOCKS[target.capability]
    warps = ceildiv(threads, WARP)
    limits = {"warps": most_warps // warps, "block slots": most_blocks}
    if registers:
        per_warp = round_up(registers * WARP, _REGISTER_GRAIN)
        limits["registers"] = _REGISTERS_PER_FILE // per_warp * _REGISTER_FILES // warps
    if shared_bytes:
        reserved, grain = (1024, 128) if target.has(Feature.RESERVED_SHARED_MEMORY) else (0, 256)
        limits["shared memory"] = (target.shared_bytes + reserved) // round_up(shared_bytes + reserved, grain)
    return Occupancy(limits, warps, most_warps)


@dataclass(frozen=True)
class Peaks:
    """From NVIDIA's data sheets, per second. Tensor cores are counted for dense float16 with float32 sums."""

    gpu: str
    flops: float
    tensor_flops: float
    bytes: float


PEAKS = {
    "sm_75": Peaks("T4", 8.1e12, 65e12, 320e9),
    "sm_80": Peaks("A100 80GB SXM", 19.5e12, 312e12, 2039e9),
    "sm_86": Peaks("A10", 31.2e12, 125e12, 600e9),
    "sm_89": Peaks("L4", 30.3e12, 121e12, 300e9),
    "sm_90": Peaks("H100 SXM", 67e12, 989e12, 3350e9),
    "sm_120": Peaks("GeForce RTX 5090", 104.8e12, 209.5e12, 1792e9),
}


def shared_memory_of(kernel: Kernel) -> int:
    """The bytes that a block takes. Until `plan_memory` has placed the tiles, none shares its bytes with another."""
    tiles = [alloc for alloc in find(kernel, Alloc) if alloc.buffer.scope == "shared"]
    if any(alloc.offset is None for alloc in tiles):
        return sum(alloc.buffer.nbytes for alloc in tiles)
    return max(((alloc.offset or 0) + alloc.buffer.nbytes for alloc in tiles), default=0)
