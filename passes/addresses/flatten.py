from __future__ import annotations

import functools
import math
from dataclasses import replace

from workbench.ir.arith.bounds import ranges_of
from workbench.ir.arith.simplify import simplify
from workbench.ir.build import cast
from workbench.ir.expr import Buffer, Expr, Load, Node, Region, row_major
from workbench.ir.rewrite import rewrite
from workbench.ir.stmt import Kernel, Store
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark

_LARGEST_32_BIT_ARRAY = 2**30  # leaves room for the partial sums of an offset


@block_pass(("thread", "cpu"))
def flatten(kernel: Kernel, context: Context) -> Kernel:
    """Turn each list of indices into one offset, because memory has only one axis.

        image[y, x + 1]      ->      image.flat[y * 66 + x + 1]

    Offsets are 32-bit, which is faster on a GPU, unless the array may be too large for that.

    Known as index linearization. Halide calls it storage flattening, and TVM FlattenBuffer.
    """
    ranges = ranges_of(kernel, context.sizes)
    wide: dict[Buffer, None] = {}

    @functools.cache
    def offset(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr]:
        small = buffer.is_static and math.prod(buffer.static_shape) <= _LARGEST_32_BIT_ARRAY
        dtype = "int32" if small and all(index.dtype == "int32" for index in indices) else "int64"
        if not small:
            wide[buffer] = None
        shape = [cast(extent, dtype) for extent in buffer.shape]
        position = row_major(tuple(cast(index, dtype) for index in indices), shape)
        return (simplify(position, ranges),)

    def flat(node: Node) -> Node | None:
        match node:
            case Load(buffer, indices) | Store(buffer, indices) if len(indices) > 1:
                return replace(node, indices=offset(buffer, indices))
            case Region(buffer, starts, extents) if len(starts) > 1:
                return Region(buffer, offset(buffer, starts), extents[-1:])
        return None

    kernel = rewrite(kernel, flat)
    for buffer in wide:
        remark(kernel, f"Offsets into `{buffer.name}` are 64-bit, because it may have more than 2**30 elements.")
    return kernel
