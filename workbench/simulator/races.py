"""Finds data races: two threads touch one element, one of them writes, and nothing orders them.

Each element remembers an epoch for its last write, and for two of its latest reads: the highest and the lowest
reader. If anybody else has read it, one of those two shows it. Atomic updates are remembered like reads,
since they too race with everything but each other. `clocks.py` says whether two epochs are ordered.

Two stores of the same number by the same line are no race, since memory ends up the same in either order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir.errors import Fault, TooLarge
from workbench.ir.stmt import Stmt
from workbench.ir.target import WARP
from workbench.simulator.clocks import BLOCK, MAX_STATEMENTS, THREAD_BITS, Clocks, block_of, thread_of
from workbench.simulator.lanes import THREAD_AXIS, Lanes
from workbench.simulator.memory import Memory, active_only
from workbench.simulator.shadow_memory import ShadowMemory
from workbench.simulator.witness import Party

_MIRROR = ((1 << 63) - (1 << BLOCK)) | THREAD_BITS  # reverses the order of blocks and threads
_MAX_UNRECORDED = 1 << 21
IN_ONE_STATEMENT = "T.atomic_add if they add to it, a second buffer to write to, or an element for each thread."


@dataclass(frozen=True, slots=True)
class Use:
    """An access as the checks see it. `epoch` is each lane's epoch, still without the statement."""

    stmt: Stmt
    verb: str
    address: Any
    epoch: Any
    lanes: Lanes
    value: Any = None
    """What a store writes."""
    is_update: bool = False
    """Whether that value was computed from the element's old one."""


def _own_axes(epochs: Any) -> tuple[int, ...]:
    """The axes of an access along which the thread stays the same: loops, and the elements of an operand."""
    return tuple(range(THREAD_AXIS + 1, epochs.ndim))


class _Visits:
    """The reads of a buffer. They matter only if a write follows before a barrier, so they are recorded lazily."""

    def __init__(self, size: int, warps: int, spans_blocks: bool) -> None:
        self.size, self.warps, self.spans_blocks = size, warps, spans_blocks
        self.shadows: list[ShadowMemory] = []
        self.visitors: set[int] = set()
        """The warps that have entries in shadow memory. Without clocks of their own, all count as warp 0."""
        self.forget()

    def forget(self) -> None:
        self.waiting: list[tuple[Any, Any, int, Any]] = []
        self.unrecorded = 0
        self.recent = False

    def add(self, address: Any, epoch: Any, statement: int, lanes: Lanes) -> None:
        self.waiting.append((address, epoch, statement, lanes.active))
        self.unrecorded += address.size + 100
        self.recent = True
        if self.unrecorded > _MAX_UNRECORDED:
            self._record()

    def epochs(self, use: Use, clocks: Clocks) -> Iterator[Any]:
        """The recorded epochs that may race with `use`. Warps with clocks of their own are each remembered apart."""
        if not self.recent:
            return
        self._record()
        highest, lowest = self.shadows
        for warp in sorted(self.visitors):
            address = use.address + warp * self.size if warp else use.address
            epochs = highest.take(address)
            # In a block's own memory, whatever comes after the latest visit comes after all the others.
            latest = epochs.max(_own_axes(epochs), keepdims=True)
            if np.any(latest if self.spans_blocks else clocks.is_unseen(latest, use.epoch, use.lanes)):
                yield epochs
                yield np.where(epochs, lowest.take(address) ^ _MIRROR, 0)

    def _record(self) -> None:
        if not self.shadows:
            self.shadows = [ShadowMemory(self.size * max(1, self.warps), self.spans_blocks) for _ in range(2)]
        highest, lowest = self.shadows
        for address, epoch, statement, active in self.waiting:
            warps = thread_of(epoch) // WARP if self.warps else 0
            self.visitors.update(np.ravel(warps).tolist())
            address = address + warps * self.size if self.warps else address
            places, epochs = map(np.ravel, active_only(Lanes(active=active), address, epoch | statement))
            highest.raise_to(places, epochs)
            lowest.raise_to(places, epochs ^ _MIRROR)
        self.waiting, self.unrecorded = [], 0


@dataclass(frozen=True)
class Side:
    """One of the two accesses in a race."""

    epoch: int
    verb: str
    stmt: Stmt

    @property
    def party(self) -> Party:
        return Party(block_of(self.epoch), thread_of(self.epoch), self.verb, self.stmt)


@dataclass(frozen=True)
class Clash:
    address: int
    first: Side
    second: Side


