"""Runs a block whose warps wait for each other at mbarriers or named barriers.

The warps that take the same branches on the way to every wait form a *role*. Each role runs the whole kernel as
a generator, which yields when it cannot go on. If all of them yield and nothing has changed, it is a deadlock.

While barriers are implicit, threads finish each statement together, except on the two sides of a branch that gives
them different jobs. So roles that are on the same side form a *team*, which keeps in step: a role pauses before each
statement that uses memory, and those that are furthest behind go first. A block-wide operator runs for the first only.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from workbench.ir.analysis.effects import own_accesses, written_buffers
from workbench.ir.analysis.warps import splits_roles, takers
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error, Fault
from workbench.ir.instructions import BarrierWait, SyncThreads
from workbench.ir.operation import TileOperation
from workbench.ir.stmt import Body, For, If, Kernel, Parallel, Pragma, Stmt, Store
from workbench.ir.target import WARP
from workbench.simulator.lanes import Lanes
from workbench.simulator.operations import converged
from workbench.simulator.units import barrier_at
from workbench.simulator.witness import blame, missing_threads, misstep, quoted

if TYPE_CHECKING:
    from workbench.simulator.machine import Machine

Position = tuple[float, ...]
"""A place in a run: the number of each enclosing statement, side of a branch and iteration. Earlier is less."""
_END: Position = (math.inf,)


@dataclass(frozen=True)
class _Wait:
    """The statement at which a role waits, and the fault to raise should that be for ever."""

    stmt: Stmt
    never: Callable[[], Fault]


@dataclass(frozen=True)
class _Pause:
    """A role has come to a statement that it takes in step with its `team`."""

    at: Position
    team: tuple[range, ...]


Stuck = Iterator[_Wait | _Pause]


class Roles:
    def __init__(self, machine: Machine, kernel: Kernel) -> None:
        assert machine.monitor
        self.machine, self.kernel, self.monitor = machine, kernel, machine.monitor
        self.waiting: dict[int, Array] = defaultdict(lambda: np.zeros(self.monitor.clocks.seen.shape[:2], bool))
        self.steps = 0
        self.positions: dict[range, Position] = {}
        self.done: set[Position] = set()
        """The block-wide operators that some role has run."""
        self.written = {buffer for buffer in written_buffers(kernel.body) if buffer.scope != "local"}

    def run(self, roles: list[range], lanes: Lanes) -> None:
        outside, team = self.machine.memory, () if self.monitor.explicit else tuple(roles)
        running = {
            role: (
                dict(outside),
                self._body(self.kernel.body, lanes.of_threads(slice(role.start, role.stop)), (), team),
            )
            for role in roles
        }
        paused: dict[range, _Pause] = {}
        unwritten: Fault | None = None
        while running:
            before, stuck = self.steps, []
            for role, (memory, steps) in [each for each in running.items() if each[0] not in paused]:
                self.monitor.role, self.machine.memory = role, memory
                try:
                    place = next(steps, None)
                except Fault as fault:
                    if fault.kind != "uninitialized":
                        raise
                    place, unwritten = None, unwritten or fault  # if another role goes on to write it, it is a race
                if isinstance(place, _Pause):
                    paused[role] = place
                elif place:
                    stuck.append((role, place))
                else:
                    del running[role]
                    self.positions[role] = _END
            if paused and self.steps == before:
                paused = self._let_the_last_go(paused)
            elif stuck and self.steps == before:
                raise unwritten or _deadlock(stuck)
        if unwritten:
            raise unwritten
        self.machine.memory = outside

    def _let_the_last_go(self, paused: dict[range, _Pause]) -> dict[range, _Pause]:
        """Gives the roles that stay paused. Those that go on come after all that their team has done up to there."""
        earliest = min(paused.values(), key=lambda pause: pause.at)
        clocks = self.monitor.clocks
        party = np.zeros(clocks.seen.shape[:2], bool)
        for role in earliest.team:
            # A role that is further behind is held at a wait, and what it has done stays unordered.
            party[:, role.start // WARP : -(-role.stop // WARP)] = self.positions.get(role, ()) >= earliest.at
        clocks.acquire(party, clocks.release(party))
        return {role: pause for role, pause in paused.items() if pause.at != earliest.at}

    def _body(self, body: Body, lanes: Lanes | None, outer: Position, team: tuple[range, ...]) -> Stuck:
        if lanes is None:
            return
        in_step = len(team) > 1
        for number, stmt in enumerate(body):
            self.steps += 1
            at = self.positions[self.monitor.role] = (*outer, number)
            if in_step and self._uses_memory(stmt):
                yield _Pause(at, team)
                self.steps += 1
            if in_step and isinstance(stmt, TileOperation | Parallel):
                if at in self.done:
                    continue
                self.done.add(at)
            if not self.machine.plan.may_wait(stmt) and not (in_step and isinstance(stmt, If | For | Pragma | Store)):
                self.machine.run((stmt,), lanes)
                continue
            try:
                self.machine.enter(stmt, lanes)
                yield from self._statement(stmt, lanes, at, team)
            except Error as error:
                blame(error, stmt)
                raise

    def _uses_memory(self, stmt: Stmt) -> bool:
        """A branch that splits a team counts too, because its sides come after all that the team did before."""
        if isinstance(stmt, TileOperation | Parallel) or (isinstance(stmt, If) and splits_roles(stmt)):
            return True
        return any(use.buffer in self.written for use in own_accesses(stmt))

    def _statement(self, stmt: Stmt, lanes: Lanes, at: Position, team: tuple[range, ...]) -> Stuck:
        match stmt:
            case If(condition, body, otherwise):
                chosen = self.machine.evaluate(condition, lanes)
                first, second = self._teams(stmt, team)
                yield from self._body(body, lanes.where(chosen), (*at, 0), first)
                yield from self._body(otherwise, lanes.where(~chosen), (*at, 1), second)
            case For(var, body=body):
                for running in self.machine.iterations(stmt, lanes, in_order=len(team) > 1):
                    iteration = int(lanes.values[var]) if len(team) > 1 else 0
                    yield from self._body(body, running, (*at, iteration), team)
            case Pragma(_, body):
                yield from self._body(body, lanes, at, team)
            case Store():
                yield from self._store(stmt, lanes, (*at, 0), team)
            case SyncThreads():
                yield from self._meet(stmt, lanes)
            case BarrierWait():
                yield from self._wait(stmt, lanes)

    def _teams(self, branch: If, team: tuple[range, ...]) -> tuple[tuple[range, ...], tuple[range, ...]]:
        """Those of the two sides."""
        if len(team) < 2 or not splits_roles(branch) or (taken := takers(branch.condition, self.kernel)) is None:
            return team, team
        first = tuple(role for role in team if taken[role.start : role.stop].any())
        second = tuple(role for role in team if not taken[role.start : role.stop].all())
        return first, second

    def _store(self, store: Store, lanes: Lanes, at: Position, team: tuple[range, ...]) -> Stuck:
        """The whole team reads its operands before any of it writes."""
        value = self.machine.evaluate(store.value, lanes)
        indices = [self.machine.evaluate(index, lanes) for index in store.indices]
        if store.buffer in self.written:
            self.positions[self.monitor.role] = at
            yield _Pause(at, team)
            self.steps += 1
        self.machine.stmt = store
        self.machine.store(store.buffer, indices, value, lanes)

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
            yield _Wait(barrier, never)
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
            yield _Wait(wait, never)
        barriers.pass_through(address, lanes)
        self.machine.counters[wait.name] += lanes.count
        self.steps += 1
        if self.machine.observer:
            self.machine.observer.barrier(wait, lanes)


def _deadlock(stuck: list[tuple[range, _Wait]]) -> Fault:
    stuck.sort(key=lambda place: isinstance(place[1].stmt, BarrierWait))
    *others, last = (wait for _, wait in stuck)
    fault = last.never()
    fault.message += "".join(f" {other.never().message}" for other in others if isinstance(other.stmt, BarrierWait))
    for role, wait in reversed(stuck):
        fault.message += f" Threads {role[0]} to {role[-1]} are at {quoted(wait.stmt)}."
    fault.statements = tuple(wait.stmt for _, wait in stuck)
    fault.locate(last.stmt.span)
    return fault
