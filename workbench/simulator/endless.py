"""Stops a `while` loop that does not end. Nothing foresees its length, and the step limit is many minutes away.

If all that its condition depends on is as it was some iterations ago, the loop is certainly endless. That is looked
for as in Brent's cycle detection: the state is saved at each power of two, and compared with those that follow. A loop
that never repeats itself, such as one that counts the wrong way, meets a limit on its iterations instead.
"""

from __future__ import annotations

import numpy as np

from workbench.ir.analysis.effects import accesses, written_buffers
from workbench.ir.errors import EndlessLoop
from workbench.ir.expr import Buffer
from workbench.ir.instructions import AtomicFetch
from workbench.ir.rewrite import children, find, names, statements
from workbench.ir.stmt import Kernel, Stmt, While
from workbench.simulator.lanes import BLOCK_AXIS, Lanes
from workbench.simulator.memory import Memory
from workbench.simulator.steps import MAX_STEPS
from workbench.simulator.witness import who

MAX_WHILE_ITERATIONS = 250_000
_LONGEST_CYCLE = 256  # and a loop with fewer iterations pays for no comparison


class Watchdog:
    """Watches one run of one loop. `memory` is None if other roles may change it, so that a repeat proves nothing."""

    def __init__(self, loop: While, memory: dict[Buffer, Memory] | None, step_limit: int) -> None:
        self.loop = loop
        self.memory = memory
        self.most_iterations = MAX_WHILE_ITERATIONS * max(1, step_limit / MAX_STEPS)
        self.watched: list[Memory] = []
        self.saved: tuple[object, ...] = ()
        self.saved_at = 0

    def check(self, iteration: int, lanes: Lanes) -> None:
        """Raises if the loop looks endless. `lanes` are about to start this iteration."""
        if iteration >= self.most_iterations:
            problem = f"is still in this `while` loop after {iteration:,} iterations, the simulator's limit"
            raise _refusal(lanes, problem)
        if iteration < _LONGEST_CYCLE or self.memory is None:
            return
        if iteration.bit_count() == 1:
            self.watched = [self.memory[buffer] for buffer in _deciding_buffers(self.loop)]
            self.saved = self._state(lanes)
            self.saved_at = iteration
        elif iteration - self.saved_at <= _LONGEST_CYCLE and self._state(lanes) == self.saved:
            raise _refusal(lanes, "never leaves this `while` loop, since all that its condition depends on repeats")

    def _state(self, lanes: Lanes) -> tuple[object, ...]:
        return lanes.count, *(memory.data.tobytes() for memory in self.watched)


def has_spin_loop(kernel: Kernel) -> bool:
    """Whether a loop only polls memory with an atomic. Blocks then run in turn, so that earlier ones finish."""
    for loop in find(kernel, While):
        writes = [use for use in accesses(loop.body) if use.writes and use.buffer.scope != "local"]
        if writes and all(isinstance(use.stmt, AtomicFetch) for use in writes):
            return True
    return False


def _deciding_buffers(loop: While) -> set[Buffer]:
    """The backward slice of the condition: the loop-carried buffers from which a value can reach it."""
    inside = list(statements(loop.body))
    needed = set(names(loop.condition))
    count = 0
    while count < len(needed):
        count = len(needed)
        for stmt in inside:
            if not needed.isdisjoint((*stmt.binds(), *written_buffers((stmt,)))):
                needed |= names(tuple(part for part in children(stmt) if not isinstance(part, Stmt)))
    carried = written_buffers(loop.body).difference(*(stmt.binds() for stmt in inside))
    return carried.intersection(needed)


def _refusal(lanes: Lanes, problem: str) -> EndlessLoop:
    lane = lanes.first(np.True_) or ()
    is_whole_block = lanes.mask[lane[BLOCK_AXIS]].all()  # as when its threads vote, and all stay for the sake of one
    culprit = f"Block {lanes.value_at(lanes.block, lane)}" if is_whole_block else who(lanes, lane)
    return EndlessLoop(f"{culprit} {problem}.", "checking that each iteration comes closer to the end, or a `break`.")
