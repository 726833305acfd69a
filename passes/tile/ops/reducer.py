"""Reducers: fragments that the iterations of a parallel loop may all add to.

This is privatization: each iteration gets a partial result of its own, and `T.finalize_reducer` reduces them:

    for i, j in T.Parallel(m, n):            for i, j in T.Parallel(m, n):
        r[i] += x[i, j]               ->         r_parts[i, j] += x[i, j]
    T.finalize_reducer(r)                    T.reduce_sum(r_parts, r, clear=False)
"""

from __future__ import annotations

import math
from dataclasses import replace

from workbench.ir.analysis.effects import own_accesses
from workbench.ir.errors import Error, located
from workbench.ir.expr import Binary, Buffer, Const, Load, Region, row_major
from workbench.ir.instructions.atomic import Contribute
from workbench.ir.operation import Mask, operand, register
from workbench.ir.ops.reduction import identity_of
from workbench.ir.rewrite import bodies, exchange, find, variables
from workbench.ir.stmt import Alloc, Body, For, Kernel, Parallel, Stmt, Store, While
from workbench.passes.notes import remark
from workbench.passes.tile.operator import Operator
from workbench.passes.tile.ops.fill import Fill
from workbench.passes.tile.ops.reduce import ReduceMax, ReduceMin, ReduceSum
from workbench.passes.tile.ownership import is_plain

_REDUCTIONS = {"sum": ReduceSum, "max": ReduceMax, "min": ReduceMin}


@register("finalize_reducer")
class FinalizeReducer(Operator):
    """`T.finalize_reducer(r)` combines what the iterations have contributed. Only then may `r` be read."""

    reducer: Region = operand(Mask.UPDATE)

    def meaning(self) -> Body:
        return ()


def expand_reducers(kernel: Kernel) -> Kernel:
    updates, finals = find(kernel, Contribute), find(kernel, FinalizeReducer)
    if not updates and not finals:
        return kernel
    _check_finalized(kernel.body, set())
    loops = {id(update): loop for loop in find(kernel, Parallel) for update in find(loop, Contribute)}
    parts: list[tuple[Contribute, Fill]] = []
    for update in updates:
        with located(update.span):
            store = _to_own_part(update, loops.get(id(update)))
        reset = Fill(Region.whole(store.buffer), identity_of(_REDUCTIONS[update.op].op, store.buffer.dtype))
        alloc = next(alloc for alloc in find(kernel, Alloc) if alloc.buffer is update.dst.buffer)
        kernel = exchange(exchange(kernel, update, store), alloc, (alloc, Alloc(store.buffer), reset))
        parts.append((update, reset))
        remark(update, f"Each iteration keeps its own part of `{alloc.buffer.name}`, in `{store.buffer.name}`.")
    for final in finals:
        whole = Region.whole(final.reducer.buffer)
        around = (*find(kernel, For), *find(kernel, While))
        is_used_again = len(finals) > 1 or bool(find(around, FinalizeReducer))
        combined: list[Stmt] = []
        for update, reset in parts:
            if update.dst.buffer is whole.buffer:
                combined.append(_REDUCTIONS[update.op](reset.dst, whole, clear=False))
                if is_used_again:
                    combined.append(replace(reset))
        kernel = exchange(kernel, final, tuple(combined))
    return kernel


def _to_own_part(update: Contribute, loop: Parallel | None) -> Store:
    reducer, indices = update.dst.buffer, update.dst.starts
    if loop is None or not is_plain(update.dst, loop):
        raise Error(
            f"The reducer `{reducer.name}` can only be updated in a T.Parallel loop, at an index made of that loop's.",
            "T.atomic_add on shared memory.",
        )
    extents = zip(loop.vars, loop.extents, strict=True)
    dropped = {var: extent for var, extent in extents if var not in variables(indices)}
    shape = (*reducer.shape, Const(math.prod(dropped.values())))
    parts = Buffer(f"{reducer.name}_parts", shape, reducer.dtype, "fragment")
    own = (*indices, row_major(tuple(dropped), tuple(dropped.values())))
    return Store(parts, own, Binary(_REDUCTIONS[update.op].op, Load(parts, own), update.value))


def _check_finalized(body: Body, pending: set[Buffer]) -> set[Buffer]:
    """Refuses a use of a `pending` reducer, one that is still in parts. Returns those that are pending after `body`."""
    for stmt in body:
        if isinstance(stmt, FinalizeReducer):
            pending = pending - {stmt.reducer.buffer}
            continue
        for use in own_accesses(stmt):
            if use.buffer in pending and not (isinstance(stmt, Contribute) and use.writes):
                name = use.buffer.name
                raise Error(f"`{name}` is still in parts here.", f"T.finalize_reducer({name}) first.", stmt.span)
        if isinstance(stmt, Contribute):
            pending = pending | {stmt.dst.buffer}
        elif isinstance(stmt, Alloc):
            pending = pending - {stmt.buffer}
        iterations = 2 if isinstance(stmt, For | While | Parallel) and find(stmt, Contribute) else 1
        for _ in range(iterations):  # a second iteration meets what the first left pending
            pending = pending.union(*(_check_finalized(inner, pending) for inner in bodies(stmt)))
    return pending
