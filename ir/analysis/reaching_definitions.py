"""Reaching definitions: which store each read of a register gets its value from, in loops to be unrolled.

Unrolled code is a straight line, and every index into a register array is a constant. So a table of all accesses,
sorted by element and then by time, has each read just after the store that it sees.

A test such as `row + r < 100` is partly known too. Its `r` is a constant, so what is left is a limit on `row`.
One access is sure to run with another if none of its limits is tighter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workbench.ir.analysis.access_table import AccessTable
from workbench.ir.analysis.effects import Access, accesses
from workbench.ir.analysis.work import statements_run
from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.inequalities import excess
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.tables import depends_only_on, tabulate
from workbench.ir.dtypes import Array
from workbench.ir.expr import ZERO, Buffer, Expr, Var, all_of, inside, row_major
from workbench.ir.rewrite import bodies, find, variables
from workbench.ir.stmt import For, Stmt
from workbench.ir.support.integers import ceildiv

Sum = frozenset[tuple[Expr, int]]


@dataclass(frozen=True)
class _Table:
    """One access, with an entry for each element on each iteration that the unrolled code keeps."""

    writes: bool
    times: Array
    cells: Array
    margins: dict[Sum, Array]
    """It runs only if each of these sums of run-time values, plus its margin, is at most zero."""


def why_guards_matter(nest: For, buffers: set[Buffer], ranges: Ranges) -> str | None:
    """Why the stores to `buffers` must keep their run-time guards. None if no read that runs could tell."""
    unrolled = {each.var for each in find(nest, For)}
    times = dict(_times(nest, ZERO))
    tables: dict[Buffer, list[_Table]] = {}
    for use in accesses((nest,)):
        if use.buffer in buffers:
            if (table := _table(use, times[id(use.stmt)], unrolled)) is None:
                return f"which elements of `{use.buffer.name}` are used is not plain from the unrolled code"
            tables.setdefault(use.buffer, []).append(table)
    for buffer, own in tables.items():
        if not _reads_see_their_stores(own, ranges):
            return f"`{buffer.name}` may hold a value that a store past the edge would spoil"
    return None


def _times(stmt: Stmt, start: Expr) -> Iterator[tuple[int, Expr]]:
    """For each statement, by its `id`, its place in the unrolled code."""
    yield id(stmt), start
    inner = [each for body in bodies(stmt) for each in body]
    if isinstance(stmt, For):
        start = (stmt.var - stmt.start) * int(statements_run(inner, {})) + start
    for each in inner:
        yield from _times(each, start)
        start += int(statements_run([each], {}))


def _table(use: Access, time: Expr, unrolled: set[Var]) -> _Table | None:
    if not depends_only_on(use.region.starts, unrolled):
        return None
    lane = Var("lane")
    indices = (*use.region.starts[:-1], *(last + lane for last in use.region.starts[-1:]))
    axes = {loop.var: np.arange(tabulate(loop.start, {}), tabulate(loop.stop, {})) for loop in use.loops}
    table = AccessTable(axes | {lane: np.arange(math.prod(use.region.extents))}, use.conditions)
    if not table.column(all_of(inside(indices, use.buffer.shape))).all():
        return None
    margins: dict[Sum, Array] = {}
    for test in table.undecided:
        unknown, known = (excess(test) or Linear()).partition(lambda atom: not depends_only_on(atom, unrolled))
        if unknown.terms and variables(tuple(unknown.terms)).isdisjoint(unrolled):
            unit = math.gcd(*unknown.terms.values())
            key = frozenset(unknown.divmod(unit)[0].terms.items())
            margin = ceildiv(table.column(known.expr()), unit)
            margins[key] = np.maximum(margins.get(key, margin), margin)
        elif use.writes:
            return None
    times = table.column(time) * 2 + use.writes  # a statement reads before it writes
    return _Table(use.writes, times, table.column(row_major(indices, use.buffer.shape)), margins)


def _reads_see_their_stores(tables: list[_Table], ranges: Ranges) -> bool:
    """Has each read a store before it, which runs whenever the read does?"""
    cells, times = np.concatenate([each.cells for each in tables]), np.concatenate([each.times for each in tables])
    order = np.lexsort((times, cells))
    is_store = times[order] % 2 == 1
    latest = np.maximum.accumulate(np.where(is_store, np.arange(len(order)), -1))[~is_store]
    reads, stores = order[~is_store], order[latest]
    if (latest < 0).any() or (cells[reads] != cells[stores]).any():
        return False
    for key in {key for each in tables if each.writes for key in each.margins}:
        harmless = -Linear(dict(key)).bounds(ranges).high
        margins = np.concatenate([each.margins.get(key, np.full(len(each.cells), harmless)) for each in tables])
        if (margins[stores] > np.maximum(margins[reads], harmless)).any():
            return False
    return True
