"""How many points an integer set has.

isl counts by visiting rows, which is too slow for an image. But most sets here are products: the constraints on
(tile row, row) do not mention (tile column, column). So each group of axes is counted alone, and the counts multiply.
"""

from __future__ import annotations

import math

import islpy as isl

from workbench.ir.support.groups import connected

PARAM, SET = isl.dim_type.param, isl.dim_type.set


def count_points(points: isl.Set) -> int | None:
    """The size of a set. None if it is unbounded or depends on a parameter. Call it under `bounded_effort`."""
    points = points.drop_unused_params()
    if points.dim(PARAM) or not points.is_bounded():
        return None
    pieces = points.compute_divs().make_disjoint().get_basic_sets()
    return sum(math.prod(_count(piece, group) for group in _independent_axes(piece)) for piece in pieces)


def _independent_axes(piece: isl.BasicSet) -> list[set[int]]:
    lifted = piece.lift().flatten()  # each floor division becomes an axis, and so links the axes that it divides
    axes = range(lifted.dim(SET))
    links = ([axis for axis in axes if each.involves_dims(SET, axis, 1)] for each in lifted.get_constraints())
    return [set(group) for group in connected([*([axis] for axis in axes), *links])]


def _count(piece: isl.BasicSet, axes: set[int]) -> int:
    projection = piece.to_set()
    for axis in sorted(set(range(piece.dim(SET))) - axes, reverse=True):
        projection = projection.project_out(SET, axis, 1)
    return int(projection.count_val().to_python()) if projection.dim(SET) else int(not projection.is_empty())
