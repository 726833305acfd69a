"""`T.gemm` on tensor cores, with `mma.sync`.

The block's warps tile the accumulator, and each warp covers its part with 16 x 8 instructions.
For each 16 steps along k, a warp loads its rows of A and its columns of B once, and multiplies every pair.
An operand that is a fragment needs no loading, but must lie in the registers just as the instruction wants it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.ir.arith.simplify import proves
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Expr, Region, Var
from workbench.ir.instructions import LoadMatrix, Mma
from workbench.ir.instructions.mma import COLUMNS, ROWS, left_element, right_element
from workbench.ir.layout import REGISTER, THREAD, Fragment, Layout, swizzled
from workbench.ir.stmt import Alloc, Body, loop
from workbench.ir.support.integers import round_up
from workbench.ir.target import WARP
from workbench.passes.figures.layouts import LayoutFigure
from workbench.passes.notes import step
from workbench.passes.tile.operator import Level, Proposal, Site

if TYPE_CHECKING:
    from workbench.passes.tile.ops.gemm import Gemm

NAME = "`mma.sync`"
DEPTH = 16


@dataclass(frozen=True)
class WarpGrid:
    """`down` x `across` warps, each with `row_tiles` x `column_tiles` instructions' worth of the accumulator."""

    down: int
    across: int
    row_tiles: int
    column_tiles: int

    @property
    def threads(self) -> int:
        return self.down * self.across * WARP

    def corner(self, thread: Expr) -> tuple[Expr, Expr]:
        warp = thread // WARP
        return warp % self.down * (self.row_tiles * ROWS), warp // self.down * (self.column_tiles * COLUMNS)

    @functools.lru_cache(256)  # noqa: B019 (a grid is a value, and each pass asks again)
    def accumulator(self) -> Fragment:
        tile, (top, left) = REGISTER // 4, self.corner(THREAD)
        row, column = left_element(THREAD % WARP, REGISTER % 4)
        holds = top + tile // self.column_tiles * ROWS + row, left + tile % self.column_tiles * COLUMNS + column
        shape = self.down * self.row_tiles * ROWS, self.across * self.column_tiles * COLUMNS
        return Fragment.of(shape, self.threads, self.row_tiles * self.column_tiles * 4, holds)

    def left_operand(self, depth: int, transposed: bool) -> Fragment:
        """A in registers. Warps that lie side by side need the same rows, so each has a copy."""
        tile, steps, order = REGISTER // 8, depth // DEPTH, -1 if transposed else 1
        row, k = left_element(THREAD % WARP, REGISTER % 8)
        holds = self.corner(THREAD)[0] + tile // steps * ROWS + row, tile % steps * DEPTH + k
        shape = self.down * self.row_tiles * ROWS, depth
        return Fragment.of(shape[::order], self.threads, self.row_tiles * steps * 8, holds[::order])

    def right_operand(self, depth: int, transposed: bool) -> Fragment:
        """B in registers. Warps that lie one above another each have a copy."""
        tile, steps, order = REGISTER // 4, depth // DEPTH, -1 if transposed else 1
        k, column = right_element(THREAD % WARP, REGISTER % 4)
        holds = tile % steps * DEPTH + k, self.corner(THREAD)[1] + tile // steps * COLUMNS + column
        shape = depth, self.across * self.column_tiles * COLUMNS
        return Fragment.of(shape[::order], self.threads, self.column_tiles * steps * 4, holds[::order])


