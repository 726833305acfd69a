"""Made-up values for run-time sizes. No two are equal, so a pass that confuses them shows."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from workbench.debugger.sites import Survey
from workbench.ir.analysis.definitions import Definitions
from workbench.ir.arith.bounds import Interval, bounds, ranges_of
from workbench.ir.arith.tables import tabulate
from workbench.ir.errors import Error, Fault
from workbench.ir.expr import Binary, Buffer, Const, Expr, Var
from workbench.ir.functions import COMPARISONS, DIVISIONS
from workbench.ir.module import Function
from workbench.ir.ops.intrinsics import Require
from workbench.ir.rewrite import find, variables
from workbench.ir.stmt import For

Sizes = dict[Var, int]
Style = Literal["ragged", "whole", "long", "tiny", "equal", "past"]
_USUAL = 67  # a prime, so that no tile divides it
_LARGEST_TILE = 1 << 16
_MOST_WORK = 20_000_000
_LARGEST_SIZE = 1 << 28


class SizeChooser:
    """Chooses the sizes for a program, which is given as some of its snapshots, with the input first."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions = functions
        self.names = _size_variables(functions[0])
        self._tiles = [1] * len(self.names)
        """For each size, the largest constant that it is divided by or compared with."""
        for function in functions if self.names else ():
            for at, tile in enumerate(_tiles(function)[: len(self._tiles)]):
                self._tiles[at] = max(self._tiles[at], tile)

    def choices(self, style: Style, trial: int = 0) -> Iterator[Sizes]:
        """Sizes of this style, and then others, for a program that cannot take those.

        Each `trial` makes another size the smallest.
        """
        seen = []
        others: list[tuple[Style, int]] = [("ragged", trial), ("ragged", trial + 1), ("equal", 0)]
        if not self._is_allowed(self._affordable("ragged", trial)):  # otherwise a fault at the edge is a bug
            others.append(("whole", trial))
        for each in [(style, trial), *others]:
            values = self._affordable(*each)
            if values not in seen and self._is_allowed(values):
                seen.append(values)
                yield dict(zip(self.names, values, strict=True))
        if not seen:  # binding the arguments will say which requirement they miss
            yield dict.fromkeys(self.names, _USUAL)

    def grown(self, sizes: Sizes, error: Error) -> Sizes | None:
        """With about twice the size that was too short for an access, if one was. Pooling needs `n >= 2 * m`."""
        if not (isinstance(error, Fault) and error.kind == "bounds" and error.element):
            return None
        entry = self._functions[0]
        shapes = (each.shape for each in entry.params if isinstance(each, Buffer) and each.name == error.buffer)
        shape = next(shapes, ())
        known = self._bound(entry, list(sizes.values()))
        pairs = zip(shape, error.element, strict=False)
        short = variables(tuple(extent for extent, index in pairs if index >= tabulate(extent, known)))
        values = [_prime_from(2 * value) if size in short else value for size, value in sizes.items()]
        if not short or short == sizes.keys() or not self._is_allowed(values) or self._work(values) > _MOST_WORK:
            return None
        return dict(zip(self.names, values, strict=True))

    # ---- Constants that an index is compared with

    @property
    def must_grow(self) -> bool:
        """Whether the usual sizes stay below a constant that affordable ones pass."""
        return self._past_constants != self._affordable("ragged", 0)

    @property
    def unreached(self) -> list[int]:
        """The constants that only unaffordable sizes pass."""
        passed_at_most = self._passed([_LARGEST_SIZE] * len(self.names))
        return sorted({constant for _, constant in passed_at_most - self._passed(self._past_constants)})

    @functools.cached_property
    def _past_constants(self) -> list[int]:
        """Each size in turn is doubled, and keeps the last value that took some index past a constant."""
        values = self._affordable("ragged", 0)
        for at in range(len(values)):
            larger = list(values)
            passed_at_most = self._passed([*values[:at], _LARGEST_SIZE, *values[at + 1 :]])
            while passed_at_most - self._passed(values) and larger[at] < _LARGEST_SIZE:
                larger[at] = _prime_from(2 * larger[at])
                if not self._is_allowed(larger) or self._work(larger) > _MOST_WORK:
                    break
                if self._passed(larger) - self._passed(values):
                    values = list(larger)
        return values

    def _passed(self, values: Sequence[int]) -> set[tuple[Expr, int]]:
        """The indices that can exceed the constant that they are compared with, each with that constant."""
        passed = set()
        for function in self._functions if values else ():
            sizes = {size: Interval(int(value), int(value)) for size, value in self._bound(function, values).items()}
            ranges = ranges_of(function.body, sizes)
            passed |= {each for each in _comparisons(function) if bounds(each[0], ranges).high > each[1]}
        return passed

    # ---- Values of each style

    def _affordable(self, style: Style, trial: int) -> list[int]:
        if style == "past":
            return self._past_constants
        for halvings in range(8):
            values = self._values(style, trial, halvings)
            if not values or not self._is_allowed(values) or self._work(values) <= _MOST_WORK:
                break
        return values

    def _values(self, style: Style, trial: int, halvings: int) -> list[int]:
        values: list[int] = []
        for at, tile in enumerate(self._tiles):
            rank = (at + trial) % len(self._tiles)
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
    """The run-time sizes, including any scalar parameter that is part of a shape."""
    extents = tuple(extent for each in function.params if isinstance(each, Buffer) for extent in each.shape)
    in_shapes = variables(extents)
    return [*function.sizes, *(param for param in function.params if param in in_shapes and isinstance(param, Var))]


def _tiles(function: Function) -> list[int]:
    tiles = dict.fromkeys(_size_variables(function), 1)
    definitions = Definitions(function)
    for node in find(function, Binary):
        if node.op in (*DIVISIONS, *COMPARISONS, "min", "max") and node.left.dtype in ("int32", "int64"):
            for side, other in ((node.left, node.right), (node.right, node.left)):
                if isinstance(other, Const) and other.value <= _LARGEST_TILE:
                    for size in variables(definitions.expand(side)) & tiles.keys():
                        tiles[size] = max(tiles[size], int(other.value))
    return list(tiles.values())


def _comparisons(function: Function) -> Iterator[tuple[Expr, int]]:
    """Each integer that is compared with a constant. A loop compares its stop with its start."""
    body = tuple(stmt for stmt in function.body if not isinstance(stmt, Require))
    pairs = [(node.left, node.right) for node in find(body, Binary) if node.op in (*COMPARISONS, "min", "max")]
    pairs += [(loop.start, loop.stop) for loop in find(body, For)]
    for left, right in pairs:
        for side, other in ((left, right), (right, left)):
            if isinstance(other, Const) and side.dtype in ("int32", "int64"):
                yield side, int(other.value)


def _prime_from(least: int) -> int:
    return next(filter(_is_prime, itertools.count(least)))


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
