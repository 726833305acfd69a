"""A tape of one block's run: every write, with the reads that its value was made of."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.ir.analysis.effects import accesses
from workbench.ir.errors import TooLarge
from workbench.ir.expr import Buffer, Load, Node, Select, Var
from workbench.ir.instructions import Atomic, PinRegisters, Shuffle, TmaLoad, WideAtomic
from workbench.ir.module import Module
from workbench.ir.operation import Mask, Operation
from workbench.ir.rewrite import children
from workbench.ir.stmt import Kernel, Let, Stmt, Store
from workbench.simulator import Observer, Touch, simulate
from workbench.simulator.evaluator import Evaluator
from workbench.simulator.lanes import Lanes, with_axes
from workbench.simulator.memory import Memory

MOST_VALUES = 100_000_000
Lane = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Traffic:
    """One read or write by many lanes. Its arrays broadcast to `shape`, as those of a `Touch` do."""

    memory: Memory
    address: Any
    values: Any
    shape: tuple[int, ...]
    active: Any
    thread: Any

    def lanes(self, flags: Any) -> list[Lane]:
        """The active lanes that are flagged."""
        if not flags.any():
            return []
        flags = flags if self.active is None else flags & self.active
        return list(map(tuple, np.argwhere(np.broadcast_to(flags, self.shape)).tolist()))

    def at(self, array: Any, lane: Lane) -> Any:
        return np.broadcast_to(array, self.shape)[lane]


@dataclass(frozen=True, eq=False)
class TapeEntry:
    """One run of a statement that writes. `shape` is that of its lanes, without the axes of an operand."""

    time: int
    stmt: Stmt
    shape: tuple[int, ...]
    reads: tuple[Traffic, ...]
    write: Traffic
    loops: dict[str, Any]
    """The index of each loop around it that is not unrolled."""
    peers: Any
    """For a shuffle, the lane of the warp that each thread reads from."""


Tape = dict[Memory, list[TapeEntry]]
"""For each buffer, the entries that read or write it, in order."""


class _Ended(BaseException):
    """Ends the simulation early, which also leaves the outputs as they were."""


class _PartialRun(Observer):
    """Runs some blocks of one kernel. Earlier kernels run in full, since those blocks may read what they wrote."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def run(self, module: Module, arguments: Sequence[Any], blocks: Sequence[int] | None) -> None:
        with contextlib.suppress(_Ended):
            simulate(module, arguments, self, lambda kernel, _: blocks if kernel is self.kernel else None)

    def progress(self, kernel: Kernel, done: int, total: int) -> None:
        if kernel is self.kernel and done == total:
            raise _Ended


class BlockFinder(_PartialRun):
    """Runs until a block writes, or else reads, one element of a global array."""

    def __init__(self, kernel: Kernel, array: Buffer, position: int, writes: bool) -> None:
        super().__init__(kernel)
        self.array = array
        self.position = position
        self.writes = writes
        self.has_started = False
        self.block: int | None = None

    def statement(self, stmt: Stmt, lanes: Lanes, machine: Evaluator) -> None:
        self.has_started |= stmt is self.kernel

    def access(self, touch: Touch) -> None:
        is_wanted = self.has_started and touch.memory.buffer is self.array and touch.writes == self.writes
        if is_wanted and (lane := touch.lanes.first(touch.address == self.position)) is not None:
            self.block = touch.lanes.value_at(touch.lanes.block, lane)
            raise _Ended


def ingredients(node: Node) -> Iterator[Buffer | Var]:
    """What a value is made of, the most direct first. An index only says where to find one, so it is left out."""
    match node:
        case Load(buffer):
            yield buffer
        case Var():
            yield node
        case Select(condition, then, otherwise):
            for part in (then, otherwise, condition):
                yield from ingredients(part)
        case Store() | Let() | Shuffle() | Atomic():
            yield from ingredients(node.value)
        case TmaLoad():
            yield node.array
        case Operation():
            yield from (region.buffer for region, mask in node.operands() if Mask.READ in mask)
        case _ if not isinstance(node, Stmt):
            for child in children(node):
                yield from ingredients(child)


@dataclass
class _Running:
    """The statement that one role is in. Another role may take its turn between the reads and the write."""

    stmt: Stmt
    lanes: Lanes
    peers: Any
    reads: list[tuple[Buffer | Var, Traffic]] = field(default_factory=list)