def obstacle(gemm: Gemm, site: Site) -> str | None:
    a, b, c = (region.buffer.dtype for region, _ in gemm.operands())
    if a != b or a not in (("float16", "bfloat16") if site.target.capability >= 80 else ("float16",)) or c != "float32":
        return f"on {site.target.name} it is not used to add {a} × {b} to {c}"
    for axis, size, unit in zip("mnk", gemm.sizes, (ROWS, COLUMNS, DEPTH), strict=True):
        if size % unit:
            return f"this tile's {axis} is {size}, and it works in steps of {unit}; {round_up(size, unit)} would do"
    counts = {grid.threads for grid in _grids(gemm)}
    if site.threads not in counts:
        return (
            f"{site.threads / WARP:g} warps cannot share a {gemm.sizes[0]} × {gemm.sizes[1]} tile evenly in 16 × 8 "
            f"pieces; threads={min(sorted(counts), key=lambda count: abs(count - site.threads))} would do"
        )
    if site.first_thread % WARP:
        return f"its first thread, {site.first_thread}, is in the middle of a warp"
    for region, _ in gemm.operands():
        if region.buffer.scope == "fragment" and len(region.extents) != 2:
            return f"the fragment `{region.buffer.name}` has more than two axes"
        if region.buffer.scope == "shared" and not _has_aligned_rows(region, site):
            return f"`ldmatrix` needs aligned pieces of 16 bytes, and this slice of `{region.buffer.name}` has none"
    return None


def _has_aligned_rows(region: Region, site: Site) -> bool:
    layout = site.layouts.get(region.buffer)
    if region.extents[-1] == 1 or (isinstance(layout, Layout) and not layout.keeps_runs(8)):
        return False
    return region.buffer.static_shape[-1] % 8 == 0 and proves((region.starts[-1] % 8).equals(0), site.ranges)


