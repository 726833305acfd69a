"""Asynchronous operations that have started, and that nobody has waited for yet.

The simulator does their work at once, but marks their operands as *in flight*. On a GPU such memory may hold
the old values, the new ones or a mixture, so touching it is a race even where the numbers come out right here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.ir.errors import Fault
from workbench.simulator.lanes import Lanes
from workbench.simulator.memory import Memory, active_only
from workbench.simulator.races import Use, race
from workbench.simulator.witness import Party, quoted


@dataclass(frozen=True)
class PendingOperation:
    memory: Memory
    use: Use
    queue: str
    ticket: Any
    """For each lane, the number of the group or of the mbarrier's phase that it belongs to."""
    barrier: Any = None
    """For a TMA load, which mbarrier each lane signals."""

    @property
    def remedy(self) -> str:
        if self.queue == "mbarrier":
            return "T.mbarrier_wait on its barrier first, with the parity of this phase."
        return f'T.commit_group("{self.queue}") and then a T.wait_group("{self.queue}") that leaves fewer pending.'


class PendingOperations:
    """`memory.marks` has the number of the operation that writes each element, or minus that of one that reads it."""

    def __init__(self) -> None:
        self.by_mark: dict[int, PendingOperation] = {}
        self.started = 0

    def start(self, operation: PendingOperation) -> None:
        self.started += 1
        mark = self.started if operation.use.verb == "writes" else -self.started
        self.by_mark[mark] = operation
        memory = operation.memory
        if memory.marks is None:
            memory.marks = np.zeros(len(memory.data), np.int32)
        memory.marks[active_only(operation.use.lanes, operation.use.address)[0]] = mark

    def check(self, memory: Memory, use: Use) -> None:
        if memory.marks is None or not self.by_mark:
            return
        marks, lanes = memory.marks.take(use.address), use.lanes
        if (lane := lanes.first(marks > 0 if use.verb == "reads" else marks != 0)) is None:
            return
        operation = self.by_mark[lanes.value_at(marks, lane)]
        address = lanes.value_at(use.address, lane)
        old = operation.use
        starter = Party.of(old.lanes, old.lanes.first(old.address == address) or (), old.verb, old.stmt)
        how = ", while that is still in flight"
        raise race(memory, address, starter, Party.of(lanes, lane, use.verb, use.stmt), how, operation.remedy)

    def complete(self, queue: str, is_done: Callable[[PendingOperation], Any]) -> Iterator[tuple[Memory, Use]]:
        """Ends the operations on a queue in the lanes where they are done, and yields what they accessed there."""
        for mark, operation in list(self.by_mark.items()):
            use = operation.use
            marks = operation.memory.marks
            if operation.queue != queue or marks is None:
                continue
            done = is_done(operation)
            if not (finished := use.lanes.where(done)):
                continue
            (places,) = active_only(finished, use.address)
            marks[places[marks[places] == mark]] = 0
            if rest := use.lanes.where(~done):
                self.by_mark[mark] = replace(operation, use=replace(use, lanes=rest))
            else:
                del self.by_mark[mark]
            yield operation.memory, replace(use, lanes=finished)

    def check_none_left(self) -> None:
        if not self.by_mark:
            return
        operation = next(iter(self.by_mark.values()))
        use, lanes = operation.use, operation.use.lanes
        lane = lanes.first(np.True_) or ()
        starter = Party.of(lanes, lane, use.verb, use.stmt)
        address = lanes.value_at(use.address, lane)
        fault = Fault(
            "race",
            f"Block {starter.block} ends while {operation.memory.element(address)} is still in flight: thread "
            f"{starter.thread} started {quoted(use.stmt)}, and never waits for it.",
            operation.remedy,
            use.stmt.span,
        )
        fault.buffer, fault.element = operation.memory.buffer.name, operation.memory.indices(address)
        fault.threads = ((starter.block, starter.thread),)
        fault.statements = (use.stmt,)
        raise fault


def per_thread(table: Any, lanes: Lanes) -> Any:
    """Each lane's entry of a table with a row for each running block and a column for each thread."""
    return table[lanes.slot, lanes.thread]
