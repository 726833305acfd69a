"""Watches the blocks that run together, and checks the order of their accesses."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.expr import Buffer
from workbench.ir.instructions import Asynchronous, Instruction
from workbench.ir.stmt import Kernel, Stmt
from workbench.ir.support.integers import ceildiv
from workbench.ir.target import WARP
from workbench.simulator.clocks import Clocks, epoch_of
from workbench.simulator.iterations import ParallelIterations
from workbench.simulator.lanes import Lanes
from workbench.simulator.lockstep import check_store_in_lockstep
from workbench.simulator.memory import Memory, active_only
from workbench.simulator.pending import PendingOperation, PendingOperations, per_thread
from workbench.simulator.plan import Watch
from workbench.simulator.races import Shadow, Use
from workbench.simulator.witness import lane_fault, quoted


class Monitor:
    def __init__(
        self, kernel: Kernel, blocks: int, across_blocks: dict[Buffer, Shadow], has_roles: bool, watch: Watch
    ) -> None:
        self.explicit = kernel.barriers == "explicit"
        self.shape = blocks, kernel.thread_count
        self.shadows = dict(across_blocks)
        self.pending = PendingOperations()
        self.clocks = Clocks(blocks, ceildiv(kernel.thread_count, WARP) * has_roles)
        self.role = range(kernel.thread_count)
        """The threads that are running now."""
        self.tiles: dict[Buffer, Memory] = {}
        self.commits: dict[str, Array] = defaultdict(functools.partial(np.zeros, self.shape, np.int64))
        self.unfenced: dict[Memory, list[Use]] = defaultdict(list)
        """The stores that TMA and `wgmma` cannot see yet."""
        self.votes = np.zeros(blocks, bool)
        """For each block, whether a thread has come to the next barrier with a true `T.sync_any`."""
        self.last_votes = self.votes.copy()
        self.watch = watch
        self.iterations: ParallelIterations | None = None
        """Those of the `T.Parallel` loop that is running, if they may conflict."""
        self._epoch_parts: tuple[Any, Any, Any] = None, None, None
        self._epoch: Any = None

    def add_tile(self, memory: Memory) -> None:
        if memory.buffer in self.tiles:
            return
        self.tiles[memory.buffer] = memory
        if self.explicit or self.clocks.warps:
            self.shadows[memory.buffer] = Shadow(memory, self.clocks.warps)

    def epoch(self, lanes: Lanes) -> Any:
        """Each lane's epoch. Under implicit barriers the threads of one role cannot race, so they count as one."""
        thread = lanes.thread if self.explicit else self.role.start
        parts = lanes.block, self.clocks.now, thread
        if not all(map(operator.is_, parts, self._epoch_parts)):  # between two barriers it seldom changes
            self._epoch_parts = parts
            self._epoch = epoch_of(lanes.block, self.clocks.now.reshape(lanes.block.shape), thread)
        return self._epoch

    def before_store(self, stmt: Stmt, memory: Memory, address: Any, lanes: Lanes, value: Any) -> None:
        """Checks a store while memory still holds what it will overwrite. `access` follows."""
        if not self._is_private(memory):
            self._check(memory, self._use(stmt, memory, "writes", address, lanes, value))

    def access(self, stmt: Stmt, memory: Memory, verb: str, address: Any, lanes: Lanes, value: Any = None) -> None:
        """Checks and records an access. A store of `value` must be in memory already."""
        if self._is_private(memory):
            return
        is_store = verb == "writes"
        use = self._use(stmt, memory, verb, address, lanes, value if is_store else None)
        if not is_store:
            self._check(memory, use)
        if shadow := self.shadows.get(memory.buffer):
            shadow.record(use, self.clocks)
        if self.iterations and (shadow := self.iterations.shadows.get(memory)):
            shadow.record(replace(use, epoch=self.iterations.epoch(lanes)), self.clocks)
        if verb != "reads" and memory.buffer.scope == "shared":
            self._evict_others(memory, use)
        if is_store and not self.explicit and memory.buffer.scope != "local" and not lanes.speaks_for_block:
            check_store_in_lockstep(memory, use)
        if memory.buffer in self.watch.fenced:
            self._check_fence(memory, use)

    def _is_private(self, memory: Memory) -> bool:
        """Most accesses are to a thread's own registers, which need no check unless `wgmma` uses them too."""
        return memory.buffer.scope == "local" and memory.marks is None and memory.buffer not in self.watch.fenced

    def _use(self, stmt: Stmt, memory: Memory, verb: str, address: Any, lanes: Lanes, value: Any) -> Use:
        needs_epoch = memory.buffer in self.shadows or memory.buffer.scope == "shared"
        epoch = self.epoch(lanes) if needs_epoch else None
        return Use(stmt, verb, address, epoch, lanes, value, id(stmt) in self.watch.updates)

    def _check(self, memory: Memory, use: Use) -> None:
        queue = use.stmt.queue if isinstance(use.stmt, Asynchronous) else None
        if queue != "wgmma" or memory.buffer.scope != "local":  # MMAs may queue up on one accumulator
            self.pending.check(memory, use)
        if shadow := self.shadows.get(memory.buffer):
            shadow.check(use, self.clocks)
        if self.iterations and (shadow := self.iterations.shadows.get(memory)):
            shadow.check(replace(use, epoch=self.iterations.epoch(use.lanes)), self.clocks)

    def start(self, stmt: Stmt, memory: Memory, verb: str, address: Any, lanes: Lanes) -> None:
        """Puts an operand of an asynchronous operation in flight, in each thread's open group."""
        assert isinstance(stmt, Asynchronous)
        if memory.buffer.scope == "global" and memory.buffer not in self.watch.contested:
            return
        group = per_thread(self.commits[stmt.queue], lanes)
        self.pending.start(PendingOperation(memory, Use(stmt, verb, address, None, lanes), stmt.queue, group))

    def commit(self, queue: str, lanes: Lanes) -> None:
        self.commits[queue] += self.present(lanes)

    def wait(self, queue: str, pending: int, lanes: Lanes, only_reads: bool = False) -> None:
        """Completes all but the last `pending` groups. For other threads, their accesses count as made only now."""
        complete = np.where(self.present(lanes), self.commits[queue] - pending, 0)

        def is_done(operation: PendingOperation) -> Any:
            is_covered = not only_reads or operation.use.verb == "reads"
            return (operation.ticket < per_thread(complete, operation.use.lanes)) & is_covered

        for memory, use in self.pending.complete(queue, is_done):
            if shadow := self.shadows.get(memory.buffer):
                shadow.record(replace(use, epoch=self.epoch(use.lanes)), self.clocks)
            if use.verb == "writes" and memory.buffer in self.watch.fenced and queue == "copy":
                self.unfenced[memory].append(use)

    def fence(self, scope: str) -> None:
        for memory in [memory for memory in self.unfenced if memory.buffer.scope == scope]:
            del self.unfenced[memory]

    def pass_barrier(self, blocks: Array) -> None:
        self.clocks.pass_barrier(blocks)
        self.last_votes = np.where(blocks, self.votes, self.last_votes)
        self.votes &= ~blocks
        if blocks.all():
            for buffer in self.tiles.keys() & self.shadows.keys():
                self.shadows[buffer].forget()

    def present(self, lanes: Lanes) -> Array:
        """A table of the threads that are here, with a row for each block."""
        table = np.zeros(self.shape, bool)
        slots, threads = active_only(lanes, lanes.slot, lanes.thread)
        table[slots, threads] = True
        return table

    def present_warps(self, lanes: Lanes) -> Array:
        here = np.logical_or.reduceat(self.present(lanes), range(0, self.shape[1], WARP), axis=1)
        if not self.explicit:
            here[:, self.role.start // WARP] |= here.any(axis=1)
        return here

    def _evict_others(self, memory: Memory, use: Use) -> None:
        """A store to bytes that tiles share is a store to each of them, after which only one has a value there."""
        for other in self.tiles.values():
            for address, lanes in other.aliases(memory, use.address, use.lanes) if other is not memory else ():
                theirs = Use(use.stmt, f"overwrites (as `{memory.buffer.name}`)", address, use.epoch, lanes)
                self.pending.check(other, theirs)
                if shadow := self.shadows.get(other.buffer):
                    shadow.check(theirs, self.clocks)
                other.evict(address, lanes, memory.buffer)

    def _check_fence(self, memory: Memory, use: Use) -> None:
        if not (isinstance(use.stmt, Instruction) and use.stmt.async_proxy):
            if use.verb != "reads" and not isinstance(use.stmt, Asynchronous):
                self.unfenced[memory].append(use)
            return
        for store in self.unfenced.get(memory, ()) if use.verb == "reads" else ():
            stale = np.isin(use.address, active_only(store.lanes, store.address)[0])
            if (lane := use.lanes.first(stale)) is not None:
                address = use.lanes.value_at(use.address, lane)
                what = f"starts {quoted(use.stmt)}, which may miss what {quoted(store.stmt)} stored to "
                what += f"{memory.element(address)}, because no fence came between"
                in_registers = memory.buffer.scope == "local"
                hint = "T.wgmma_fence() first." if in_registers else "T.fence_async() after the store, then a barrier."
                fault = lane_fault("race", use.lanes, lane, what, hint, memory.buffer.name, memory.indices(address))
                fault.statements = store.stmt, use.stmt
                raise fault
