"""Decides, element by element, whether a difference from the input program's result is only rounding."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.debugger import rounding
from workbench.debugger.bounded import DOUBT, BoundedArithmetic
from workbench.debugger.error_bounds import error_bounds, movable
from workbench.debugger.rounding import EPSILON
from workbench.debugger.runner import Results, Runner
from workbench.ir.dtypes import Array
from workbench.ir.instructions import AtomicFetch
from workbench.ir.module import Module
from workbench.ir.rewrite import find

_CORRELATION, _CORRELATION_IN_16_BITS = 4, 32
"""How many times the likely bound an error may reach, if the worst case allows it."""
_OTHER_FORMULA = 4
_OTHER_FORMULAS_TERMS = 1024
"""In epsilons of the comparable elements. `1 + tanh(x)` cancels where `1 / (1 + exp(-x))` does not."""
_VAGUE = 1 / 16  # of the largest output
_RARE = 1 / 4  # on random reals, rounding decides the comparisons behind far fewer of the elements
_MOST_AGAINST_A_FORMULA = 1 / 8  # of the largest output
_TIMES_OWN_ERROR = 32


@dataclass(frozen=True)
class Rival:
    """What is known of whatever gave the other result."""

    coarsest: float = 0
    """An epsilon that it may round to, whatever the dtypes say."""
    has_own_formula: bool = False
    is_simulated: bool = False

    @staticmethod
    def launch_of(module: Module) -> Rival:
        return Rival(rounding.tensor_core_precision(module))

    @staticmethod
    def reference_for(module: Module) -> Rival:
        """NumPy computes in the dtype of its arguments, where a kernel would widen them."""
        return Rival(max(rounding.coarsest_float(module), rounding.tensor_core_precision(module)), True)


SNAPSHOT = Rival(is_simulated=True)


class Tolerance:
    """For one program on one set of arguments. It runs the error analysis only once something differs."""

    def __init__(self, module: Module, arguments: Sequence[Any], runner: Runner, is_continuous: bool = False) -> None:
        self._module = module
        self._arguments = arguments
        self._runner = runner
        self._is_continuous = is_continuous
        self._bounds: dict[BoundedArithmetic, Results] = {}
        self.undecided = 0
        """The most elements of one output that have differed while they were in doubt."""

    def exceeded(self, key: str | int, expected: Array, gaps: Array, rival: Rival) -> Array:
        """Which of the `gaps` from the `expected` elements of one output are too wide.

        Errors that all push the same way are the worst case, but a bound for that grows tenfold with each layer of
        a network. So it only decides about gaps that are a little past the bound for independent errors.
        """
        if not gaps.any():
            return gaps > 0
        likely = self._allowed(key, expected, rival, power=2)
        wrong = gaps > likely * self._correlation(rival)
        if ((gaps > likely) & ~wrong).any():
            wrong |= gaps > np.maximum(likely, self._allowed(key, expected, rival, power=1))
        vague = (likely < DOUBT) & (gaps > 0) & (np.maximum(likely, gaps) > _VAGUE * rounding.largest(expected))
        if (vague & ~wrong).any():
            wrong |= vague & (gaps > self._measured(key, expected, rival))
        undecided = (likely == DOUBT) & (gaps > 0)
        if self._is_continuous and undecided.mean() > _RARE and not find(self._module, AtomicFetch):
            beyond = undecided & (gaps > self._measured(key, expected, rival))
            wrong |= beyond & (beyond.mean() > _RARE)
        self.undecided = max(self.undecided, int(np.count_nonzero(undecided & ~wrong)))
        return wrong

    def missing(self, key: str | int, expected: Array, got: Array, rival: Rival) -> Array:
        """Which `expected` values `got` has too few of, among those that the order of atomics may only move."""
        if not find(self._module, AtomicFetch) or movable(key) not in self._analysed(rival, power=2):
            return np.zeros(len(expected), bool)
        slack = self._allowed(movable(key), expected, rival, power=2) * self._correlation(rival)
        is_sure = slack < DOUBT
        slack = np.where(is_sure, slack, 0)
        values = expected.astype(np.float64)
        found = _count_between(got.astype(np.float64), values - slack, values + slack)
        exact_copies = _count_between(values[is_sure & (slack == 0)], values, values)
        return np.asarray(is_sure & (found < np.maximum(exact_copies, 1)))

    def _correlation(self, rival: Rival) -> int:
        is_narrow = max(self._coarsest, rival.coarsest) > EPSILON["float32"]
        return _CORRELATION_IN_16_BITS if is_narrow else _CORRELATION

    def _analysed(self, rival: Rival, power: int) -> Results:
        has_halves = self._coarsest > EPSILON["float32"]
        arithmetic = BoundedArithmetic(rival.coarsest, power, self._is_continuous, rival.is_simulated and has_halves)
        if arithmetic not in self._bounds:
            self._bounds[arithmetic] = error_bounds(self._module, self._arguments, self._runner, arithmetic)
        return self._bounds[arithmetic]

    def _allowed(self, key: str | int, expected: Array, rival: Rival, power: int) -> Array:
        bounds = self._analysed(rival, power).get(key, np.zeros(0))
        bounds = np.pad(bounds, (0, len(expected) - len(bounds)))  # for numbers that only the rival prints
        if not (rival.has_own_formula and rounding.is_float(expected)):
            return bounds
        epsilon = min(max(self._coarsest, EPSILON[expected.dtype.name]), EPSILON["float32"])
        cancelled = _OTHER_FORMULAS_TERMS * epsilon * rounding.largest_comparable(expected, never_dwarfs=0)
        cancelled += _OTHER_FORMULA * epsilon * rounding.largest_comparable(expected)
        is_whole = (bounds == 0) & (expected == np.trunc(expected))
        return np.asarray(_OTHER_FORMULA * bounds + np.where(is_whole, np.minimum(cancelled, 0.25), cancelled))

    def _measured(self, key: str | int, expected: Array, rival: Rival) -> float:
        """A tolerance from the program's real error, for where the analysis says little.

        In a recurrence such as a summed-area table, errors cancel but their bounds grow exponentially.
        """
        largest = rounding.largest(expected)
        wide = self._in_float64
        own_error = DOUBT
        if wide and len(wide.get(key, ())) == len(expected):
            own_error = _TIMES_OWN_ERROR * float(rounding.gaps(wide[key], expected.astype(np.float64)).max())
        if rival.has_own_formula:  # a program that rounds its result away does not compute that formula
            own_error = min(own_error, _MOST_AGAINST_A_FORMULA * largest)
        largest_input = max(map(rounding.largest, filter(rounding.is_float, self._inputs)), default=0)
        cancelled = _OTHER_FORMULAS_TERMS * min(self._coarsest, EPSILON["float32"]) * largest_input
        return own_error + max(8 * self._coarsest, 2.0**-10) * largest + cancelled

    @property
    def _inputs(self) -> list[Any]:
        entry = self._module.entry
        return [value for param, value in zip(entry.params, self._arguments, strict=True) if param not in entry.outputs]

    @functools.cached_property
    def _coarsest(self) -> float:
        return rounding.coarsest_float(self._module)

    @functools.cached_property
    def _in_float64(self) -> Results | None:
        wide = rounding.in_float64(self._module)
        arguments = [each.astype(np.float64) if rounding.is_float(each) else each for each in self._arguments]
        return self._runner.simulate(wide, arguments) if wide else None


def _count_between(numbers: Array, lows: Array, highs: Array) -> Array:
    ordered = np.sort(numbers)
    return np.asarray(np.searchsorted(ordered, highs, "right") - np.searchsorted(ordered, lows, "left"))
