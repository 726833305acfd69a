"""An isl set as loop bounds, so that a page can visit just the points in its window.

A *scan* has a list of rows for each variable, and the row `[c, a0, ..., ak]` means `c + a0*x0 + ... + ak*xk >= 0`.
Once the earlier variables are known, the rows of `xk` give its bounds:

    { [i, j] : 0 <= j <= i < 9 }         i: [0, 1], [8, -1]          j: [0, 0, 1], [0, 1, -1]

The parameters come first and each `floor` last, as a variable with one value. A set is a list of disjoint scans.
Its size depends on the constraints alone, so an 8192 x 8192 domain costs no more than a small one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import islpy as isl
import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error

PARAM, SET, DIV, CONSTANT = isl.dim_type.param, isl.dim_type.set, isl.dim_type.div, isl.dim_type.cst
Row = tuple[int, ...]
Scan = list[list[Row]]

LARGEST = 2**40
"""JavaScript's integers end at 2**53, and a row multiplies and adds."""
_MOST_POINTS = 1 << 16


def scans_of(points: isl.Set, parameters: Sequence[str], known: int | None = None) -> list[Scan]:
    """The page will know the parameters and the first `known` coordinates: all of them, unless that is given."""
    space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=[], params=list(parameters))
    flat = points.flatten().align_params(space).move_dims(SET, 0, PARAM, 0, len(parameters))
    first_unknown = flat.dim(SET) if known is None else len(parameters) + known
    pieces = flat.coalesce().compute_divs().make_disjoint().get_basic_sets()
    return [_scan(piece.lift().flatten(), first_unknown) for piece in pieces if not piece.is_empty()]


def relation_scans(relation: isl.Map, parameters: Sequence[str]) -> list[Scan]:
    """For visiting the points that a known point maps to."""
    return scans_of(relation.wrap(), parameters, relation.dim(isl.dim_type.in_))


def _scan(piece: isl.BasicSet, first_unknown: int) -> Scan:
    """Eliminating a variable reveals the bounds that it implies for the earlier ones (Fourier and Motzkin)."""
    width, rows = piece.dim(SET), set(_rows(piece))
    for last in reversed(range(first_unknown + 1, width)):
        piece = piece.remove_dims(SET, last, 1)
        rows.update(_rows(piece))
    return [sorted(row for row in rows if len(row) == variable + 2) for variable in range(width)]


def _rows(piece: isl.BasicSet) -> Iterator[Row]:
    order = CONSTANT, SET, PARAM, DIV
    for matrix, signs in (piece.inequalities_matrix(*order), (1,)), (piece.equalities_matrix(*order), (1, -1)):
        for at in range(matrix.rows()):
            row = [_integer(matrix.get_element_val(at, column)) for column in range(matrix.cols())]
            while row and not row[-1]:
                row.pop()
            yield from (tuple(sign * entry for entry in row) for sign in signs)


def _integer(value: Any) -> int:
    number = int(value.to_str())
    if abs(number) > LARGEST:
        raise Error(f"This set has the number {number}, and pictures stop at 2**40.", "a parameter in its place.")
    return number


@dataclass(frozen=True)
class Count:
    value: int
    is_exact: bool


def count(points: isl.Set) -> Count:
    """The size of a bounded set without parameters. isl's own count visits every row, which takes minutes at 8192².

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
    groups: list[set[int]] = []
    for rows in scan:
        linked = {variable for row in rows for variable, entry in enumerate(row[1:]) if entry}
        joined = linked.union(*(group for group in groups if group & linked))
        groups = [*(group for group in groups if not group & linked), joined]
    return [sorted(group) for group in groups]


def _count_group(scan: Scan, group: list[int]) -> tuple[float, bool]:
    values: dict[int, Array] = {}
    weights, is_exact = np.ones(1), True
    for variable in group:
        low, high = _bounds(scan[variable], values, len(weights))
        trips = np.maximum(high - low + 1, 0)
        if not any(row[variable + 1] for rows in scan[variable + 1 :] for row in rows):
            weights = weights * trips  # nothing depends on it, so its values need not be told apart
            continue
        ends = np.cumsum(trips)
        total = int(trips.sum())
        if total <= _MOST_POINTS:
            kept = np.arange(total)
        else:
            kept, is_exact = np.sort(np.random.default_rng(0).integers(total, size=_MOST_POINTS)), False
            weights = weights * (total / _MOST_POINTS)
        parent = np.searchsorted(ends, kept, side="right")
        values = {earlier: column[parent] for earlier, column in values.items()}
        values[variable], weights = low[parent] + kept - (ends - trips)[parent], weights[parent]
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
