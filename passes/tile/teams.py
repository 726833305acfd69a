"""Works out from a fragment's layout which threads must combine their partial results in a reduction.

Say that 128 threads hold a tile of two rows, 64 threads to a row. The threads of one row are a team, so here threads
0 to 63 are one and threads 64 to 127 another.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.expr import Expr
from workbench.ir.layout import NOTHING, Fragment, classes
from workbench.ir.ops.all_reduce import Team


@dataclass(frozen=True)
class RowPlan:
    result: Fragment
    register: Expr
    """The register of the result that each `REGISTER` of the source is folded into."""
    team: Team


@functools.lru_cache(64)
def row_plan(source: Fragment, shape: tuple[int, ...], kept: tuple[Expr, ...]) -> RowPlan | None:
    """The plan for a result of `shape`, whose indices are `kept`. None if the rows are spread too irregularly."""
    if not (projection := source.projected(shape, kept)):
        return None
    result, register = projection
    # Where the source is replicated, each copy has its own teams.
    _, equal_threads = classes(source.places)
    replica = _rank_in_class(equal_threads)
    leaders, numbers = classes(np.column_stack([result.places, replica]))
    if not (_each_once(source.table, replica) and _each_once(result.table[leaders], replica[leaders])):
        return None
    team = Team.fit(leaders[numbers])
    return RowPlan(result, register, team) if team else None


def _rank_in_class(numbers: Array) -> Array:
    """For each entry, how many equal ones come before it."""
    return np.asarray(np.tril(numbers[:, None] == numbers, -1).sum(axis=1))


def _each_once(table: Array, replica: Array) -> bool:
    """Whether the rows of each replica together hold every element exactly once."""
    size = table.max() + 1
    keys = (table + replica[:, None] * size)[table != NOTHING]
    return bool((np.bincount(keys, minlength=(replica.max() + 1) * size) == 1).all())
