"""An isl set as loop bounds, so that a page can visit just the points in its window.

A *scan* has a list of rows for each variable, and the row `[c, a0, ..., ak]` means `c + a0*x0 + ... + ak*xk >= 0`.
Once the earlier variables are known, the rows of `xk` give its bounds:

    { [i, j] : 0 <= j <= i < 9 }         i: [0, 1], [8, -1]          j: [0, 0, 1], [0, 1, -1]

The parameters come first and each `floor` last, as a variable with one value. A set is a list of disjoint scans.
Its size depends on the constraints alone, so an 8192 x 8192 domain costs no more than a small one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import islpy as isl

from workbench.ir.errors import Error

PARAM, SET, DIV, CONSTANT = isl.dim_type.param, isl.dim_type.set, isl.dim_type.div, isl.dim_type.cst
Row = tuple[int, ...]
Scan = list[list[Row]]

LARGEST = 2**40
"""JavaScript's integers end at 2**53, and a row multiplies and adds."""


def scans_of(points: isl.Set, parameters: Sequence[str], known: int | None = None) -> list[Scan]:
    """The set as scans, for a page that knows the parameters and the first `known` coordinates (by default, all)."""
    first_unknown = len(parameters) + (points.dim(SET) if known is None else known)
    return [_scan(piece, first_unknown) for piece in _pieces(points, parameters)]


def shadows_of(points: isl.Set, parameters: Sequence[str]) -> list[dict[str, Any]]:
    """For each piece of the set, its scan, and a scan of its shadow on each axis, which tells how far it reaches."""
    first = len(parameters)

    def shadow(piece: isl.BasicSet, axis: int) -> Scan:
        later = first + axis + 1
        return _scan(piece.remove_dims(SET, later, piece.dim(SET) - later).remove_dims(SET, first, axis), first)

    return [
        {"scan": _scan(piece, first), "shadows": [shadow(piece, axis) for axis in range(points.dim(SET))]}
        for piece in _pieces(points, parameters)
    ]


def _pieces(points: isl.Set, parameters: Sequence[str]) -> list[isl.BasicSet]:
    """Disjoint convex pieces, in which the parameters and each `floor` are variables like any other."""
    space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=[], params=list(parameters))
    flat = points.flatten().align_params(space).move_dims(SET, 0, PARAM, 0, len(parameters))
    pieces = flat.coalesce().compute_divs().make_disjoint().get_basic_sets()
    return [piece.lift().flatten() for piece in pieces if not piece.is_empty()]


def relation_scans(relation: isl.Map, parameters: Sequence[str]) -> list[Scan]:
    """Scans that visit the points to which a known point maps."""
    return scans_of(relation.wrap(), parameters, relation.dim(isl.dim_type.in_))


def _scan(piece: isl.BasicSet, first_unknown: int) -> Scan:
    """Loop bounds by Fourier-Motzkin elimination: removing a variable gives the bounds it implies for earlier ones."""
    width = piece.dim(SET)
    rows = set(_rows(piece))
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
