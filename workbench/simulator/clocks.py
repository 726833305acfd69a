"""Happens-before: which earlier accesses a warp is sure to come after.

A block's time moves on whenever some of its threads synchronise, and each access is stamped with it. A barrier
of the whole block raises a floor, below which everything is ordered. Named barriers and mbarriers join only some
warps, so each warp also has a vector clock: for every warp, the time before which it has seen all that one did.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import TooLarge
from workbench.ir.target import WARP
from workbench.simulator.lanes import Lanes

# A stamp packs, from the top: block + 1, time, thread, statement. The stamp 0 is nobody.
THREAD, TIME, BLOCK = 12, 22, 41
THREAD_BITS = (1 << TIME) - (1 << THREAD)
MAX_BLOCKS, MAX_TIME = (1 << 63 - BLOCK) - 2, 1 << BLOCK - TIME


def stamp_of(block: Any, time: Any, thread: Any) -> Any:
    return (block + np.int64(1)) << BLOCK | time << TIME | thread * np.int64(1 << THREAD)


def block_of(stamp: Any) -> Any:
    return (stamp >> BLOCK) - 1


def thread_of(stamp: Any) -> Any:
    return (stamp & THREAD_BITS) >> THREAD


class Clocks:
    """For the blocks that run together. With no `warps`, they have only barriers of the whole block."""

    def __init__(self, blocks: int, warps: int = 0) -> None:
        self.warps = warps
        self.now, self.floor = np.zeros((2, blocks), np.int64)
        self.seen = np.zeros((blocks, warps, warps), np.int64)

    def pass_barrier(self, blocks: Array) -> None:
        self._tick(blocks)
        self.floor = np.where(blocks, self.now, self.floor)

    def release(self, present: Array) -> Array:
        """What the warps `present[block, warp]` have done and seen, as a vector clock for each block."""
        self._tick(np.asarray(present.any(axis=1)))
        return np.where(present, self.now[:, None], (self.seen * present[:, :, None]).max(axis=1))

    def acquire(self, present: Array, clock: Array) -> None:
        self.seen = np.maximum(self.seen, clock[:, None, :] * present[:, :, None])

    def unordered(self, earlier: Any, stamp: Any, lanes: Lanes) -> Any:
        """The lanes whose access, stamped `stamp`, may overlap in time with the one stamped `earlier`."""
        difference = earlier ^ stamp
        by_another_thread = self.is_unseen(earlier, stamp, lanes) & (difference & THREAD_BITS != 0)
        return np.where(difference >= 1 << BLOCK, earlier != 0, by_another_thread)

    def is_unseen(self, earlier: Any, stamp: Any, lanes: Lanes) -> Any:
        """The lanes that no barrier orders after an access of their own block."""
        unseen = earlier >= stamp_of(lanes.block, self.floor.reshape(lanes.block.shape), 0)
        if self.warps and unseen.any():
            seen = self.seen[lanes.slot, thread_of(stamp) // WARP, thread_of(earlier) // WARP]
            return unseen & (earlier >> TIME & MAX_TIME - 1 >= seen)
        return unseen

    def _tick(self, blocks: Array) -> None:
        self.now = self.now + blocks
        if self.now.max() >= MAX_TIME:
            raise TooLarge(f"A block passed {MAX_TIME} barriers, which is the simulator's limit.", "a smaller size.")
