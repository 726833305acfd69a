"""Runs a block whose warps wait for each other at mbarriers or named barriers.

The warps that take the same branches on the way to every wait form a *role*. Each role runs the whole kernel as
a generator, which yields when it cannot go on. If all of them yield and nothing has changed, it is a deadlock.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error, Fault
from workbench.ir.instructions import BarrierWait, SyncThreads
from workbench.ir.stmt import Body, For, If, Kernel, Pragma, Stmt
from workbench.ir.target import WARP
from workbench.simulator.lanes import Lanes
from workbench.simulator.operations import converged
from workbench.simulator.units import barrier_at
from workbench.simulator.witness import blame, missing_threads, misstep, quoted

if TYPE_CHECKING:
    from workbench.simulator.machine import Machine

Stuck = Iterator[tuple[Stmt, Callable[[], Fault]]]
"""Yields the statement at which a role waits, and the fault to raise should that be for ever."""


class Roles:
    def __init__(self, machine: Machine, kernel: Kernel) -> None:
        assert machine.monitor
        self.machine, self.kernel, self.monitor = machine, kernel, machine.monitor
        self.waiting: dict[int, Array] = defaultdict(lambda: np.zeros(self.monitor.clocks.seen.shape[:2], bool))
        self.steps = 0

    def run(self, roles: list[range], lanes: Lanes) -> None:
        outside = self.machine.memory
        running = {
            role: (dict(outside), self._body(self.kernel.body, lanes.of_threads(slice(role.start, role.stop))))
            for role in roles
        }
        unwritten: Fault | None = None
        while running:
            before, stuck = self.steps, []
            for role, (memory, steps) in list(running.items()):
                self.monitor.role, self.machine.memory = role, memory
                try:
                    place = next(steps, None)
                except Fault as fault:
                    if fault.kind != "uninitialized":
                        raise
                    place, unwritten = None, unwritten or fault  # if another role goes on to write it, it is a race
                if place:
                    stuck.append((role, *place))
                else:
                    del running[role]
            if stuck and self.steps == before:
                raise unwritten or _deadlock(stuck)
        if unwritten:
            raise unwritten
        self.machine.memory = outside

    def _body(self, body: Body, lanes: Lanes | None) -> Stuck:
        if lanes is None:
            return
        for stmt in body:
            self.steps += 1
            if not self.machine.plan.may_wait(stmt):
                self.machine.run((stmt,), lanes)
                continue
            try:
                self.machine.enter(stmt, lanes)
                yield from self._statement(stmt, lanes)
            except Error as error:
                blame(error, stmt)
                raise

    def _statement(self, stmt: Stmt, lanes: Lanes) -> Stuck:
        match stmt:
            case If(condition, body, otherwise):
                chosen = self.machine.evaluate(condition, lanes)
                yield from self._body(body, lanes.where(chosen))
                yield from self._body(otherwise, lanes.where(~chosen))
            case For(body=body):
                for trip in self.machine.trips(stmt, lanes):
                    yield from self._body(body, trip)
            case Pragma(_, body):
                yield from self._body(body, lanes)
            case SyncThreads():
                yield from self._meet(stmt, lanes)
            case BarrierWait():
                yield from self._wait(stmt, lanes)

    def _meet(self, barrier: SyncThreads, lanes: Lanes) -> Stuck:
        converged(lanes, WARP, "barrier")
        here = self.monitor.present(lanes)[:, ::WARP]
        expected, waiting = barrier.threads or self.kernel.thread_count, self.waiting[barrier.barrier]
        waiting |= here

        def never() -> Fault:
            slot = int((waiting & here).any(axis=1).argmax())
            block, count = int(lanes.block.ravel()[slot]), int(waiting[slot].sum()) * WARP
            if barrier.barrier:
                return Fault("barrier", f"In block {block}, {count} threads meet at a barrier for {expected}.")
            return missing_threads(block, np.flatnonzero(~waiting[slot].repeat(WARP)).tolist(), expected, "barrier")

        if (complete := waiting.sum(axis=1) * WARP == expected).any():
            party, clocks = waiting & complete[:, None], self.monitor.clocks
            if expected == self.kernel.thread_count:
                self.monitor.pass_barrier(complete)
            else:
                clocks.acquire(party, clocks.release(party))
            waiting &= ~party
            self.machine.counters["barriers"] += int(complete.sum())
        while (waiting & here).any():
            yield barrier, never
        self.steps += 1
        if self.machine.observer:
            self.machine.observer.barrier(barrier, lanes)

    def _wait(self, wait: BarrierWait, lanes: Lanes) -> Stuck:
        barriers, address = barrier_at(self.machine, wait.barrier, lanes)
        parity = self.machine.evaluate(wait.parity, lanes)

        def never() -> Fault:
            lane = barriers.blocked(address, parity, lanes) or ()
            at, memory = lanes.value_at(address, lane), barriers.memory
            what = f"waits for ever at {barriers.describe(at)}"
            hint = "checking the parity, and that the arrivals and bytes of each phase add up."
            return misstep("deadlock", lanes, lane, what, hint, memory.buffer.name, memory.indices(at))

        while barriers.blocked(address, parity, lanes) is not None:
            yield wait, never
        barriers.pass_through(address, lanes)
        self.machine.counters[wait.name] += lanes.count
        self.steps += 1
        if self.machine.observer:
            self.machine.observer.barrier(wait, lanes)


def _deadlock(stuck: list[tuple[range, Stmt, Callable[[], Fault]]]) -> Fault:
    stuck.sort(key=lambda place: isinstance(place[1], BarrierWait))
    _, last, never = stuck[-1]
    fault = never()
    fault.message += "".join(f" {other().message}" for _, stmt, other in stuck[:-1] if isinstance(stmt, BarrierWait))
    for role, stmt, _ in reversed(stuck):
        fault.message += f" Threads {role[0]} to {role[-1]} are at {quoted(stmt)}."
    fault.statements = tuple(stmt for _, stmt, _ in stuck)
    fault.locate(last.span)
    return fault
