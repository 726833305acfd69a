"""Made-up values for run-time sizes. No two are equal, so a pass that confuses them shows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from workbench.debugger.sites import Survey
from workbench.ir.arith.tables import tabulate
from workbench.ir.expr import Binary, Buffer, Const, Var
from workbench.ir.functions import COMPARISONS, DIVISIONS
from workbench.ir.intrinsics import Require
from workbench.ir.module import Function
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.stmt import Let

Sizes = dict[Var, int]
Style = Literal["ragged", "whole", "long", "tiny", "equal"]
_USUAL = 67  # a prime, so that no tile divides it
_LARGEST_TILE = 1 << 16
_MOST_WORK = 20_000_000


class SizeChooser:
    """For a program, given as some of its snapshots, the first one first."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions = functions
        self.names = _size_variables(functions[0])
        self._tiles = [1] * len(self.names)
        """For each size, the largest constant that it is divided by or compared with."""
        for function in functions if self.names else ():
            for at, tile in enumerate(_tiles(function)[: len(self._tiles)]):
                self._tiles[at] = max(self._tiles[at], tile)

    def choices(self, style: Style, turn: int = 0) -> Iterator[Sizes]:
        """Sizes of this style, and then others, for a program that cannot take those.

        Each `turn` makes another size the smallest.
        """
        seen = []
        others: list[tuple[Style, int]] = [("ragged", turn), ("ragged", turn + 1), ("equal", 0)]
        if not self._is_allowed(self._affordable("ragged", turn)):  # otherwise a fault at the edge is a bug
            others.append(("whole", turn))
        for each in [(style, turn), *others]:
            values = self._affordable(*each)
            if values not in seen and self._is_allowed(values):
                seen.append(values)
                yield dict(zip(self.names, values, strict=True))
        if not seen:  # binding the arguments will say which requirement they miss
            yield dict.fromkeys(self.names, _USUAL)

    def _affordable(self, style: Style, turn: int) -> list[int]:
        for halvings in range(8):
            values = self._values(style, turn, halvings)
            if not values or not self._is_allowed(values) or self._work(values) <= _MOST_WORK:
                break
        return values

    def _values(self, style: Style, turn: int, halvings: int) -> list[int]:
        values: list[int] = []
        for at, tile in enumerate(self._tiles):
            rank = (at + turn) % len(self._tiles)
            least = max(_USUAL + 12 * rank, (5 if style == "long" and rank == 0 else 2) * tile) >> halvings
            candidates = {
                "whole": itertools.count(max(tile, 8) * (2 + rank if halvings < 2 else 1), max(tile, 8)),
                "tiny": itertools.count(1 + rank),
            }.get(style, filter(_is_prime, itertools.count(max(least, 3))))
            values.append(_USUAL if style == "equal" else next(each for each in candidates if each not in values))
        return values

    def _bound(self, function: Function, values: Sequence[int]) -> dict[Var, np.int32]:
        return dict(zip(_size_variables(function), map(np.int32, values), strict=False))

    def _is_allowed(self, values: Sequence[int]) -> bool:
        for function in self._functions:
            sizes = self._bound(function, values)
            extents = [extent for param in function.params if isinstance(param, Buffer) for extent in param.shape]
            conditions = [stmt.condition for stmt in function.body if isinstance(stmt, Require)]
            conditions += [extent >= 1 for extent in extents if not isinstance(extent, Const)]
            if not all(tabulate(each, sizes) for each in conditions if variables(each) <= sizes.keys()):
                return False
        return True

    def _work(self, values: Sequence[int]) -> float:
        survey = Survey(self._functions[0], self._bound(self._functions[0], values))
        return sum(nest.work for nest in survey.nests) + sum(map(math.prod, survey.shapes.values()))


def _size_variables(function: Function) -> list[Var]:
    """A scalar parameter that is part of a shape is a size too."""
    in_shapes = variables(
        tuple(extent for each in function.params if isinstance(each, Buffer) for extent in each.shape)
    )
    return [*function.sizes, *(param for param in function.params if param in in_shapes and isinstance(param, Var))]


def _tiles(function: Function) -> list[int]:
    tiles = dict.fromkeys(_size_variables(function), 1)
    named = {let.var: let.value for let in find(function, Let) if variables(let.value) <= tiles.keys()}
    for node in find(function, Binary):
        if node.op in (*DIVISIONS, *COMPARISONS, "min", "max") and node.left.dtype in ("int32", "int64"):
            for side, other in ((node.left, node.right), (node.right, node.left)):
                if isinstance(other, Const) and other.value <= _LARGEST_TILE:
                    for size in variables(substitute(side, named)) & tiles.keys():
                        tiles[size] = max(tiles[size], int(other.value))
    return list(tiles.values())


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
