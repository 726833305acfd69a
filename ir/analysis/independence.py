"""A quick, sufficient test that a loop has no loop-carried dependence: no iteration affects another."""

from __future__ import annotations

import math
from collections.abc import Set
from typing import NamedTuple

from workbench.ir.analysis.effects import Access, accesses, written_buffers
from workbench.ir.arith.bounds import Ranges, bounds
from workbench.ir.arith.inequalities import eased, facts_in
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import Binary, Buffer, Const, Expr, Var, row_major
from workbench.ir.rewrite import mentions_buffer, names, statements
from workbench.ir.stmt import For


class _AxisExtent(NamedTuple):
    """What an access covers along one axis."""

    start: Expr
    length: int
    access: Access


def is_independent(loop: For, ranges: Ranges, per_thread: Set[Var] = frozenset()) -> bool:
    """True if each iteration has a part of every written buffer to itself. False means only that it is not evident.

    It holds even between different threads if `per_thread` has the outer variables in which they may differ.
    """
    inner = {name for stmt in statements(loop.body) for name in stmt.binds()}
    by_buffer: dict[Buffer, list[Access]] = {}
    for access in accesses(loop.body, buffers=written_buffers(loop.body) - inner):
        by_buffer.setdefault(access.buffer, []).append(access)
    return all(
        _is_partitioned(group, loop.var, inner if buffer.scope == "local" else {*inner, *per_thread}, ranges)
        for buffer, group in by_buffer.items()
    )


def _is_partitioned(group: list[Access], var: Var, inner: set[Var | Buffer], ranges: Ranges) -> bool:
    buffer = group[0].buffer
    rank = len(group[0].region.starts)
    if any(len(access.region.starts) != rank for access in group):
        return False
    for axis in range(rank):
        runs = [_AxisExtent(access.region.starts[axis], access.region.extents[axis], access) for access in group]
        if _reveals(var, runs, inner, ranges):
            return True
    # A fused loop is spread over several axes, and shows only in the row-major position.
    elements = all(not access.region.shape for access in group) and buffer.is_static
    if rank < 2 or not elements or math.prod(buffer.static_shape) >= 2**31:
        return False
    runs = [_AxisExtent(simplify(row_major(access.region.starts, buffer.shape), ranges), 1, access) for access in group]
    return _reveals(var, runs, inner, ranges)


def _reveals(var: Var, runs: list[_AxisExtent], inner: set[Var | Buffer], ranges: Ranges) -> bool:
    """Can the iteration be read off the index? It can if every index is `fixed + var * stride + (less than a stride)`.

    Terms that step over the loop's whole range, as `j * 32` does for `i < 32` in `j * 32 + i`, do no harm either.
    """
    first, last = bounds(var, ranges)
    changing = inner | {var}
    shapes = []
    low, high = math.inf, -math.inf
    for index, length, access in runs:
        total = Linear.of(index)
        stride = total.terms.get(var, 0)
        if not stride:
            return False
        rest = total - Linear({var: stride})
        varying, fixed = rest.partition(lambda atom: mentions_buffer(atom) or not changing.isdisjoint(names(atom)))
        if var in names(tuple(varying.terms)):
            return False
        if math.isfinite(last - first):
            _, varying = varying.divmod(abs(stride) * int(last - first + 1))
        spread = varying + Linear({}, fixed.constant)
        least, most = spread.bounds(ranges)
        if most - least + length > abs(stride):  # as in a partial tile, where only a guard keeps it inside its row
            facts = _facts(access)
            least = max(least, -eased(spread * -1, facts).bounds(ranges).high)
            most = min(most, eased(spread, facts).bounds(ranges).high)
        low, high = min(low, least), max(high, most + length - 1)
        shapes.append((stride, fixed.terms))
    return all(shape == shapes[0] for shape in shapes) and high - low < abs(shapes[0][0])


def _facts(access: Access) -> list[Linear]:
    """Sums that are at most zero wherever the access happens."""
    in_loops = [loop.var < end for loop in access.loops for end in _upper_ends(loop.stop) if not isinstance(end, Const)]
    return facts_in([*access.conditions, *in_loops])


def _upper_ends(stop: Expr) -> list[Expr]:
    match stop:
        case Binary("min", left, right):
            return _upper_ends(left) + _upper_ends(right)
    return [stop]
