"""Finds data races: two threads touch one element, one of them writes, and nothing orders them.

Barriers cut a block's run into *epochs*. Two accesses are ordered only if they are in one block, and
by one thread or in different epochs. So each element remembers a stamp for its last write, and for two
of its reads: the highest and the lowest reader. If anybody else has read it, one of those two shows it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ir.errors import Error, Fault
from workbench.ir.stmt import Stmt
from workbench.ir.text.printer import headline
from workbench.simulator.lanes import Lanes
from workbench.simulator.memory import Memory, active_only

# A stamp packs, from the top: block + 1, epoch, thread, statement. The stamp 0 is nobody.
_THREAD, _EPOCH, _BLOCK = 12, 22, 41
MAX_BLOCKS, MAX_EPOCHS = (1 << 63 - _BLOCK) - 2, 1 << _BLOCK - _EPOCH
_MIRROR = ((1 << 63) - (1 << _BLOCK)) | ((1 << _EPOCH) - (1 << _THREAD))  # reverses the order of blocks and threads
_MAX_UNCHECKED = 1 << 22


def identity(block: Any, epoch: Any, thread: Any) -> Any:
    return (block + np.int64(1)) << _BLOCK | epoch << _EPOCH | thread * np.int64(1 << _THREAD)


class Shadow:
    """Who last touched each element of one buffer."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.writer, self.highest, self.lowest = np.zeros((3, len(memory.data)), np.int64)
        self.statements: dict[int, tuple[int, Stmt]] = {}
        self.recent_writes = False
        # Reads matter only if a write follows before a barrier. That is rare, so they wait in a list.
        self.reads: list[tuple[Any, Any, Lanes]] = []
        self.unchecked = 0
        self.recent_reads = False

    def forget(self) -> None:
        """Everything so far is ordered before everything to come."""
        self.reads, self.unchecked, self.recent_writes, self.recent_reads = [], 0, False, False

    def read(self, address: Any, me: Any, lanes: Lanes, stmt: Stmt) -> None:
        stamp = me | self._number(stmt)
        if self.recent_writes:
            self._check(self.writer.take(address), "writes", stamp, "reads", address, lanes)
        self.reads.append((address, stamp, lanes))
        self.unchecked += np.size(address) + 100
        if self.unchecked > _MAX_UNCHECKED:
            self._record_reads()

    def write(self, address: Any, value: Any, me: Any, lanes: Lanes, stmt: Stmt) -> None:
        """Call it once the value is in memory."""
        stamp = me | self._number(stmt)
        self._record_reads()
        if self.recent_reads:
            self._check(self.highest.take(address), "reads", stamp, "writes", address, lanes)
            lowest = self.lowest.take(address)
            self._check(np.where(lowest, lowest ^ _MIRROR, 0), "reads", stamp, "writes", address, lanes)
        if self.recent_writes:
            self._check(self.writer.take(address), "writes", stamp, "writes", address, lanes)
        self.recent_writes = True
        places, stamps = active_only(lanes, address, stamp)
        self.writer[places] = stamps
        # Threads that store one value to one place in one statement do no harm.
        bits = f"u{self.memory.data.itemsize}"
        lost = self.memory.data.take(address).view(bits) != np.asarray(value).view(bits)
        if lanes.first(lost) is not None:
            winners = np.zeros_like(self.writer)
            places, stamps, losers = active_only(lanes, address, stamp, lost)
            winners[places[~losers]] = stamps[~losers]
            self._check(np.where(lost, winners.take(address), 0), "writes", stamp, "writes", address, lanes)

    def _record_reads(self) -> None:
        for address, stamp, lanes in self.reads:
            places, stamps = (array.ravel() for array in active_only(lanes, address, stamp))
            np.maximum.at(self.highest, places, stamps)
            np.maximum.at(self.lowest, places, stamps ^ _MIRROR)
            self.recent_reads = True
        self.reads, self.unchecked = [], 0

    def _number(self, stmt: Stmt) -> int:
        number, _ = self.statements.setdefault(id(stmt), (len(self.statements), stmt))
        if number >> _THREAD:
            raise Error(f"More than {1 << _THREAD} statements use `{self.memory.buffer.name}`.", "a loop.")
        return number

    def _check(self, earlier: Any, did: str, stamp: Any, does: str, address: Any, lanes: Lanes) -> None:
        difference = earlier ^ stamp
        other_thread = (difference >= 1 << _THREAD) & (difference < 1 << _EPOCH)
        lane = lanes.first(other_thread | ((difference >= 1 << _BLOCK) & (earlier != 0)))
        if lane is None:
            return
        first, second = lanes.value_at(earlier, lane), lanes.value_at(stamp, lane)
        same_block = first >> _BLOCK == second >> _BLOCK
        raise Fault(
            "race",
            f"Race on {self.memory.element(lanes.value_at(address, lane))}: {self._describe(first, did)}, and "
            f"{self._describe(second, does)}{', with no barrier between them' * same_block}.",
            "T.sync_threads() between the two."
            if same_block
            else "giving each block its own elements, or two kernels.",
        )

    def _describe(self, stamp: int, verb: str) -> str:
        _, stmt = list(self.statements.values())[stamp % (1 << _THREAD)]
        thread, block = stamp % (1 << _EPOCH) >> _THREAD, (stamp >> _BLOCK) - 1
        line = f" ({stmt.span})" if stmt.span else ""
        return f"thread {thread} of block {block} {verb} it in `{headline(stmt)}`{line}"