def _grids(gemm: Gemm) -> list[WarpGrid]:
    rows, columns = gemm.sizes[0] // ROWS, gemm.sizes[1] // COLUMNS
    return [
        WarpGrid(down, across, rows // down, columns // across)
        for down in range(1, min(rows, WARP) + 1)
        for across in range(1, min(columns, WARP // down) + 1)
        if rows % down == 0 and columns % across == 0
    ]


def _warp_grid(gemm: Gemm, site: Site) -> WarpGrid:
    """The one that the accumulator already has, and else the policy's."""
    fitting = [grid for grid in _grids(gemm) if grid.threads == site.threads]
    if gemm.policy == "Square":  # the fewest elements for a warp to load
        fitting.sort(key=lambda grid: grid.row_tiles * ROWS + grid.column_tiles * COLUMNS)
    elif gemm.policy == "FullRow":
        fitting.reverse()
    known = site.fragment(gemm.C.buffer)
    return next((grid for grid in fitting if known and known.same_as(grid.accumulator())), fitting[0])


def infer_layout(gemm: Gemm, site: Site, level: Level) -> list[Proposal]:
    if level is not Level.STRICT:
        return []
    warps, depth = _warp_grid(gemm, site), gemm.sizes[2]
    because = (
        f"`mma.sync` fixes which lane holds each element of a 16 × 8 piece, and the {warps.down} × {warps.across} "
        f"warps take {warps.row_tiles} × {warps.column_tiles} pieces each"
    )
    proposals = [Proposal(gemm.C.buffer, warps.accumulator(), because)]
    for buffer, in_registers, transposed in (
        (gemm.A.buffer, warps.left_operand, gemm.transpose_A),
        (gemm.B.buffer, warps.right_operand, gemm.transpose_B),
    ):
        if buffer.scope == "fragment":
            because = "`mma.sync` reads this operand straight from registers, and fixes which lane supplies what"
            proposals.append(Proposal(buffer, in_registers(depth, transposed), because))
        elif buffer not in site.layouts:
            because = (
                "`ldmatrix` reads 16 bytes from each of eight rows at once, and they should lie in different banks"
            )
            proposals.append(Proposal(buffer, swizzled(buffer.static_shape, buffer.dtype), because))
    return proposals


def lower(gemm: Gemm, site: Site) -> Body:
    for demand in infer_layout(gemm, site, Level.STRICT):
        known = site.fragment(demand.buffer)
        if isinstance(demand.layout, Fragment) and not (known and known.same_as(demand.layout)):
            raise Error(f"The layout of `{demand.buffer.name}` is not the one that `mma.sync` works on.")
    warps, steps = _warp_grid(gemm, site), gemm.sizes[2] // DEPTH
    kk, i, j = Var("kk"), Var("i"), Var("j")
    load_a: Body = ()
    load_b: Body = ()
    if gemm.A.buffer.scope == "fragment":
        left, a_at = site.registers[gemm.A.buffer], (i * steps + kk) * 8
    else:
        left = Buffer(f"{gemm.A.buffer.name}_regs", (Const(warps.row_tiles * 8),), gemm.A.buffer.dtype, "local")
        a_at, load_a = i * 8, _load_rows(gemm, left, kk, warps, site.thread)
    if gemm.B.buffer.scope == "fragment":
        right, b_at = site.registers[gemm.B.buffer], (j * steps + kk) * 4
    else:
        right = Buffer(f"{gemm.B.buffer.name}_regs", (Const(warps.column_tiles * 4),), gemm.B.buffer.dtype, "local")
        b_at, load_b = j * 4, _load_columns(gemm, right, kk, warps, site.thread)

    depth = DEPTH if site.target.capability >= 80 else 8
    total = Region(site.registers[gemm.C.buffer], ((i * warps.column_tiles + j) * 4,), (4,))
    products = tuple(
        Mma(Region(left, (a_at + part * 4,), (depth // 2,)), Region(right, (b_at + part * 2,), (depth // 4,)), total)
        for part in range(DEPTH // depth)
    )
    multiply = loop(i, warps.row_tiles, (loop(j, warps.column_tiles, products, "unroll"),), "unroll")
    rows, columns = ("loads" if load else "already holds" for load in (load_a, load_b))
    why = (
        f"Each warp {rows} its rows of `{gemm.A.buffer.name}` and {columns} its columns of `{gemm.B.buffer.name}`, "
        f"then runs {warps.row_tiles} × {warps.column_tiles} `mma.m16n8k{depth}` on them, {steps * len(products)} "
        "times along k."
    )
    step(gemm, "Lower T.gemm", why, figure=LayoutFigure(gemm.C.buffer.name, warps.accumulator()))
    scratch = (Alloc(registers) for registers, load in ((left, load_a), (right, load_b)) if load)
    return *scratch, loop(kk, steps, (*load_a, *load_b, multiply), "unroll")


def _load_rows(gemm: Gemm, registers: Buffer, kk: Var, warps: WarpGrid, thread: Expr) -> Body:
    """Lane 8m + r points at row r of the m-th 8 x 8 matrix. A's matrices come in pairs down its rows."""
    i, matrix = Var("i"), thread % WARP // 8
    top, k = warps.corner(thread)[0] + i * ROWS + matrix % 2 * 8, kk * DEPTH + matrix // 2 * 8
    row = _matrix_row(gemm.A, not gemm.transpose_A, top, k, thread % 8)
    load = LoadMatrix(row, Region(registers, (i * 8,), (8,)), bool(gemm.transpose_A))
    return (loop(i, warps.row_tiles, (load,), "unroll"),)


def _load_columns(gemm: Gemm, registers: Buffer, kk: Var, warps: WarpGrid, thread: Expr) -> Body:
    """B's matrices come in pairs along k, and two such pairs at once if the warp's pieces pair up."""
    j, matrix, pairs = Var("j"), thread % WARP // 8, 2 - warps.column_tiles % 2
    left = warps.corner(thread)[1] + matrix // 2 % pairs * COLUMNS + j * (pairs * COLUMNS)
    row = _matrix_row(gemm.B, gemm.transpose_B, left, kk * DEPTH + matrix % 2 * 8, thread % 8)
    load = LoadMatrix(row, Region(registers, (j * (pairs * 4),), (pairs * 4,)), not gemm.transpose_B)
    return (loop(j, warps.column_tiles // pairs, (load,), "unroll"),)


def _matrix_row(tile: Region, k_is_contiguous: bool, across: Expr, k: Expr, line: Expr) -> Region:
    """Row `line` of the 8 x 8 matrix at (`across`, `k`), whichever way round the tile is stored."""
    return Region.run(tile.buffer, tile.element((across + line, k) if k_is_contiguous else (k + line, across)), 8)
