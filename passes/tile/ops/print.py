from __future__ import annotations

import math
from typing import Any

from workbench.ir.build import as_expr, as_region
from workbench.ir.expr import ZERO, Buffer, Load, Region, Var, unravel
from workbench.ir.instructions.printf import Printf
from workbench.ir.operation import Mask, Operation, operand, register
from workbench.ir.stmt import Body, If, Parallel, Stmt, loop
from workbench.passes.notes import remark
from workbench.passes.tile.operator import Operator, Site
from workbench.passes.tile.ops.elementwise import element
from workbench.passes.tile.staging import staged


@register("print")
class Print(Operator):
    """`T.print(tile, msg="")` prints each element once for each block. A number is printed by whoever gets here.

    In the simulator the lines are in `Run.stdout`.
    """

    tile: Region = operand(Mask.READ)
    msg: str = ""

    @classmethod
    def build(cls, obj: Any, msg: str = "") -> Operation:
        if isinstance(obj, Buffer | Region) and (as_region(obj).shape or as_region(obj).is_whole):
            return cls(as_region(obj), str(msg) or as_region(obj).buffer.name)
        value = Load(obj.buffer, obj.starts) if isinstance(obj, Region) else as_expr(obj)
        return Printf(str(msg) or str(value), value, ZERO)

    def as_written(self) -> Stmt | Body:
        return self._in_order() if self.tile.buffer.scope == "local" else self

    def meaning(self) -> Body:
        position = Var("position")
        return (Parallel((position,), (math.prod(self.tile.shape),), (self._line(position),)),)

    def canonicalize(self, site: Site) -> Body | None:
        if self.tile.buffer.scope != "fragment":
            return None
        remark(self, f"One thread prints `{self.tile.buffer.name}` in order, so it needs a copy in shared memory.")
        return staged(self, "tile", "shared")

    def lower(self, site: Site) -> Body:
        return (If(site.thread.equals(0), (self._in_order(),)),)

    def _in_order(self) -> Stmt:
        position = Var("position")
        return loop(position, math.prod(self.tile.shape), (self._line(position),))

    def _line(self, position: Var) -> Printf:
        offsets = unravel(position, self.tile.shape)
        bare = Load(self.tile.buffer, self.tile.element(offsets))
        value = bare if self.tile.is_whole else element(self.tile, offsets).expr
        return Printf(self.msg, value, position, self.tile.extents)
