"""Fills the outputs with wrong values, so that a dropped store cannot hide behind what an array already held.

Only the elements that the input program writes before it reads them are poisoned. The others are inputs too.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.debugger.rounding import LARGEST
from workbench.debugger.windows import CheckedOutput
from workbench.ir import dtypes
from workbench.ir.analysis.effects import accesses
from workbench.ir.dtypes import Array
from workbench.ir.graph.node import GraphNode
from workbench.ir.instructions import Atomic, WideAtomic
from workbench.ir.module import Function
from workbench.ir.operation import HostOperation
from workbench.ir.stmt import Kernel, Stmt
from workbench.simulator import Observer, Touch
from workbench.simulator.evaluator import Evaluator
from workbench.simulator.lanes import Lanes
from workbench.simulator.memory import active_only

_UNUSED, _WRITTEN, _READ = range(3)


class FirstUses(Observer):
    """Learns from one run which elements of the outputs are overwritten, whatever they held."""

    def __init__(self, function: Function, progress: Observer) -> None:
        self._function = function
        self._progress = progress
        self._uses: dict[object, Array] = {}
        every = list(accesses(function.body, buffers=function.outputs))
        self._is_read = {each.buffer for each in every if each.reads}
        self._on_host = {each.buffer for each in every if isinstance(each.stmt, HostOperation | GraphNode)}
        """The host works on whole arrays, and no observer sees that."""

    def statement(self, stmt: Stmt, lanes: Lanes, machine: Evaluator) -> None:
        self._progress.statement(stmt, lanes, machine)

    def progress(self, kernel: Kernel, done: int, total: int) -> None:
        self._progress.progress(kernel, done, total)

    def access(self, touch: Touch) -> None:
        self._progress.access(touch)
        buffer = touch.memory.buffer
        if buffer not in self._function.outputs:
            return
        if buffer not in self._uses:
            self._uses[buffer] = np.zeros(touch.memory.size, np.uint8)
        uses = self._uses[buffer]
        if not uses.take(touch.address).all():
            (address,) = active_only(touch.lanes, touch.address)
            overwrites = touch.writes and not isinstance(touch.stmt, Atomic | WideAtomic)
            uses[address[uses.take(address) == _UNUSED]] = _WRITTEN if overwrites else _READ

    def overwritten(self, output: CheckedOutput) -> Array:
        """Which of the checked elements are written before they are read."""
        return np.asarray(self._first_uses(output) == _WRITTEN)

    def read_first(self, output: CheckedOutput) -> Array:
        return np.asarray(self._first_uses(output) == _READ)

    def untouched(self, output: CheckedOutput) -> Array:
        """Which of the checked elements are left alone, in an array that is only there to be written."""
        is_only_written = self._function.params[output.number] not in self._is_read
        return np.asarray((self._first_uses(output) == _UNUSED) & is_only_written)

    def _first_uses(self, output: CheckedOutput) -> Array:
        buffer = self._function.params[output.number]
        if buffer in self._on_host:
            return np.full(len(output.positions()), _READ if buffer in self._is_read else _WRITTEN)
        if buffer not in self._uses:
            return np.full(len(output.positions()), _UNUSED)
        return output.checked_part(self._uses[buffer])

    def poison(self, array: Array, output: CheckedOutput, right: Array, trial: int) -> None:
        """Poisons the elements of `array` that get overwritten. `right` is what its checked elements should become."""
        chosen = self.overwritten(output)
        array.put(output.positions()[chosen], unlike(right[chosen], trial))


def unlike(right: Array, trial: int = 0) -> Array:
    """For each right value, a poison that differs from it.

    From trial to trial it cycles through a marker, a huge value and a hugely negative one. A maximum ignores two of
    them, so no single poison would show that its first store is missing.
    """
    if right.dtype == np.bool_:
        return ~right
    if right.dtype.name in dtypes.FLOATS:
        poisons: tuple[Any, ...] = (np.nan, LARGEST[right.dtype.name] * 0.7, LARGEST[right.dtype.name] * -0.7)
    else:
        poisons = (111, np.iinfo(right.dtype).max, np.iinfo(right.dtype).min)
    first = np.array(poisons[trial % 3], right.dtype)
    second = np.array(poisons[(trial + 1) % 3], right.dtype)
    return np.where((right == first) | ((right != right) & (first != first)), second, first)
