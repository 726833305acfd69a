"""A reduction whose loop is bound to threads.

Each thread reduces its own share into a cell of shared memory. Then half of the threads fold in the
other half's cells, and so on until one cell is left, so n threads need about log2(n) steps:

    a  b  c  d  e  f      ->      a+e  b+f  c  d      ->      a+e+c  b+f+d      ->      a+e+c+b+f+d

That happens within each 32 neighbours, because on a GPU those form a warp, which `shuffle_reductions` can then keep
in registers. The first thread adds up the warps.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.simplify import proves, simplify
from workbench.ir.errors import Error
from workbench.ir.expr import TRUE, ZERO, Buffer, Const, Expr, Load, Var, all_of, constant
from workbench.ir.ops.directives import SetScope, StorePredicate
from workbench.ir.ops.reduction import Accumulate, stores
from workbench.ir.origin import descend
from workbench.ir.rewrite import adopt, exchange, find, substitute, variables
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, Alloc, Body, For, Pragma, Schedule, Stmt, guarded, loop
from workbench.ir.target import WARP
from workbench.passes.schedule.stages import fresh_names, pending

LABEL = "reduce_across_threads"


def loops_around(loops: Sequence[For], guard: Expr, body: Body, suffix: str) -> Body:
    """Copies of `loops`, with variables of their own, around a guarded body."""
    body = guarded(guard, body)
    for each in reversed(loops):
        body = (replace(each, body=body, origin=descend(each.origin)),)
    return substitute(body, fresh_names(body, suffix))


def across_threads(
    schedule: Schedule, update: Accumulate, around: Sequence[For], elements: list[For], guard: Expr, ranges: Ranges
) -> tuple[Schedule, str]:
    """`around` are all the loops around `update`, and `elements` those inside the reduction that pick an element."""
    summed, name = variables(update.first), update.totals[0].buffer.name
    outermost = next(each for each in around if each.var in summed)
    threads = [each for each in around if each.var in summed and each.kind in THREAD_AXES]
    _check_elements(update, elements, threads[0])
    placed, inner = variables(update.totals[0]), {each.var for each in elements}
    rows = [each for each in around if each.kind in THREAD_AXES and each.var in placed - inner]
    axes = [*rows, *elements, *threads]
    shape = tuple(Const(constant(each.stop, f"The length of loop `{each.var.name}`")) for each in axes)
    place = tuple(each.var for each in axes)
    cells = [
        Load(Buffer(f"{total.buffer.name}_partial", shape, value.dtype, "local"), place)
        for total, value in zip(update.totals, update.values, strict=True)
    ]

    body: Body = tuple(Alloc(cell.buffer) for cell in cells)
    body += loops_around([*elements, *threads], TRUE, update.start(cells), "_init")
    body += (exchange(outermost, update, update.update(cells, update.values)),)
    for at, each in enumerate(threads):
        body += tuple(_folds(update, cells, elements, each, threads[at + 1 :]))
        cells = list(substitute(tuple(cells), {each.var: ZERO}))

    predicate = next((p for p in pending(schedule, StorePredicate) if p.producer is update.totals[0].buffer), None)
    chosen = storing_thread(predicate, threads, ranges) if predicate else {}
    writer = [each for each in threads if chosen.get(each.var)]
    guard = all_of([guard, *(each.var.equals(chosen[each.var]) for each in writer)])
    body += loops_around([*elements, *writer], guard, stores(update.totals, cells), "_store")

    origin = descend(update.origin)
    schedule = exchange(schedule, outermost, adopt(Pragma(LABEL, body), origin))
    rest = tuple(stmt for stmt in schedule.body if stmt is not predicate)
    scopes = [SetScope(cell.buffer, "shared", origin=descend(origin)) for cell in cells]
    loops = " and ".join(f"`{each.var.name}`" for each in threads)
    why = f"The threads along {loops} each keep a partial result of `{name}`, and halve their number until one is left."
    return replace(schedule, body=(*rest, *scopes)), why


def _folds(
    update: Accumulate, cells: Sequence[Load], elements: Sequence[For], shared: For, waiting: Sequence[For]
) -> Iterator[Stmt]:
    """Combines the cells along one loop into its first. The `waiting` loops have their turn later."""
    count, thread = constant(shared.stop, "The number of threads"), shared.var

    def fold(takers: int, guard: Expr, other: Expr, inner: Sequence[For], suffix: str) -> Body:
        body = update.update(cells, substitute(tuple(cells), {thread: other}))
        return loops_around([*elements, replace(shared, stop=Const(takers)), *waiting, *inner], guard, body, suffix)

    for half in (16, 8, 4, 2, 1):
        if half < count <= WARP:
            yield from fold(min(half, count - half), TRUE, thread + half, (), f"_{half}")
        elif count > WARP:
            yield from fold(count - half, thread % WARP < half, thread + half, (), f"_{half}")
    if count > WARP:
        others = loop(Var("warp"), (count - 1) // WARP, ())
        yield from fold(1, TRUE, (others.var + 1) * WARP, [others], "_warps")


def _check_elements(update: Accumulate, elements: list[For], shared: For) -> None:
    is_recurrence = {total.buffer for total in update.totals} & {load.buffer for load in find(update.values, Load)}
    for each in elements:
        if each.kind in BLOCK_AXES or is_recurrence:
            raise Error(
                f"Threads reduce along `{shared.var.name}` together, so loop `{each.var.name}` must lie outside the "
                "reduction's loops.",
                f"reorder, with `{each.var.name}` first.",
            )


def storing_thread(predicate: StorePredicate, threads: Sequence[For], ranges: Ranges) -> dict[Var, int]:
    """The first of the reducing threads that the predicate lets store every element."""
    for iteration in itertools.product(*(range(constant(each.stop, "The number of threads")) for each in threads)):
        chosen = {each.var: index for each, index in zip(threads, iteration, strict=True)}
        if proves(substitute(predicate.condition, {var: Const(index) for var, index in chosen.items()}), ranges):
            return chosen
    raise Error(
        f"Under the predicate `{simplify(predicate.condition)}`, some elements of `{predicate.producer.name}` might "
        "never be stored.",
        "a test that picks one of the threads that reduce together, such as tx.var.equal(0).",
        predicate.span,
    )
