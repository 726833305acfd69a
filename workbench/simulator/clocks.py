"""The happens-before relation: which earlier accesses a warp is sure to come after.

A block's time moves on whenever some of its threads synchronise. Each access is recorded with its *epoch*, which says
who made it and at what time, as in the FastTrack race detector. A barrier of the whole block raises a floor, below
which everything is ordered. Named barriers and mbarriers join only some warps, so each warp also has a *vector clock*:
for every warp, the time before which it has seen all that one did.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import TooLarge
from workbench.ir.target import WARP
from workbench.simulator.lanes import Lanes

# An epoch is one int64, so that comparing two is one operation. These are the lowest bits of its fields:
#
#     | block + 1: 22 bits | time: 19 bits | thread: 10 bits | statement: 12 bits |
#
# The epoch 0 means that nobody has made an access.
THREAD = 12
TIME = 22
BLOCK = 41
THREAD_BITS = (1 << TIME) - (1 << THREAD)
MAX_STATEMENTS = 1 << THREAD
MAX_TIME = 1 << (BLOCK - TIME)
MAX_BLOCKS = (1 << (63 - BLOCK)) - 2


def epoch_of(block: Any, time: Any, thread: Any) -> Any:
    # NumPy's own constants widen the int32 indices to 64 bits before they are shifted.
    block_field = (block + np.int64(1)) << BLOCK
    thread_field = thread * np.int64(1 << THREAD)
    return block_field | (time << TIME) | thread_field


def block_of(epoch: Any) -> Any:
    return (epoch >> BLOCK) - 1


def time_of(epoch: Any) -> Any:
    return (epoch >> TIME) & (MAX_TIME - 1)


def thread_of(epoch: Any) -> Any:
    return (epoch & THREAD_BITS) >> THREAD


class Clocks:
    """The clocks of the blocks that run together. With no `warps`, there are only barriers of the whole block."""

    def __init__(self, blocks: int, warps: int = 0) -> None:
        self.warps = warps
        self.now = np.zeros(blocks, np.int64)
        self.floor = np.zeros(blocks, np.int64)
        """The time of each block's latest barrier."""
        self.seen = np.zeros((blocks, warps, warps), np.int64)
        """`seen[block, warp]` is that warp's vector clock."""

    def pass_barrier(self, blocks: Array) -> None:
        self._tick(blocks)
        self.floor = np.where(blocks, self.now, self.floor)

    def release(self, present: Array) -> Array:
        """What the warps `present[block, warp]` have done and seen, as a vector clock for each block."""
        self._tick(np.asarray(present.any(axis=1)))
        seen_by_any = (self.seen * present[:, :, None]).max(axis=1)
        return np.where(present, self.now[:, None], seen_by_any)

    def acquire(self, present: Array, clock: Array) -> None:
        """The warps that are `present` now come after all that their block's `clock` covers."""
        self.seen = np.maximum(self.seen, clock[:, None, :] * present[:, :, None])

    def unordered(self, earlier: Any, epoch: Any, lanes: Lanes) -> Any:
        """The lanes whose access, made in `epoch`, may overlap in time with the one made in `earlier`."""
        difference = earlier ^ epoch
        by_another_block = difference >= (1 << BLOCK)
        by_another_thread = (difference & THREAD_BITS) != 0
        within_block = by_another_thread & self.is_unseen(earlier, epoch, lanes)
        return np.where(by_another_block, earlier != 0, within_block)  # nothing orders two blocks

    def is_unseen(self, earlier: Any, epoch: Any, lanes: Lanes) -> Any:
        """The lanes that no barrier orders after an access of their own block."""
        floor = epoch_of(lanes.block, self.floor.reshape(lanes.block.shape), 0)
        unseen = earlier >= floor
        if self.warps and unseen.any():
            own_warp = thread_of(epoch) // WARP
            other_warp = thread_of(earlier) // WARP
            return unseen & (time_of(earlier) >= self.seen[lanes.slot, own_warp, other_warp])
        return unseen

    def _tick(self, blocks: Array) -> None:
        self.now = self.now + blocks
        if self.now.max() >= MAX_TIME:
            raise TooLarge(f"A block passed {MAX_TIME} barriers, which is the simulator's limit.", "a smaller size.")