class Shadow:
    """Who last touched each element of one buffer. If it `spans_blocks`, no barrier lets it forget anything."""

    def __init__(self, memory: Memory, warps: int = 0, spans_blocks: bool = False) -> None:
        self.memory = memory
        self.writer = ShadowMemory(len(memory.data), spans_blocks)
        verbs = ("reads", "atomically updates", "writes")
        self.visits = {verb: _Visits(len(memory.data), warps, spans_blocks) for verb in verbs}
        """Under "writes" are those that stored the same value as the element's last writer, at the same time."""
        self.statements: dict[int, tuple[int, Stmt]] = {}
        self.recent_writes = False

    def forget(self) -> None:
        """Everything so far is ordered before everything to come."""
        self.recent_writes = False
        for visits in self.visits.values():
            visits.forget()

    def check(self, use: Use, clocks: Clocks) -> None:
        """Raises if the access races with an earlier one. A store must not be in memory yet."""
        if self.recent_writes:
            self._compare(self.writer.take(use.address), "writes", use, clocks)
        for verb, visits in self.visits.items():
            for earlier in visits.epochs(use, clocks) if verb != use.verb or verb == "writes" else ():
                self._compare(earlier, verb, use, clocks)

    def record(self, use: Use, clocks: Clocks) -> None:
        """Notes an access. A store must be in memory already. Threads may store one value to one place at once."""
        statement = self._number(use.stmt)
        if use.verb != "writes":
            self.visits[use.verb].add(use.address, use.epoch, statement, use.lanes)
            return
        self.recent_writes = True
        places, epochs = active_only(use.lanes, use.address, use.epoch | statement)
        if np.array_equal(self.writer.put(places, epochs), epochs):
            return
        self.visits["writes"].add(use.address, use.epoch, statement, use.lanes)
        lost = np.False_ if use.value is None else differs(self.memory, use)
        if use.lanes.first(lost) is not None:
            places, epochs, losers = active_only(use.lanes, use.address, use.epoch | statement, lost)
            self.writer.put(places[~losers], epochs[~losers])
            self._compare(np.where(lost, self.writer.take(use.address), 0), "writes", use, clocks)

    def may_repeat(self, earlier: Stmt, later: Stmt) -> bool:
        """Whether `later` may store what `earlier` has stored, in no order. A pass may have made two of one line."""
        return earlier is later or (earlier.span is not None and earlier.span == later.span)

    def fault(self, clash: Clash) -> Fault:
        first, second = clash.first.party, clash.second.party
        if first.block != second.block:
            hint = "T.atomic_add if they add to it, a second buffer, giving each block its own elements, "
            hint += "or two kernels."
            return race(self.memory, clash.address, first, second, "", hint)
        remedy = "T.sync_threads(), or an mbarrier," if self.visits["reads"].warps else "T.sync_threads()"
        hint = IN_ONE_STATEMENT if first.stmt is second.stmt else f"{remedy} between the two."
        return race(self.memory, clash.address, first, second, ", with no barrier between them", hint)

    def _number(self, stmt: Stmt) -> int:
        number, _ = self.statements.setdefault(id(stmt), (len(self.statements), stmt))
        if number >= MAX_STATEMENTS:
            raise TooLarge(f"More than {MAX_STATEMENTS} statements use `{self.memory.buffer.name}`.", "a loop.")
        return number

    def _compare(self, earlier: Any, did: str, use: Use, clocks: Clocks) -> None:
        lanes = use.lanes
        if not np.count_nonzero(earlier):
            return
        corner = earlier[(..., *[slice(1)] * len(_own_axes(earlier)))]
        if corner.size < earlier.size and not np.count_nonzero(earlier != corner):
            earlier = corner  # as for a tile that one instruction wrote
        unordered = clocks.unordered(earlier, use.epoch, lanes)
        if not (racing := lanes.where(unordered)):
            return
        statements = [stmt for _, stmt in self.statements.values()]
        if did == "writes" and use.value is not None and not use.is_update:
            is_repeatable = np.array([self.may_repeat(stmt, use.stmt) for stmt in statements])
            unordered = unordered & (differs(self.memory, use) | ~is_repeatable[earlier % MAX_STATEMENTS])
        if (lane := lanes.first(unordered)) is None:
            self.visits["writes"].add(use.address, earlier, 0, racing)  # this store will take their place in `writer`
            return
        old, new = lanes.value_at(earlier, lane), lanes.value_at(use.epoch, lane)
        first = Side(old, did, statements[old % MAX_STATEMENTS])
        raise self.fault(Clash(lanes.value_at(use.address, lane), first, Side(new, use.verb, use.stmt)))


def differs(memory: Memory, store: Use) -> Any:
    """The lanes in which memory holds another number than the one that they store.

    Bits would be too strict: the threads of an all-reduce agree on a zero or a NaN, but not always on its sign.
    """
    held = memory.data.take(store.address)
    are_both_nan = (held != held) & (store.value != store.value)
    return (held != store.value) & ~are_both_nan


def race(memory: Memory, address: int, first: Party, second: Party, how: str, hint: str) -> Fault:
    fault = race_fault(memory, address, f"{first}, and {second}{how}", hint, (first.stmt, second.stmt))
    fault.threads = (first.block, first.thread), (second.block, second.thread)
    return fault


def race_fault(memory: Memory, address: int, story: str, hint: str, statements: tuple[Stmt, Stmt]) -> Fault:
    fault = Fault("race", f"Race on {memory.element(address)}: {story}.", hint)
    fault.buffer, fault.element = memory.buffer.name, memory.indices(address)
    fault.statements = statements
    return fault
