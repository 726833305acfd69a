"""Can two different owners (threads, or iterations) reach one element? Answered by trying them all.

A tile has a few thousand elements, so brute force in NumPy is quick, copes with any index arithmetic,
and yields a witness. An axis that cannot be tabulated is ignored, which can only add collisions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.ir.analysis.access_table import AccessTable, point_count
from workbench.ir.analysis.definitions import Definitions
from workbench.ir.analysis.effects import Access
from workbench.ir.arith.bounds import Interval, Ranges, bounds, upto
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.tables import depends_only_on
from workbench.ir.dtypes import Array
from workbench.ir.expr import Binary, Const, Expr, Load, Node, Region, Var
from workbench.ir.rewrite import find, rewrite, statements, substitute, variables
from workbench.ir.stmt import For

MAX_POINTS = 1 << 18
_MAX_SHARED_ITERATIONS = 64
_SHORT = 8
_LONG = 1024


@dataclass(frozen=True)
class Collision:
    """An owner for each of two accesses. If not `certain`, the collision only could not be ruled out."""

    first: int
    second: int
    certain: bool


POSSIBLE = Collision(0, 0, certain=False)
"""A collision that could not be ruled out, for which there is no witness."""


class Overlaps:
    """Compares pairs of accesses inside `scope`. A variable from outside it has the same value in both."""

    def __init__(self, scope: Node | tuple[Node, ...], owner: Expr, ranges: Ranges) -> None:
        self.owner = owner
        self.ranges = dict(ranges)
        bound = {name for stmt in statements(scope) for name in stmt.binds() if isinstance(name, Var)}
        self.varying = bound | variables(owner)
        self.definitions = Definitions(scope)
        self._reaches: dict[Region, list[Interval]] = {}

    def between(self, first: Access, second: Access, same_iteration: Sequence[Var] = ()) -> Collision | None:
        """Finds two owners that collide, or returns None. Both are on one iteration of the loops `same_iteration`."""
        if len(first.region.starts) != len(second.region.starts):
            return POSSIBLE
        reaches = zip(self._reach(first.region), self._reach(second.region), strict=True)
        if any(one.high < other.low or other.high < one.low for one, other in reaches):
            return None
        regions = self.definitions.expand((first.region, second.region))
        phases = self._phases(regions)
        regions = substitute(regions, phases)
        same_iteration = [phases.get(var, var) for var in same_iteration]
        first = replace(first, region=regions[0])
        second = replace(second, region=regions[1])
        iterations = tuple(var for var in same_iteration if var in variables(regions))
        # A short loop is tried iteration by iteration, as one more axis. A long one can only cancel out.
        iterations = iterations if point_count(iterations, self.ranges) <= _MAX_SHARED_ITERATIONS else ()
        varying = (self.varying - set(same_iteration)) | set(iterations)
        keys: list[tuple[Expr, ...]] = [iterations, iterations]
        exact_axes = 0
        for axis in range(len(first.region.starts)):
            fixed, index = self._split(first, axis, varying)
            other_fixed, other_index = self._split(second, axis, varying)
            if fixed != other_fixed:
                continue
            wider = [(*keys[0], index), (*keys[1], other_index)]
            if all(self._can_tabulate(key, varying) for key in wider):
                keys = wider
                exact_axes += 1
            elif residues := self._residues(index, other_index):
                wider = [(*keys[0], residues[0]), (*keys[1], residues[1])]
                keys = wider if all(self._can_tabulate(key, varying) for key in wider) else keys
        places, owners, exact = self._touched(first, keys[0])
        other_places, other_owners, other_exact = self._touched(second, keys[1])
        if not len(owners) or not len(other_owners):
            return None
        numbers = _number(np.concatenate([places, other_places], axis=1))
        for extreme, nobody in ((np.minimum, np.iinfo(np.int64).max), (np.maximum, -1)):
            holder = np.full(numbers.max() + 1, nobody)
            extreme.at(holder, numbers[: len(owners)], owners)
            rival = holder[numbers[len(owners) :]]
            clash = (rival != nobody) & (rival != other_owners)
            if clash.any():
                certain = exact and other_exact and exact_axes == len(first.region.starts)
                return Collision(int(rival[clash.argmax()]), int(other_owners[clash.argmax()]), certain)
        return None

    def _residues(self, *indices: Expr) -> list[Expr] | None:
        """The GCD test. However long the loop over `k` is, `k * 64 + t` leaves the remainder `t` modulo 64."""
        sums = [Linear.of(index) for index in indices]
        long = [var for var in variables(indices) if point_count([var], self.ranges) > _LONG]
        modulus = math.gcd(*(each.terms.get(var, 0) for each in sums for var in long))
        if modulus < 2:
            return None
        return [each.divmod(modulus)[1].expr(index.dtype) % modulus for each, index in zip(sums, indices, strict=True)]

    def _phases(self, regions: tuple[Region, ...]) -> dict[Var, Var]:
        """A short stand-in for each long loop that shows only as in `(k + 1) % 3`, so that its effect repeats."""
        loops = (variables(regions) & self.varying) - variables(self.owner)
        long = {var for var in loops if point_count([var], self.ranges) > _SHORT}
        periods: dict[Var, int] = {}

        def drop_remainder(node: Node) -> Node | None:
            match node:
                case Binary("%", number, Const(int(divisor))) if 0 < divisor <= _SHORT:
                    atoms = Linear.of(number).terms
                    periods.update({var: math.lcm(divisor, periods.get(var, 1)) for var in long if var in atoms})
                    return Linear({atom: atoms[atom] for atom in atoms if atom not in long}).expr(number.dtype)
            return None

        elsewhere = variables(rewrite(regions, drop_remainder)) if long else set()
        phases = {var: Var(var.name, var.dtype) for var in periods if var not in elsewhere}
        self.ranges.update({phase: upto(periods[var]) for var, phase in phases.items()})
        self.varying.update(phases.values())
        return phases

    def _reach(self, region: Region) -> list[Interval]:
        """The indices that a region can cover on each axis. Comparing those spares most tables in long programs."""
        if region not in self._reaches:
            starts = (bounds(start, self.ranges) for start in region.starts)
            self._reaches[region] = [
                Interval(low, high + extent - 1) for (low, high), extent in zip(starts, region.extents, strict=True)
            ]
        return self._reaches[region]

    def _split(self, access: Access, axis: int, varying: set[Var]) -> tuple[Linear, Expr]:
        """The part of an index that is the same for both accesses, and the rest, which sweeps the region."""
        start = access.region.starts[axis]
        fixed, rest = Linear.of(start).partition(lambda atom: not find(atom, Load) and not variables(atom) & varying)
        within = Var("within", start.dtype)
        self.ranges[within] = upto(access.region.extents[axis])
        varying.add(within)
        return fixed, rest.expr(start.dtype) + within

    def _can_tabulate(self, key: tuple[Expr, ...], varying: set[Var]) -> bool:
        used = variables((*key, self.owner))
        return depends_only_on((*key, self.owner), varying) and point_count(used, self.ranges) <= MAX_POINTS

    def _touched(self, access: Access, key: tuple[Expr, ...]) -> tuple[Array, Array, bool]:
        """A column of indices and an owner for each touch, and whether all those touches really happen."""
        used = dict.fromkeys(find((self.owner, *key), Var))
        table = AccessTable.over(used, self.ranges, self.definitions.expand(access.conditions))
        owners = table.column(self.owner).astype(np.int64)
        places = np.array([table.column(index) for index in key], np.int64).reshape(len(key), len(owners))
        is_sure = not table.undecided and all(map(is_sure_to_run, access.loops))
        return places, owners, is_sure and self.definitions.opaque.isdisjoint(used)


def is_sure_to_run(loop: For) -> bool:
    """Whether its bounds are constants, with at least one iteration between them."""
    return isinstance(loop.start, Const) and isinstance(loop.stop, Const) and loop.start.value < loop.stop.value


def _number(places: Array) -> Array:
    """Small integers that are equal exactly where the columns are."""
    numbers = np.zeros(places.shape[1], np.int64)
    for row in places:
        numbers = numbers * (row.max() - row.min() + 1) + (row - row.min())
        if numbers.max() > 4 * len(numbers):
            numbers = np.unique(numbers, return_inverse=True)[1]
    return numbers
