"""The size of a set at once, for the table of costs: exact if that is cheap, and else estimated from a sample.

`polyhedral/counting.py` is always exact, but has isl visit every row, which takes minutes for a triangle of 8192.
Here NumPy runs the set's loops, all the iterations of one loop at a time.
"""

from __future__ import annotations

from dataclasses import dataclass

import islpy as isl
import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.support.groups import connected
from workbench.views.scans import Row, Scan, scans_of

_MOST_POINTS = 1 << 16


@dataclass(frozen=True)
class Count:
    value: int
    is_exact: bool


def count(points: isl.Set) -> Count:
    """The size of a bounded set without parameters.

    Groups of variables that share no constraint are counted apart. Within a group, a sample stands in for
    more than 65,536 partial points, and the result is then an estimate.
    """
    total, is_exact = 0.0, True
    for scan in scans_of(points, (), known=0):
        counts = [_count_group(scan, group) for group in _groups(scan)]
        total += float(np.prod([size for size, _ in counts]))
        is_exact &= all(exact for _, exact in counts)
    return Count(round(total), is_exact and total < 2**53)


def _groups(scan: Scan) -> list[list[int]]:
    links = ([variable for variable, entry in enumerate(row[1:]) if entry] for rows in scan for row in rows)
    return [sorted(group) for group in connected(links)]


def _count_group(scan: Scan, group: list[int]) -> tuple[float, bool]:
    """The number of points of one group of variables, and whether that number is exact."""
    values: dict[int, Array] = {}  # a table of partial points, with a column for each loop so far
    weights = np.ones(1)  # how many points each row stands for
    is_exact = True
    for variable in group:
        low, high = _bounds(scan[variable], values, len(weights))
        iterations = np.maximum(high - low + 1, 0)
        if not any(row[variable + 1] for rows in scan[variable + 1 :] for row in rows):
            weights = weights * iterations  # nothing depends on it, so its values need not be told apart
            continue
        ends = np.cumsum(iterations)
        total = int(iterations.sum())
        if total <= _MOST_POINTS:
            kept = np.arange(total)
        else:
            kept = np.sort(np.random.default_rng(0).integers(total, size=_MOST_POINTS))
            is_exact = False
            weights = weights * (total / _MOST_POINTS)
        parent = np.searchsorted(ends, kept, side="right")
        values = {earlier: column[parent] for earlier, column in values.items()}
        values[variable] = low[parent] + kept - (ends - iterations)[parent]
        weights = weights[parent]
    return float(weights.sum()), is_exact


def _bounds(rows: list[Row], values: dict[int, Array], length: int) -> tuple[Array, Array]:
    lows, highs = [], []
    for constant, *earlier, own in rows:
        rest = np.full(length, constant) + sum(entry * values[at] for at, entry in enumerate(earlier) if entry)
        if own > 0:
            lows.append(-(rest // own))
        else:
            highs.append(rest // -own)
    return np.max(lows, axis=0), np.min(highs, axis=0)
