"""Finds the accesses that may fall outside their arrays. Each is put to three tests, the cheapest first.

1. The ranges of its indices: `i * 8 + j` is from 0 to 31, if `i` is below 4 and `j` below 8.
2. A proof from the loops and conditions around it: `i + 1 < n`, if `i < n - 1`.
3. Trying its iterations, if it depends on no data. That may clear it, or find one in which it is outside.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.ir.analysis.safety.iterations import Iterations, depends_on_data
from workbench.ir.analysis.safety.reaches import Reach, reaches
from workbench.ir.analysis.safety.walk import Walk
from workbench.ir.analysis.safety.witnesses import fault_at, fault_at_every_size
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.unknowns import at_most, below, number
from workbench.ir.errors import Fault
from workbench.ir.expr import Var
from workbench.ir.module import Function
from workbench.ir.stmt import Kernel, Stmt


@dataclass(frozen=True)
class Doubt:
    """An access that could not be proved to stay inside its array."""

    stmt: Stmt
    reach: Reach
    is_data: bool
    """Whether an index that is in doubt depends on what the arrays hold."""
    fault: Fault | None = None
    """What every run would end in, if the access is certainly outside."""


def doubts(function: Function, scalars: Mapping[Var, int] | None = None) -> Iterator[Doubt]:
    """Yields the unproved accesses in program order. `scalars` has one call's sizes, if only that call matters."""
    walk = Walk.of(function, scalars or {})
    is_intrinsic = any(isinstance(block, Kernel) and block.level == "intrinsic" for block in function.body)
    operands = function.params if is_intrinsic else ()
    for stmt in walk:
        for reach in reaches(stmt, walk.kernel, walk.layouts):
            is_pointer = reach.is_flat and reach.access.buffer in operands  # see the pass check_pointers
            if not is_pointer and (doubt := _judged(stmt, reach, walk)):
                yield doubt


def _judged(stmt: Stmt, reach: Reach, walk: Walk) -> Doubt | None:
    state = walk.state
    around = walk.around + walk.conditions(*reach.conditions)  # first, so that the indices are put in their terms
    goals: list[tuple[int, Linear]] = []
    for axis, (index, limit) in enumerate(zip(reach.element, reach.limits, strict=True)):
        sides = at_most(number(0), state.value(index)), below(state.value(index), state.value(limit))
        goals += [(axis, goal) for goal in sides if state.range_of(goal).high > 0]
    if not goals:
        return None

    known = walk.known(around)
    goals = [(axis, goal) for axis, goal in goals if not state.proves(goal, known)]

    plain = [axis for axis in dict(goals) if not depends_on_data(reach.element[axis], walk.lets)]
    for axis in plain:
        tried = Iterations.of([each.written for each in around], walk.lets, [reach.element[axis]])
        indices = tried.evaluate(reach.element[axis])
        limits = tried.evaluate(reach.limits[axis])
        if indices is None or limits is None:
            continue
        outside = np.flatnonzero((indices < 0) | (indices >= limits))
        if len(outside) and tried.is_certain:
            return Doubt(stmt, reach, False, fault_at(stmt, reach, walk, tried, int(outside[0])))
        if not len(outside) and tried.is_complete:
            goals = [(other, goal) for other, goal in goals if other != axis]

    if not goals:
        return None
    fault = fault_at_every_size(stmt, reach, walk, around, tuple(goal for _, goal in goals))
    return Doubt(stmt, reach, any(axis not in plain for axis, _ in goals), fault)
