"""`T.use_swizzle`, known as threadblock rasterization: the order of tiles in which blocks share the L2 cache best.

row by row          panels of two rows
0  1  2  3            0  2  4  6
4  5  6  7            1  3  5  7
8  9 10 11            8  9 10 11
"""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.simplify import proves, simplify
from workbench.ir.errors import Error
from workbench.ir.expr import Binary, Const, Expr, Var
from workbench.ir.operation import register
from workbench.ir.rewrite import adopt, exchange, find
from workbench.ir.stmt import Body, Kernel, Let
from workbench.passes.notes import remark
from workbench.passes.tile.operator import Operator, Site


@register("use_swizzle")
class UseSwizzle(Operator):
    """`T.use_swizzle(panel_size, order="row")` runs the blocks in bands of so many grid rows, column by column.

    It changes no result. Blocks that run together then read the same tiles, which stay in the L2 cache.
    """

    panel_size: int
    order: str = "row"
    enable: bool = True

    def check(self) -> None:
        if type(self.panel_size) is not int or self.panel_size < 1 or self.order not in ("row", "column", "col"):
            raise Error('T.use_swizzle takes a positive panel size, and the order "row" or "column".')

    def meaning(self) -> Body:
        return ()


def reorder_blocks(kernel: Kernel, site: Site) -> Kernel:
    """Carries out the kernel's first T.use_swizzle, by computing each tile's position from the block's number."""
    requests = find(kernel, UseSwizzle)
    for request in requests:
        kernel = exchange(kernel, request, ())
    wanted = next((request for request in requests if request.enable), None)
    if wanted is None:
        return kernel
    if len(kernel.grid) < 2:
        remark(wanted, "This grid has one axis, so T.use_swizzle has no panels to form.")
        return kernel
    across, down = (0, 1) if wanted.order == "row" else (1, 0)
    size = wanted.panel_size
    number, x, y = map(Var, ("block_number", "block_x", "block_y"))
    place = in_panels(number, kernel.grid[across], kernel.grid[down], size, site.ranges)
    tile = dict(zip((across, down), place, strict=True))
    lets = [Let(number, y * kernel.grid[0] + x), *(Let(kernel.blocks[axis], tile[axis]) for axis in (0, 1))]
    panels = f"panels of {size} {wanted.order}s"
    remark(wanted, f"Blocks now walk through {panels}, so that they share tiles in the L2 cache.")
    body = adopt(simplify(tuple(lets)), wanted.origin) + kernel.body
    return replace(kernel, blocks=(x, y, *kernel.blocks[2:]), body=body)


def in_panels(number: Expr, width: Expr, height: Expr, size: int, ranges: Ranges) -> tuple[Expr, Expr]:
    """The column and the row of the tile that comes at `number`, in a walk through panels of `size` rows."""
    top = number // (width * size) * size
    within = number % (width * size)
    rows: Expr = Const(size)
    if not proves((height % size).equals(0), ranges):  # the last panel is short
        rows = Binary("max", Binary("min", rows, height - top), Const(1))
    # The last `%` and `min` change no value. They show later passes that the tile is inside the grid.
    return within // rows % width, Binary("min", top + within % rows, height - 1)
