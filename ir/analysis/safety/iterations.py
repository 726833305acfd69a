"""Tries the iterations that reach a statement, all at once in NumPy: short loops in full, and a sample of long ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.tables import tabulate
from workbench.ir.dtypes import Array
from workbench.ir.expr import Expr, Var
from workbench.ir.rewrite import find, mentions_buffer, variables

MOST_ITERATIONS = 2**17
_MOST_NAMES = 200

Lets = Mapping[Var, Expr]


@dataclass(frozen=True)
class Loop:
    """Any index that counts from `start` up to `stop`: a loop's, a block's or a thread's."""

    var: Var
    start: Expr
    stop: Expr


Path = Sequence[Loop | Expr]
"""The loops and the conditions around a statement, outermost first."""


def names_behind(exprs: Sequence[Expr], lets: Lets) -> dict[Var, Expr | None]:
    """The variables in `exprs`, those in their values, and so on. Each comes after the ones that its value uses."""
    found: dict[Var, Expr | None] = {}

    def visit(expr: Expr, depth: int) -> None:
        for var in variables(expr):
            if var not in found:
                value = lets.get(var) if len(found) + depth < _MOST_NAMES else None
                if value:
                    visit(value, depth + 1)
                found[var] = value

    for expr in exprs:
        visit(expr, 0)
    return found


def depends_on_data(expr: Expr, lets: Lets) -> bool:
    """Whether it depends on memory, or on floats, which a machine may round differently from NumPy."""
    formulas = (expr, *filter(None, names_behind([expr], lets).values()))
    return mentions_buffer(formulas) or any(part.dtype in dtypes.FLOATS for part in find(formulas, Expr))


class Iterations:
    """The iterations that were tried. `values` has an array for each loop, with an entry for each of them.

    `is_complete` says that no iteration was left out in which the `wanted` expressions could have other values.
    `is_certain` says that each one really runs. It may not if a condition depends on data, and was passed over.
    """

    def __init__(self, path: Path, lets: Lets, wanted: Sequence[Expr], samples: bool = False) -> None:
        self.lets = lets
        self.values: dict[Var, Array] = {}
        self.count = 1
        self.is_complete = True
        self.is_certain = True
        controls = [part for step in path for part in ((step.start, step.stop) if isinstance(step, Loop) else (step,))]
        varied = {var for expr in (*controls, *wanted) for var in names_behind([expr], lets)}
        loops_left = sum(isinstance(step, Loop) and step.var in varied for step in path)
        for step in path:
            if not isinstance(step, Loop):
                self._keep(step)
            elif step.var not in varied:
                self._enter(step, 1)
            else:
                room = MOST_ITERATIONS // max(1, self.count)
                share = int(room ** (1 / loops_left)) if samples else room
                self.is_complete &= self._enter(step, max(1, share))
                loops_left -= 1

    @staticmethod
    def of(path: Path, lets: Lets, wanted: Sequence[Expr]) -> Iterations:
        """Tries every iteration, or if those are too many, a sample of which each loop gets an equal share."""
        in_full = Iterations(path, lets, wanted)
        return in_full if in_full.is_complete else Iterations(path, lets, wanted, samples=True)

    def evaluate(self, expr: Expr) -> Array | None:
        """An expression's value in each iteration, or None if it depends on data or on a run-time size."""
        names = names_behind([expr], self.lets)
        if depends_on_data(expr, self.lets) or not all(value or var in self.values for var, value in names.items()):
            return None
        known: dict[Var, Any] = dict(self.values)
        try:
            with np.errstate(all="ignore", divide="raise"):
                known.update((var, tabulate(value, known)) for var, value in names.items() if value)
                return np.broadcast_to(tabulate(expr, known), self.count)
        except FloatingPointError:  # machines differ in what they make of a division by zero
            return None

    def _keep(self, condition: Expr) -> None:
        holds = self.evaluate(condition)
        if holds is None:
            self.is_certain = False
        else:
            self._select(np.flatnonzero(holds))

    def _enter(self, loop: Loop, most: int) -> bool:
        """Takes up to `most` of the loop's iterations for each one so far. Returns whether none was left out."""
        start = self.evaluate(loop.start)
        stop = self.evaluate(loop.stop)
        if start is None or stop is None:
            self.is_certain = False
            return True  # its index gets no values, so nothing that uses it is evaluated
        distances = np.minimum(stop.astype(np.uint64) - start.astype(np.uint64), 2**62)
        lengths = np.where(start < stop, distances.astype(np.int64), 0)
        taken = np.minimum(lengths, most)
        outer = np.repeat(np.arange(self.count), taken)
        offsets = np.arange(len(outer)) - (np.cumsum(taken) - taken)[outer]
        # Mistakes gather at a loop's ends, so a sample has a third from each, and the rest from between them.
        skipped = (lengths - taken)[outer]
        if skipped.any():
            between = np.random.default_rng(0).integers(0, skipped + 1)
            offsets += np.select([3 * offsets < most, 3 * offsets >= 2 * most - 1], [0, skipped], between)
        self._select(outer)
        self.values[loop.var] = (start[outer] + offsets).astype(loop.var.dtype)
        return bool(np.all(taken == lengths))

    def _select(self, positions: Array) -> None:
        self.values = {var: values[positions] for var, values in self.values.items()}
        self.count = len(positions)