class Taper(_PartialRun):
    """Fills `tape`. A variable that is given a value from memory counts as one more register."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.tape: Tape = defaultdict(list)
        self._loops = {id(use.stmt): use.loops for use in accesses(kernel.body)}
        self._ingredients: dict[int, list[Buffer | Var]] = {}
        self._running: dict[int, _Running] = {}
        self._variables: dict[tuple[int, Buffer | Var], Traffic] = {}
        self._addresses: dict[tuple[Any, ...], Any] = {}
        self._machine: Evaluator | None = None
        self._time = 0
        self._values = 0

    def statement(self, stmt: Stmt, lanes: Lanes, machine: Evaluator) -> None:
        if machine.kernel is not self.kernel:
            return
        self._machine = machine
        role = self._current_role()
        if (last := self._running.pop(role, None)) and isinstance(last.stmt, Let) and last.reads:
            self._bind(role, last.stmt.var, last)
        if isinstance(stmt, PinRegisters):  # it writes registers back as they are
            return
        if id(stmt) not in self._ingredients:
            self._ingredients[id(stmt)] = list(dict.fromkeys(ingredients(stmt)))
        peers = machine.evaluate(stmt.lane, lanes) if isinstance(stmt, Shuffle) else None
        running = self._running[role] = _Running(stmt, lanes, peers)
        for name in self._ingredients[id(stmt)]:
            if bound := self._variables.get((role, name)):
                address = with_axes(bound.address, len(lanes.shape) - len(bound.shape))
                running.reads.append((name, self._traffic(bound.memory, address, None, lanes)))

    def access(self, touch: Touch) -> None:
        if not self._machine or not (running := self._running.get(self._current_role())):
            return
        buffer = touch.memory.buffer
        if touch.writes:
            write = self._traffic(touch.memory, touch.address, touch.values, touch.lanes)
            if isinstance(running.stmt, Atomic | WideAtomic) and buffer.scope == "shared":
                running.reads.append((buffer, write))  # it adds to what was there
            self._add(running, write)
        elif buffer in self._ingredients[id(running.stmt)]:
            values = touch.values if buffer.scope == "global" else None  # any other is known from its write
            running.reads.append((buffer, self._traffic(touch.memory, touch.address, values, touch.lanes)))

    def _current_role(self) -> int:
        assert self._machine and self._machine.monitor
        return self._machine.monitor.role.start

    def _bind(self, role: int, var: Var, running: _Running) -> None:
        lanes = running.lanes
        count = math.prod(lanes.shape)
        memory = Memory(Buffer(var.name, (), var.dtype, "local"), (), count)
        write = self._traffic(memory, np.arange(count).reshape(lanes.shape), lanes.values[var], lanes)
        self._variables[role, var] = write
        self._add(running, write)

    def _traffic(self, memory: Memory, address: Any, values: Any, lanes: Lanes) -> Traffic:
        address = np.asarray(address)
        key = address.shape, hash(address.tobytes())  # each iteration of a loop uses the same registers again
        if key not in self._addresses or not np.array_equal(self._addresses[key], address):
            self._addresses[key] = address
            self._values += address.size
        self._values += np.size(values)
        if self._values > MOST_VALUES:
            raise TooLarge(f"One block moves more than {MOST_VALUES:,} values, too many to follow.", "a smaller size.")
        return Traffic(memory, self._addresses[key], values, lanes.shape, lanes.active, lanes.thread)

    def _add(self, running: _Running, write: Traffic) -> None:
        stmt = running.stmt
        if isinstance(stmt, Store | Let):
            order = self._ingredients[id(stmt)]
            running.reads.sort(key=lambda read: order.index(read[0]))
        reads = tuple(read for _, read in running.reads)
        values = running.lanes.values
        rolled = (loop.var for loop in self._loops.get(id(stmt), ()) if loop.kind not in ("unroll", "vectorized"))
        loops = {var.name: values[var] for var in rolled if var in values}
        self._time += 1
        entry = TapeEntry(self._time, stmt, running.lanes.shape, reads, write, loops, running.peers)
        for memory in {traffic.memory for traffic in (*reads, write)}:
            self.tape[memory].append(entry)
        running.reads = []
