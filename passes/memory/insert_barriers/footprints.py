"""An index of accesses by the elements that they touch, so that a new one need not be compared with them all.

After `s[t]`, `s[64 + t]` and `s[128 + t]`, thread 5 of `s[127 - t]` looks up element 122, and finds only the second.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

import numpy as np

from workbench.ir.analysis.effects import Access
from workbench.ir.analysis.overlap import Overlaps
from workbench.ir.arith.bounds import bounds
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.tables import tabulate
from workbench.ir.expr import Expr, Load, Var
from workbench.ir.rewrite import find, variables

_MAX_TOUCHES = 1 << 14
Element = tuple[int, ...]


@dataclass(frozen=True)
class TouchedElements:
    """Each element that an access may touch, counted from `base`, with the thread that touches it."""

    base: tuple[Expr, ...]
    touches: Set[tuple[Element, int]]

    @staticmethod
    def of(use: Access, overlaps: Overlaps, varying: Set[Var]) -> TouchedElements | None:
        """The base is what does not depend on `varying`. None if the rest cannot be tabulated."""
        starts = [Linear.of(start) for start in overlaps.expand(use.region.starts)]
        parts = [start.partition(lambda atom: variables(atom).isdisjoint(varying)) for start in starts]
        base, rest = (tuple(part[side].expr() for part in parts) for side in (0, 1))
        limits = {var: bounds(var, overlaps.ranges) for var in variables((*rest, overlaps.owner))}
        count = math.prod(high - low + 1 for low, high in limits.values()) * math.prod(use.region.extents)
        if find((*base, *rest), Load) or count > _MAX_TOUCHES:
            return None
        sides = [np.arange(int(low), int(high) + 1) for low, high in limits.values()]
        axes = np.ix_(*sides, *map(np.arange, use.region.extents))
        values = dict(zip(limits, axes, strict=False))
        with np.errstate(all="ignore"):
            indices = [
                tabulate(start, values) + offset for start, offset in zip(rest, axes[len(limits) :], strict=True)
            ]
        columns = [each.ravel().tolist() for each in np.broadcast_arrays(tabulate(overlaps.owner, values), *indices)]
        return TouchedElements(base, {(tuple(element), thread) for thread, *element in zip(*columns, strict=True)})


@dataclass
class Shelf:
    """The numbers of some accesses, whose footprints have one base or are all unknown."""

    numbers: list[int] = field(default_factory=list)
    users: dict[Element, dict[int, list[int]]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, number: int, footprint: TouchedElements | None) -> None:
        self.numbers.append(number)
        for element, thread in footprint.touches if footprint else ():
            self.users[element].setdefault(thread, []).append(number)

    def meeting(self, footprint: TouchedElements) -> Iterator[int]:
        """Those in which another thread touches one of its elements, each once."""
        seen: set[int] = set()
        for element, thread in footprint.touches:
            for other, numbers in self.users.get(element, {}).items():
                if other != thread and not seen.issuperset(numbers):
                    yield from sorted(set(numbers) - seen)
                    seen.update(numbers)
