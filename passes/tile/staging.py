"""Gives an operator a copy of an operand, in the kind of memory that it can work on."""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.expr import Buffer, Const, Region, Scope
from workbench.ir.operation import Mask
from workbench.ir.stmt import Alloc, Body
from workbench.passes.tile.operator import Operator
from workbench.passes.tile.ops.copy import TileCopy


def staged(operator: Operator, field: str, scope: Scope, dtype: str | None = None) -> Body:
    """The operator on a new buffer in place of one operand, between the copies that fill and drain that buffer."""
    region, mask = operator.named_operands()[field]
    name = f"{region.buffer.name}_{scope}"
    stage = Buffer(name, tuple(map(Const, region.extents)), dtype or region.buffer.dtype, scope)
    whole = Region.whole(stage)
    before = (TileCopy(region, whole),) if Mask.READ in mask else ()
    after = (TileCopy(whole, region),) if Mask.WRITE in mask else ()
    return (Alloc(stage), *before, replace(operator, **{field: whole}), *after)  # type: ignore[arg-type]
