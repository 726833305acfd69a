"""What an access touches, found by trying every value of the loop and thread indices around it.

Each index gets an axis, so that NumPy evaluates a formula at all points at once. For `if t < 2: s[i * 8 + t]`:

    i          0  0  0  1  1  1
    t          0  1  2  0  1  2
    happens    1  1  0  1  1  0
    column     0  1     8  9
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from workbench.ir.arith.bounds import Ranges, bounds
from workbench.ir.arith.tables import depends_only_on, tabulate
from workbench.ir.dtypes import Array
from workbench.ir.expr import Expr, Var, conjuncts


class AccessTable:
    """`axes` has the values that each index takes, and `happens` marks the points where the conditions hold."""

    def __init__(self, axes: Mapping[Var, Array], conditions: Iterable[Expr] = ()) -> None:
        self.values: dict[Var, Any] = dict(zip(axes, np.ix_(*axes.values()), strict=True))
        self.happens = np.ones([len(axis) for axis in axes.values()], bool)
        self.undecided: list[Expr] = []
        """The conditions that depend on more than the indices. They are taken to hold."""
        for condition in conditions:
            self.require(condition)

    @staticmethod
    def over(indices: Iterable[Var], ranges: Ranges, conditions: Iterable[Expr] = ()) -> AccessTable:
        """The table in which each index runs through its whole range. Check `point_count` first."""
        axes = {var: np.arange(int(ranges[var].low), int(ranges[var].high) + 1).astype(var.dtype) for var in indices}
        return AccessTable(axes, conditions)

    def require(self, condition: Expr) -> None:
        for part in conjuncts(condition):
            if depends_only_on(part, self.values.keys()):
                self.happens &= self.everywhere(part)
            else:
                self.undecided.append(part)

    def everywhere(self, expr: Expr) -> Array:
        """An expression's value at every point, even those that do not happen and so may overflow or divide by zero."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(tabulate(expr, self.values), self.happens.shape)

    def column(self, expr: Expr) -> Array:
        """An expression's value at each point that happens."""
        return self.everywhere(expr)[self.happens]


def point_count(indices: Iterable[Var], ranges: Ranges) -> float:
    """How many points their table has. It is infinite if a range is not known."""
    return math.prod(high - low + 1 for low, high in (bounds(var, ranges) for var in indices))
