"""One set of inputs: what the input program makes of them, and whether another result is the same answer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.debugger import rounding
from workbench.debugger.data_kinds import Kind
from workbench.debugger.poison import FirstUses, unlike
from workbench.debugger.reference import run_reference
from workbench.debugger.runner import PRINTED, Results, Runner
from workbench.debugger.tolerance import SNAPSHOT, Rival, Tolerance
from workbench.ir.dtypes import Array
from workbench.ir.module import Module
from workbench.ir.support.integers import unraveled


@dataclass(frozen=True)
class Mismatch:
    """The first element that differs. `count` of the `checked` elements of that output do."""

    output: str
    index: tuple[int, ...]
    got: Any
    expected: Any
    count: int
    checked: int
    parameter: int | None = None
    position: int = 0

    def swapped(self) -> Mismatch:
        return replace(self, got=self.expected, expected=self.got)

    @property
    def element(self) -> str:
        if self.parameter is None:
            return f"printed number {self.position + 1}"
        return f"`{self.output}[{', '.join(map(str, self.index))}]`" if self.index else f"`{self.output}`"


class Trial:
    """Building one runs the input program, `first`. Its `number` chooses the poison for the outputs."""

    def __init__(
        self,
        label: str,
        arguments: Sequence[Any],
        first: Module,
        runner: Runner,
        number: int = 0,
        kind: Kind | None = None,
    ) -> None:
        self.label = label
        self.setting = ""
        """The sizes and scalars, if they were made up."""
        self.kind = kind
        self.runner = runner
        self._first = first
        self._uses = FirstUses(first.entry, runner.observer)
        self.expected = runner.simulate(first, arguments, self._uses)
        self.arguments = list(arguments)
        self._unpoisoned = {each.number: each.checked_part(arguments[each.number]).copy() for each in runner.outputs}
        for output in runner.outputs:
            if kind is None:  # the array is the caller's
                self.arguments[output.number] = arguments[output.number].copy()
            self._uses.poison(self.arguments[output.number], output, self.expected[output.number], number)
        self.tolerance = Tolerance(first, self.arguments, runner, bool(kind and kind.is_continuous))
        self.largest_gap = 0.0
        """The largest difference from the expected results, in the latest comparison."""

    def __str__(self) -> str:
        return f"{self.label} ({self.setting})" if self.setting else self.label

    @property
    def is_mostly_finite(self) -> bool:
        return all(np.isfinite(each).sum() >= 0.99 * each.size for each in self.expected.values())

    def mismatch(self, results: Results, rival: Rival = SNAPSHOT) -> Mismatch | None:
        return self._mismatch(results, self.expected, rival)

    def against(self, reference: Callable[..., Any]) -> Mismatch | None:
        """Where the input program differs from the user's function.

        What the program leaves alone may be a fill, such as zeros, that the reference counts on. If those elements
        are not all the same, they are left over from an earlier run, and must not pass for results.
        """
        arguments = list(self.arguments)
        own = dict(self.expected)
        for output in self.runner.outputs:
            start = self._unpoisoned[output.number].copy()
            untouched = self._uses.untouched(output)
            if len(np.unique(start[untouched])) > 1:
                start[untouched] = unlike(start[untouched])
                own[output.number] = np.where(untouched, start, own[output.number])
            arguments[output.number] = arguments[output.number].copy()
            arguments[output.number].put(output.positions(), start)
        results = self.runner.call(functools.partial(run_reference, reference, self.runner.outputs), arguments)
        mismatch = self._mismatch(own | results, own, Rival.reference_for(self._first))
        return mismatch and mismatch.swapped()

    def _mismatch(self, results: Results, own: Results, rival: Rival) -> Mismatch | None:
        self.largest_gap = 0.0
        for key in dict.fromkeys([*own, *results]):
            got, expected = _same_length(results.get(key), own.get(key))
            if got.tobytes() == expected.tobytes():
                continue
            gaps = rounding.gaps(got, expected)
            self.largest_gap = max(self.largest_gap, float(gaps.max(initial=0)))
            is_wrong = self.tolerance.exceeded(key, expected, gaps, rival)
            is_wrong |= (gaps > 0) & self.tolerance.missing(key, expected, got, rival)
            if is_wrong.any():
                return self._first_of(key, np.flatnonzero(is_wrong), got, expected)
        return None

    def _first_of(self, key: str | int, wrong: Array, got: Array, expected: Array) -> Mismatch:
        values = got[wrong[0]], expected[wrong[0]], len(wrong), len(got)
        output = next((output for output in self.runner.outputs if output.number == key), None)
        if output is None:
            return Mismatch(PRINTED, (int(wrong[0]),), *values, position=int(wrong[0]))
        position = int(output.positions()[wrong[0]])
        index = unraveled(position, output.shape)
        return Mismatch(output.name, index, *values, output.number, position)


def _same_length(got: Array | None, expected: Array | None) -> tuple[Array, Array]:
    """Pads the shorter one with NaN. Only printed numbers can be missing."""
    a = np.zeros(0) if got is None else got
    b = np.zeros(0) if expected is None else expected
    if len(a) < len(b):
        a = np.pad(a, (0, len(b) - len(a)), constant_values=np.nan)
    elif len(b) < len(a):
        b = np.pad(b, (0, len(a) - len(b)), constant_values=np.nan)
    return a, b
