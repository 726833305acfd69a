"""Multi-buffering: a buffer gets several *pipeline stages*, so that one can be filled while another is read.

The stages form a circular buffer along a new first axis, and iteration `k` uses stage `k % count`:

    s = T.alloc_shared(64)              s = T.alloc_shared((3, 64))
    for k in range(n):          ->      for k in range(n):
        T.copy(x[k], s)                     T.copy(x[k], s[k % 3])
        use(s)                              use(s[k % 3])

That alone changes no result. It removes the anti-dependence (a read before a write) from `use` to the next two
iterations' copies, so `rotate` may then start those early. With two stages it is known as double buffering.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from workbench.ir import dtypes
from workbench.ir.analysis.effects import accesses
from workbench.ir.build import cast
from workbench.ir.expr import Buffer, Const, Expr, Load, Node, Region
from workbench.ir.instructions.tma import tile_alignment
from workbench.ir.layout import AXES, Layout
from workbench.ir.origin import descend
from workbench.ir.rewrite import Tree, rewrite
from workbench.ir.stmt import Alloc, Body, Kernel, Store
from workbench.ir.support.integers import round_up


def multi_buffer(alloc: Alloc, count: int, aligned: bool = False) -> Alloc:
    """The buffer with a first axis for its stages. If `aligned`, each starts where TMA can write."""
    tile = alloc.buffer
    layout = alloc.layout if isinstance(alloc.layout, Layout) else None
    if count == 1:
        return Alloc(replace(tile), layout, origin=descend(alloc.origin))
    unit = tile_alignment(0)
    if aligned and not layout and tile.nbytes % unit:
        layout = Layout.row_major(tile.static_shape)
    if layout:
        stride = round_up(layout.size, unit // dtypes.size_of(tile.dtype))
        layout = Layout.of((count, *tile.static_shape), AXES[0] * stride + layout.offset_of(AXES[1:]))
    return Alloc(replace(tile, shape=(Const(count), *tile.shape)), layout, origin=descend(alloc.origin))


def in_stage(tree: Tree, circular: Mapping[Buffer, Buffer], iteration: Expr) -> Tree:
    """`tree` with each key of `circular` replaced by the stage that `iteration` uses, and without its allocation."""

    def place(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        new = circular[buffer]
        if new.shape == buffer.shape:
            return indices
        stage = cast(iteration % cast(new.shape[0], iteration.dtype), "int32")
        if len(indices) < len(buffer.shape):  # through `.flat`
            return (stage * math.prod(buffer.static_shape) + indices[0],)
        return stage, *indices

    def move(node: Node) -> Node | Body | None:
        if not isinstance(node, Alloc | Load | Store | Region) or node.buffer not in circular:
            return None
        if isinstance(node, Alloc):
            return ()
        if isinstance(node, Region):
            starts = place(node.buffer, node.starts)
            return Region(circular[node.buffer], starts, (1,) * (len(starts) - len(node.extents)) + node.extents)
        return replace(node, buffer=circular[node.buffer], indices=place(node.buffer, node.indices))

    return rewrite(tree, move)


def without_unused(kernel: Kernel, tiles: set[Buffer]) -> Kernel:
    """Drops the allocations of those of `tiles` that circular buffers have replaced everywhere."""
    unused = tiles - {use.buffer for use in accesses(kernel.body)}
    return rewrite(
        kernel, lambda node: () if isinstance(node, Alloc) and node.buffer in unused else None, expressions=False
    )
