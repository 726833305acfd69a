"""Shows that an access is outside its array in every run, by naming an iteration in which it is."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from workbench.ir.analysis.safety.faults import bounds_fault, overrun
from workbench.ir.analysis.safety.iterations import Iterations, Loop, names_behind
from workbench.ir.analysis.safety.reaches import Reach
from workbench.ir.analysis.safety.walk import Around, Walk
from workbench.ir.arith.elimination import Fact, Facts
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.unknowns import at_most, equal
from workbench.ir.errors import Fault
from workbench.ir.expr import Expr, Var, row_major
from workbench.ir.stmt import Stmt


def fault_at(stmt: Stmt, reach: Reach, walk: Walk, tried: Iterations, number: int) -> Fault:
    """The fault of one of the iterations that were tried. An index that depends on data is given as it is written."""

    def value_of(expr: Expr) -> int | Expr:
        values = tried.evaluate(expr)
        return expr if values is None else int(values[number])

    kernel = walk.kernel
    iteration = {var: int(values[number]) for var, values in tried.values.items()}
    thread = None
    if kernel and kernel.level in ("tile", "thread") and not walk.in_parallel_loop:
        block = value_of(row_major(kernel.blocks[::-1], kernel.grid[::-1]))
        lane = value_of(kernel.thread_index)
        if isinstance(block, int) and isinstance(lane, int):
            thread = block, lane
            iteration = {var: value for var, value in iteration.items() if var not in kernel.binds()}
    return _fault(stmt, reach, walk, tuple(map(value_of, reach.element)), iteration, thread)


def fault_at_every_size(stmt: Stmt, reach: Reach, walk: Walk, around: list[Around], goals: Facts) -> Fault | None:
    """Looks for a certain fault in the first and last iterations of loops that end at a run-time size.

    `goals` are what it takes to be inside. For each, a loop goes to the end at which that goal is nearest to failing.
    """
    slopes = [goal.terms for goal in goals if isinstance(goal, Linear)]
    tried: list[dict[Var, Expr]] = []
    for slope, last_by_default in itertools.product(slopes, (False, True)):
        known: list[Fact] = list(walk.given)
        on_the_way: list[tuple[Fact, int]] = []
        """What must hold to get there, each with the number of facts that its proof may use."""
        corner: dict[Var, Expr] = {}
        for each in around:
            if isinstance(each.written, Loop) and each.counter:
                loop = each.written
                index, first, last = each.counter
                rise = sum(slope.get(unknown, 0) for unknown in index.terms)
                at_last = rise > 0 if rise else last_by_default
                on_the_way.append((at_most(first, last), len(known)))
                known += equal(index, last if at_last else first)
                corner[loop.var] = loop.stop - 1 if at_last else loop.start
            else:
                on_the_way += [(fact, len(known)) for fact in each.facts]
        if corner in tried:
            continue
        tried.append(corner)
        proofs = (isinstance(fact, Linear) and walk.state.proves(fact, known[:count]) for fact, count in on_the_way)
        if walk.state.refutes(goals, known) and all(proofs):
            return _fault(stmt, reach, walk, reach.element, {var: simplify(at) for var, at in corner.items()}, None)
    return None


def _fault(
    stmt: Stmt,
    reach: Reach,
    walk: Walk,
    element: tuple[int | Expr, ...],
    iteration: Mapping[Var, int | Expr],
    thread: tuple[int, int] | None,
) -> Fault:
    used = names_behind(reach.element, walk.lets)
    settings = [f"{var.name} = {value}" for var, value in iteration.items() if var in used]
    when = f" when {' and '.join(settings)}" if settings else ""
    name = reach.access.buffer.name
    numbers = tuple(index for index in element if isinstance(index, int))
    what = overrun(reach.verb, name, element, reach.shape, when)
    fault = bounds_fault(what, name, numbers if len(numbers) == len(element) else None, thread, stmt.span)
    fault.statements = (stmt,)
    return fault
