"""What a warp does to 16 x 16 tiles that it keeps in its registers, written as if the warp were one thread.

A schedule can name these without knowing which lane holds which element. The pass `spread_over_lanes`
then turns them into each lane's `ldmatrix`, `mma`, loads and stores.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.ir import dtypes
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Expr, Region
from workbench.ir.instructions.base import Instruction
from workbench.ir.operation import Mask, operand, register, scalar

TILE = 16
_MEMORY = ("global", "shared", "local")  # in a schedule, a buffer that is to be shared still counts as local


@dataclass(frozen=True, slots=True)
class WarpTileOperation(Instruction):
    def alignment(self, region: Region) -> int:
        return 1

    def expect_tile(self, region: Region, scopes: tuple[str, ...], types: tuple[str, ...]) -> None:
        buffer = region.buffer
        is_tile = region.shape == region.extents[-2:] == (TILE, TILE)
        if not is_tile or buffer.scope not in scopes or buffer.dtype not in types:
            raise Error(
                f"T.{self.name} needs a {TILE} × {TILE} tile of {' or '.join(types)} in {' or '.join(scopes)} memory, "
                f"but was given {region.extents} of `{buffer.name}`, which is {buffer.scope} {buffer.dtype}."
            )

    def cuda(self, *operands: str) -> str:
        raise Error(f"T.{self.name} speaks for a whole warp.", "keeping spread_over_lanes in the pipeline.")


@register("warp_load")
class WarpLoad(WarpTileOperation):
    """Loads a tile from global or shared memory into the warp's registers."""

    src: Region = operand(Mask.READ)
    dst: Region = operand(Mask.WRITE)

    def check(self) -> None:
        self.expect_tile(self.src, _MEMORY, (*dtypes.HALVES, "float32"))
        self.expect_tile(self.dst, ("local",), (self.src.buffer.dtype,))

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]


@register("warp_store")
class WarpStore(WarpTileOperation):
    """Stores a tile from the warp's registers, converting it to the destination's dtype."""

    src: Region = operand(Mask.READ)
    dst: Region = operand(Mask.WRITE)

    def check(self) -> None:
        self.expect_tile(self.src, ("local",), dtypes.FLOATS)
        self.expect_tile(self.dst, _MEMORY, dtypes.FLOATS)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]


@register("warp_fill")
class WarpFill(WarpTileOperation):
    """Sets every element of a tile in the warp's registers."""

    dst: Region = operand(Mask.WRITE)
    value: Expr = scalar()

    def check(self) -> None:
        self.expect_tile(self.dst, ("local",), dtypes.FLOATS)

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0])[..., None, None]


@register("warp_mma")
class WarpMma(WarpTileOperation):
    """`c += a @ b`, or `c += a @ b.T` with `transposed`. All three tiles are in the warp's registers."""

    a: Region = operand(Mask.READ)
    b: Region = operand(Mask.READ)
    c: Region = operand(Mask.UPDATE)
    transposed: bool = False

    def check(self) -> None:
        self.expect_tile(self.a, ("local",), dtypes.HALVES)
        self.expect_tile(self.b, ("local",), (self.a.buffer.dtype,))
        self.expect_tile(self.c, ("local",), ("float32",))

    def reference(self, *inputs: Array) -> Array:
        a, b, c = (tile.astype(np.float32, copy=False) for tile in inputs)
        total: Array = c + a @ (b.swapaxes(-1, -2) if self.transposed else b)
        return total
