"""An index of accesses by the elements that they touch, so that a new one need not be compared with them all.

After `s[t]`, `s[64 + t]` and `s[128 + t]`, thread 5 of `s[127 - t]` looks up element 122, and finds only the second.
Without it, placing the barriers of a long kernel would take time in the square of its length.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

from workbench.ir.analysis.access_table import AccessTable, point_count
from workbench.ir.analysis.effects import Access
from workbench.ir.analysis.overlap import Overlaps
from workbench.ir.arith.bounds import upto
from workbench.ir.arith.linear import Linear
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
        """Splits each index into a base that does not depend on `varying`, and a rest. None if that has no table."""
        starts = [Linear.of(start) for start in overlaps.definitions.expand(use.region.starts)]
        parts = [start.partition(lambda atom: variables(atom).isdisjoint(varying)) for start in starts]
        offsets = {Var("offset"): upto(extent) for extent in use.region.extents}
        base = tuple(fixed.expr() for fixed, _ in parts)
        indices = tuple(rest.expr() + offset for (_, rest), offset in zip(parts, offsets, strict=True))
        used = variables((*indices, overlaps.owner))
        ranges = ChainMap(offsets, overlaps.ranges)
        if find((*base, *indices), Load) or point_count(used, ranges) > _MAX_TOUCHES:
            return None
        table = AccessTable.over(used, ranges)
        columns = [table.column(each).tolist() for each in (overlaps.owner, *indices)]
        return TouchedElements(base, {(tuple(element), thread) for thread, *element in zip(*columns, strict=True)})


@dataclass
class FootprintIndex:
    """The numbers of some accesses, whose footprints have one base or are all unknown."""

    numbers: list[int] = field(default_factory=list)
    users: dict[Element, dict[int, list[int]]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, number: int, footprint: TouchedElements | None) -> None:
        self.numbers.append(number)
        for element, thread in footprint.touches if footprint else ():
            self.users[element].setdefault(thread, []).append(number)

    def meeting(self, footprint: TouchedElements) -> Iterator[int]:
        """The accesses in which another thread touches an element of `footprint`, each once."""
        seen: set[int] = set()
        for element, thread in footprint.touches:
            for other, numbers in self.users.get(element, {}).items():
                if other != thread and not seen.issuperset(numbers):
                    yield from sorted(set(numbers) - seen)
                    seen.update(numbers)
