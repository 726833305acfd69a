"""Which two accesses need a barrier between them, and how to say so."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from workbench.ir.arith.bounds import ranges_of
from workbench.ir.arith.overlap import Collision, Overlaps
from workbench.ir.effects import Access, written_buffers
from workbench.ir.expr import Buffer
from workbench.ir.instructions import Atomic, Instruction, WideAtomic
from workbench.ir.rewrite import find, substitute
from workbench.ir.stmt import Alloc, For, Kernel
from workbench.ir.warps import divergence_within_roles
from workbench.passes.manager import Context
from workbench.passes.notes import at_line

_POSSIBLE = Collision(0, 0, certain=False)


@dataclass(frozen=True)
class Hazard:
    first: Access
    second: Access
    collision: Collision

    def __str__(self) -> str:
        first, second, collision = self.first, self.second, self.collision
        did, does = "written" if first.writes else "read", "writes" if second.writes else "reads"
        if collision.certain:
            who, other = f"thread {collision.second} {does}", f"thread {collision.first} has {did}"
        else:
            who, other = f"a thread {does}", f"another may have {did}"
        what = "an element" if first.buffer is second.buffer else "bytes"
        other += "" if first.buffer is second.buffer else f" as `{first.buffer.name}`"
        return f"{who} {what} of `{second.buffer.name}`{at_line(second.stmt)} that {other}{at_line(first.stmt)}"


class Hazards:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self.watched = {buffer for buffer in written_buffers(kernel.body) if buffer.scope != "local"}
        self.overlaps = Overlaps(kernel.body, kernel.thread_index, ranges_of(kernel, context.sizes))
        self.divergence = divergence_within_roles(kernel)
        self.collisions: dict[tuple[object, ...], Collision | None] = {}
        self.places = {
            alloc.buffer: (alloc.offset, alloc.offset + alloc.buffer.nbytes)
            for alloc in find(kernel, Alloc)
            if alloc.offset is not None
        }

    def among(self, uses: Iterable[Access]) -> list[Access]:
        """Those that can be part of a hazard."""
        return [use for use in uses if use.buffer in self.watched]

    def between(self, earlier: list[Access], later: list[Access], loops: tuple[For, ...]) -> Hazard | None:
        """`loops` are those around the place between the two lists."""
        for second, first in itertools.product(later, earlier):
            if collision := self._collision(first, second, loops):
                return Hazard(first, second, collision)
        return None

    def one_trip_back(self, use: Access, loop: For) -> Access:
        """The access as the previous trip of a loop made it, in terms of the present trip."""
        region, *conditions = substitute(self.overlaps.expand((use.region, *use.conditions)), {loop.var: loop.var - 1})
        return replace(use, region=region, conditions=tuple(conditions))  # type: ignore[arg-type]

    def _collision(self, first: Access, second: Access, loops: tuple[For, ...]) -> Collision | None:
        if first.buffer is not second.buffer:
            return _POSSIBLE if second.writes and self._share_bytes(first.buffer, second.buffer) else None
        if not (first.writes or second.writes) or all(
            isinstance(use.stmt, Atomic | WideAtomic) and use.writes for use in (first, second)
        ):
            return None
        if any(isinstance(use.stmt, Instruction) and use.stmt.async_proxy for use in (first, second)):
            return _POSSIBLE
        shared = (loop.var for loop, same in zip(loops, first.loops, strict=False) if loop.var is same.var)
        same_trip = tuple(var for var in shared if not self.divergence.varies(var))
        key = first.region, first.conditions, second.region, second.conditions, same_trip
        if key not in self.collisions:
            self.collisions[key] = self.overlaps.between(first, second, same_trip)
        return self.collisions[key]

    def _share_bytes(self, one: Buffer, other: Buffer) -> bool:
        (start, end), (other_start, other_end) = (self.places.get(buffer, (0, 0)) for buffer in (one, other))
        return start < other_end and other_start < end
