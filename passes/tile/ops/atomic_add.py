from __future__ import annotations

from typing import Any

from workbench.ir.build import as_region, cast
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Region, Var
from workbench.ir.instructions.atomic import Atomic
from workbench.ir.operation import Mask, Operation, operand, register
from workbench.ir.stmt import Body, If
from workbench.passes.tile.ops.copy import grown
from workbench.passes.tile.ops.elementwise import Elementwise, element, exists


@register("atomic_add")
class AtomicAdd(Elementwise):
    """`T.atomic_add(dst, value)` adds to global or shared memory, and no other block's or thread's sum is lost.

    Given a tile, the block adds it once; its sides are written as for T.copy. Given a number, each thread or
    iteration adds its own, and `old = T.atomic_add(...)` is what the element held before.
    """

    dst: Region = operand(Mask.UPDATE)
    src: Region = operand(Mask.READ)
    once: bool = False
    """Marks a tile of one element, which would otherwise read as a number."""

    @classmethod
    def build(cls, dst: Any, value: Any, *, return_prev: bool = False, once: bool = False) -> Operation:
        if not once and not isinstance(value, Buffer | Region):
            place = as_region(dst)
            if place.shape:
                raise Error("T.atomic_add adds a number to one element, or a tile to a tile.", "a T.Parallel loop.")
            return Atomic(place, cast(value, place.buffer.dtype))
        source = grown(value, dst)
        return cls(grown(dst, value), source, not source.shape)

    def check(self) -> None:
        if self.src.shape != self.dst.shape:
            raise Error(f"T.atomic_add cannot add {self.src.extents} elements to {self.dst.extents}.")
        Atomic(Region.run(self.dst.buffer, self.dst.starts, 1), Const(0, self.dst.buffer.dtype)).check()

    def meaning(self) -> Body:
        return (self.as_loop(),)

    def element(self, offsets: tuple[Var, ...]) -> Body:
        dst = self.dst.buffer
        padded = element(self.src, offsets, Const(0, dst.dtype)).expr
        return (If(exists(self.dst, offsets), (Atomic(Region.run(dst, self.dst.element(offsets), 1), padded),)),)
