"""Watching a simulation: subclass `Observer`, override what you need, and pass it to `simulate`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.ir.stmt import Kernel, Stmt
from workbench.simulator.lanes import Lanes
from workbench.simulator.memory import Memory

if TYPE_CHECKING:
    from workbench.simulator.machine import Machine


@dataclass(frozen=True, slots=True)
class Touch:
    """One load or store, by many lanes at once. Its arrays broadcast to `lanes.shape`; `lanes.active` says which count.

    In a kernel the axes are the block, the thread, and then any loops that run at once. An operand of an
    instruction or tile operator adds the `operand_axes` of its region at the end. Where warps have roles, the
    thread axis has one role's threads at a time, so take their numbers from `lanes.thread`.
    """

    stmt: Stmt
    memory: Memory
    address: Any
    """Positions in `memory.data`, which holds each block's or thread's instance of the buffer end to end."""
    values: Any
    lanes: Lanes
    writes: bool
    operand_axes: int = 0

    @property
    def element(self) -> Any:
        """Row-major positions within the buffer."""
        return self.address % self.memory.size

    @property
    def byte(self) -> Any:
        """Byte offsets: in the block's shared memory for a shared tile, and else in the buffer."""
        return self.memory.byte(self.address)


class Observer:
    """Every method may raise, which ends the run and leaves the outputs untouched."""

    in_order = False
    """Set it to see the iterations of every loop one by one.

    Otherwise independent iterations run at once, as more lanes.
    """

    def statement(self, stmt: Stmt, lanes: Lanes, machine: Machine) -> None:
        """`stmt` is about to run. `lanes.values` has the variables, and `machine.memory` the buffers."""

    def access(self, touch: Touch) -> None:
        """Memory has been read or written."""

    def barrier(self, stmt: Stmt, lanes: Lanes) -> None:
        """The active lanes have passed a barrier."""

    def progress(self, kernel: Kernel, done: int, total: int) -> None:
        """`done` of the `total` blocks to be run have finished."""
