"""A reduction whose loop is bound to threads.

Each thread reduces its own share into a cell of shared memory. Then half of the threads fold in the
other half's cells, and so on until one cell is left, so n threads need about log2(n) steps:

    a  b  c  d  e  f      ->      a+e  b+f  c  d      ->      a+e+c  b+f+d      ->      a+e+c+b+f+d
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.simplify import proves, simplify
from workbench.ir.directives import SetScope, StorePredicate
from workbench.ir.errors import Error
from workbench.ir.expr import TRUE, ZERO, Buffer, Const, Expr, Load, Var, all_of, constant
from workbench.ir.origin import descend
from workbench.ir.reduction import Accumulate, stores
from workbench.ir.rewrite import adopt, exchange, find, substitute, variables
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, Alloc, Body, For, Pragma, Schedule, guarded
from workbench.passes.poly.nest import fresh_names, pending


def loops_around(loops: Sequence[For], guard: Expr, body: Body, suffix: str) -> Body:
    """Copies of `loops`, with variables of their own, around a guarded body."""
    body = guarded(guard, body)
    for loop in reversed(loops):
        body = (replace(loop, body=body, origin=descend(loop.origin)),)
    return substitute(body, fresh_names(body, suffix))


def across_threads(
    schedule: Schedule, update: Accumulate, around: Sequence[For], elements: list[For], guard: Expr, ranges: Ranges
) -> tuple[Schedule, str]:
    """`around` are all the loops around `update`, and `elements` those inside the reduction that pick an element."""
    summed, name = variables(update.first), update.totals[0].buffer.name
    outermost = next(loop for loop in around if loop.var in summed)
    threads = [loop for loop in around if loop.var in summed and loop.kind in THREAD_AXES]
    _check_elements(update, elements, threads[0])
    placed, inner = variables(update.totals[0]), {loop.var for loop in elements}
    rows = [loop for loop in around if loop.kind in THREAD_AXES and loop.var in placed - inner]
    axes = [*rows, *elements, *threads]
    shape = tuple(Const(constant(loop.stop, f"The length of loop `{loop.var.name}`")) for loop in axes)
    cells = [
        Load(Buffer(f"{total.buffer.name}_partial", shape, total.dtype, "local"), tuple(loop.var for loop in axes))
        for total in update.totals
    ]

    body: Body = tuple(Alloc(cell.buffer) for cell in cells)
    body += loops_around([*elements, *threads], TRUE, update.start(cells), "_init")
    body += (exchange(outermost, update, update.update(cells, update.values)),)
    rounds = 0
    while threads[rounds:]:
        loop, *waiting = threads[rounds:]
        count = constant(loop.stop, "The number of threads")
        while count > 1:
            half = 1 << (count - 1).bit_length() - 1
            fold = update.update(cells, substitute(tuple(cells), {loop.var: loop.var + half}))
            body += loops_around([*elements, replace(loop, stop=Const(count - half)), *waiting], TRUE, fold, f"_{half}")
            count = half
        cells, rounds = list(substitute(tuple(cells), {loop.var: ZERO})), rounds + 1

    predicate = next((p for p in pending(schedule, StorePredicate) if p.producer is update.totals[0].buffer), None)
    chosen = storing_thread(predicate, threads, ranges) if predicate else {}
    writer = [loop for loop in threads if chosen.get(loop.var)]
    guard = all_of([guard, *(loop.var.equals(chosen[loop.var]) for loop in writer)])
    body += loops_around([*elements, *writer], guard, stores(update.totals, cells), "_store")

    origin = descend(update.origin)
    schedule = exchange(schedule, outermost, adopt(Pragma("reduce_across_threads", body), origin))
    rest = tuple(stmt for stmt in schedule.body if stmt is not predicate)
    scopes = [SetScope(cell.buffer, "shared", origin=descend(origin)) for cell in cells]
    loops = " and ".join(f"`{loop.var.name}`" for loop in threads)
    why = f"The threads along {loops} each keep a partial result of `{name}`, and halve their number until one is left."
    return replace(schedule, body=(*rest, *scopes)), why


def _check_elements(update: Accumulate, elements: list[For], shared: For) -> None:
    is_recurrence = {total.buffer for total in update.totals} & {load.buffer for load in find(update.values, Load)}
    for loop in elements:
        if loop.kind in BLOCK_AXES or is_recurrence:
            raise Error(
                f"Threads reduce along `{shared.var.name}` together, so loop `{loop.var.name}` must lie outside the "
                "reduction's loops.",
                f"reorder, with `{loop.var.name}` first.",
            )


def storing_thread(predicate: StorePredicate, threads: Sequence[For], ranges: Ranges) -> dict[Var, int]:
    """The first of the reducing threads that the predicate lets store every element."""
    for trip in itertools.product(*(range(constant(loop.stop, "The number of threads")) for loop in threads)):
        chosen = {loop.var: index for loop, index in zip(threads, trip, strict=True)}
        if proves(substitute(predicate.condition, {var: Const(index) for var, index in chosen.items()}), ranges):
            return chosen
    raise Error(
        f"Under the predicate `{simplify(predicate.condition)}`, some elements of `{predicate.producer.name}` might "
        "never be stored.",
        "a test that picks one of the threads that reduce together, such as tx.var.equal(0).",
        predicate.span,
    )
