"""The state of the mbarriers in one buffer, with an entry for each barrier of each running block.

An mbarrier counts arrivals and bytes. When it has all that it expects, its *phase* ends, and the count starts again.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.instructions.mbarrier import MAX_COUNT
from workbench.simulator.lanes import Lanes, with_axes
from workbench.simulator.memory import Memory, active_only
from workbench.simulator.monitor import Monitor
from workbench.simulator.pending import PendingOperation
from workbench.simulator.races import Use
from workbench.simulator.witness import lane_fault


class Mbarriers:
    def __init__(self, memory: Memory, monitor: Monitor) -> None:
        self.memory, self.monitor = memory, monitor
        self.needed, self.arrived, self.bytes_due, self.phase = np.zeros((4, len(memory.data)), np.int64)
        self.gathered, self.published = np.zeros((2, len(memory.data), monitor.clocks.warps), np.int64)
        """Vector clocks: what all the arrivals so far had seen, and the same at the end of the last phase."""

    def set_up(self, address: Any, arrivals: Any, lanes: Lanes) -> None:
        self._refuse(address, lanes, (arrivals < 1) | (arrivals > MAX_COUNT), f"without 1 to {MAX_COUNT} arrivals")
        places, counts = active_only(lanes, address, arrivals)
        self.needed[places] = counts
        self.arrived[places] = self.bytes_due[places] = self.phase[places] = 0

    def arrive(self, address: Any, size: Any, lanes: Lanes) -> None:
        places, sizes, slots, _ = active_only(lanes, address, size, lanes.slot, lanes.thread)
        np.add.at(self.arrived, places, 1)
        np.add.at(self.bytes_due, places, sizes)
        self._refuse(address, lanes, (self.arrived > self.needed)[address], "more often than one phase allows")
        self._signal(places, slots, lanes)

    def start(self, address: Any, memory: Memory, use: Use) -> None:
        """An operand of a TMA load stays in flight until the present phase of the barrier at `address` has ended."""
        barrier = with_axes(np.asarray(address), len(use.lanes.shape) - np.ndim(address))
        self.monitor.pending.start(PendingOperation(memory, use, "mbarrier", self.phase[barrier], (self, barrier)))

    def deliver(self, address: Any, size: int, lanes: Lanes) -> None:
        """A TMA load by `lanes` has brought `size` bytes."""
        places, slots, _ = active_only(lanes, address, lanes.slot, lanes.thread)
        np.subtract.at(self.bytes_due, places, size)
        self._signal(places, slots, lanes)

    def blocked(self, address: Any, parity: Any, lanes: Lanes) -> tuple[int, ...] | None:
        """A lane that cannot pass yet."""
        self._refuse(address, lanes, (parity < 0) | (parity > 1), "with a parity that is not 0 or 1")
        return lanes.first(self.phase[address] % 2 == parity)

    def pass_through(self, address: Any, lanes: Lanes) -> None:
        places, slots = map(np.ravel, active_only(lanes, address, lanes.slot))
        clock: Array = np.zeros_like(self.monitor.clocks.seen[:, 0])
        np.maximum.at(clock, slots, self.published[places])
        self.monitor.clocks.acquire(self.monitor.present_warps(lanes), clock)
        ended = np.zeros_like(self.phase)
        ended[places] = self.phase[places]

        def is_done(operation: PendingOperation) -> Any:
            owner, barrier = operation.barrier
            return operation.ticket < ended[barrier] if owner is self else np.False_

        list(self.monitor.pending.complete("mbarrier", is_done))

    def describe(self, address: int) -> str:
        return (
            f"{self.memory.element(address)}, whose phase {self.phase[address]} has {self.arrived[address]} of its "
            f"{self.needed[address]} arrivals and {self.bytes_due[address]} bytes still due"
        )

    def _signal(self, places: Array, slots: Array, lanes: Lanes) -> None:
        """Adds the lanes' vector clocks to these barriers, and ends each phase that is now complete."""
        clock = self.monitor.clocks.release(self.monitor.present_warps(lanes))
        self.gathered[places] = np.maximum(self.gathered[places], clock[slots])
        ended = (self.arrived == self.needed) & (self.arrived > 0) & (self.bytes_due == 0)
        self.phase += ended
        self.arrived[ended] = 0
        self.published[ended] = self.gathered[ended]

    def _refuse(self, address: Any, lanes: Lanes, wrong: Any, how: str) -> None:
        if (lane := lanes.first(wrong)) is not None:
            at, memory = lanes.value_at(address, lane), self.memory
            what = f"uses the mbarrier {memory.element(at)} {how}"
            hint = "checking the counts in T.mbarrier_init and T.mbarrier_expect, and each wait's parity."
            raise lane_fault("barrier", lanes, lane, what, hint, memory.buffer.name, memory.indices(at))
