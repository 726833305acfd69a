"""`T.gemm` on tensor cores.

The block's warps tile the accumulator, and each warp covers its part with 16 x 8 `mma` instructions.
For each 16 steps along k, a warp loads its rows of A and its columns of B once, and multiplies every pair.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np

from workbench.ir.arith.simplify import proves
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Expr, Region, Var, all_of, inside
from workbench.ir.instructions import LoadMatrix, Mma
from workbench.ir.instructions.mma import COLUMNS, ROWS, left_element
from workbench.ir.layout import REGISTER, THREAD, Fragment, swizzled
from workbench.ir.operation import Mask, operand, register
from workbench.ir.stmt import Alloc, Body, loop
from workbench.ir.target import WARP
from workbench.ir.text.vocabulary import WORDS
from workbench.passes.notes import step
from workbench.passes.tile.figures import Picture
from workbench.passes.tile.operator import Level, Operator, Proposal, Site

DEPTH = 16


class GemmWarpPolicy(enum.StrEnum):
    """How the warps divide the accumulator: into squarish parts, whole rows, or whole columns."""

    Square = "Square"
    FullRow = "FullRow"
    FullCol = "FullCol"


WORDS["GemmWarpPolicy"] = GemmWarpPolicy


@dataclass(frozen=True)
class WarpGrid:
    """`down` x `across` warps, each with `row_tiles` x `column_tiles` instructions' worth of the accumulator."""

    down: int
    across: int
    row_tiles: int
    column_tiles: int

    def corner(self, thread: Expr) -> tuple[Expr, Expr]:
        warp = thread // WARP
        return warp % self.down * (self.row_tiles * ROWS), warp // self.down * (self.column_tiles * COLUMNS)

    def accumulator(self) -> Fragment:
        tile, (top, left) = REGISTER // 4, self.corner(THREAD)
        row, column = left_element(THREAD % WARP, REGISTER % 4)
        holds = top + tile // self.column_tiles * ROWS + row, left + tile % self.column_tiles * COLUMNS + column
        shape = self.down * self.row_tiles * ROWS, self.across * self.column_tiles * COLUMNS
        return Fragment.of(shape, self.down * self.across * WARP, self.row_tiles * self.column_tiles * 4, holds)


@register("gemm")
@dataclass(frozen=True, slots=True)
class Gemm(Operator):
    """`T.gemm(A, B, C)` adds `A @ B` to the fragment `C`. A and B are float16 or bfloat16 tiles in shared memory."""

    A: Region = operand(Mask.READ)
    B: Region = operand(Mask.READ)
    C: Region = operand(Mask.UPDATE)
    transpose_A: bool = False
    transpose_B: bool = False
    policy: str = "Square"

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n and k."""
        return self.C.shape[0], self.C.shape[1], self.A.shape[0 if self.transpose_A else 1]

    def check(self) -> None:
        if any(len(region.shape) != 2 for region, _ in self.operands()):
            raise Error("T.gemm takes three tiles with two axes each.")
        (m, k), (k_of_b, n) = (
            self.A.shape[:: -1 if self.transpose_A else 1],
            self.B.shape[:: -1 if self.transpose_B else 1],
        )
        if k != k_of_b or (m, n) != self.C.shape:
            raise Error(
                f"T.gemm cannot add {m} × {k} times {k_of_b} × {n} to {self.C.shape}.", "transpose_A or transpose_B."
            )
        if self.policy not in list(GemmWarpPolicy):
            raise Error(f"{self.policy!r} is not a warp policy.", "T.GemmWarpPolicy.Square, .FullRow or .FullCol.")

    def reference(self, *inputs: Array) -> Array:
        wide = np.promote_types(inputs[2].dtype, np.float32)
        a, b, c = (tile.astype(wide, copy=False) for tile in inputs)
        return np.asarray((a.mT if self.transpose_A else a) @ (b.mT if self.transpose_B else b) + c)

    def infer_layout(self, site: Site, level: Level) -> list[Proposal]:
        if level is not Level.STRICT:
            return []
        warps = self._warp_grid(site)
        because = (
            f"`mma.sync` fixes which lane holds each element of a 16 × 8 piece, and the {warps.down} × {warps.across} "
            f"warps take {warps.row_tiles} × {warps.column_tiles} pieces each"
        )
        proposals = [Proposal(self.C.buffer, warps.accumulator(), because)]
        for buffer in (self.A.buffer, self.B.buffer):
            if buffer not in site.layouts:
                layout = swizzled(buffer.static_shape, buffer.dtype)
                because = (
                    "`ldmatrix` reads 16 bytes from each of eight rows at once, and they should lie in different banks"
                )
                proposals.append(Proposal(buffer, layout, because))
        return proposals

    def _warp_grid(self, site: Site) -> WarpGrid:
        self._check_tensor_cores(site)
        (m, n, _), warps = self.sizes, site.threads // WARP
        grids = [
            WarpGrid(down, across, m // ROWS // down, n // COLUMNS // across)
            for down in range(1, m // ROWS + 1)
            for across in range(1, n // COLUMNS + 1)
            if m // ROWS % down == 0 and n // COLUMNS % across == 0
        ]
        fitting = [grid for grid in grids if grid.down * grid.across * WARP == site.threads]
        if not fitting:
            nearest = min((grid.down * grid.across for grid in grids), key=lambda count: abs(count - warps))
            raise Error(
                f"{site.threads} threads ({warps} warps) cannot share a {m} × {n} tile evenly in 16 × 8 pieces.",
                f"threads={nearest * WARP}.",
            )
        if self.policy == GemmWarpPolicy.Square:  # the fewest elements for a warp to load
            return min(fitting, key=lambda grid: grid.row_tiles * ROWS + grid.column_tiles * COLUMNS)
        return fitting[-1 if self.policy == GemmWarpPolicy.FullRow else 0]

    def _check_tensor_cores(self, site: Site) -> None:
        a, b, c = self.A.buffer, self.B.buffer, self.C.buffer
        if (a.scope, b.scope, c.scope) != ("shared", "shared", "fragment") or not self.C.is_whole or len(c.shape) != 2:
            raise Error(
                "T.gemm takes A and B in shared memory, and a whole fragment as C.", "T.copy into T.alloc_shared tiles."
            )
        inputs = ("float16", "bfloat16") if site.target.capability >= 80 else ("float16",)
        if a.dtype != b.dtype or a.dtype not in inputs or c.dtype != "float32":
            raise Error(
                f"The tensor cores of {site.target.name} cannot add {a.dtype} × {b.dtype} to {c.dtype}.",
                f"{' or '.join(inputs)} tiles and a float32 accumulator.",
            )
        for axis, size, unit in zip("mnk", self.sizes, (ROWS, COLUMNS, DEPTH), strict=True):
            if size % unit:
                raise Error(
                    f"This tile's {axis} is {size}, but `mma.sync` works in steps of {unit}.", f"{size + -size % unit}."
                )
        for region in (self.A, self.B):
            last = region.element(tuple(Const(extent - 1) for extent in region.shape))
            within = all_of(inside(region.starts, region.buffer.shape) + inside(last, region.buffer.shape))
            if not proves(within, site.ranges) or region.extents[-1] == 1:
                raise Error(f"T.gemm's slice of `{region.buffer.name}` must lie inside it, and span its last axis.")

    def lower(self, site: Site) -> Body:
        warps, dtype = self._warp_grid(site), self.A.buffer.dtype
        layout = site.fragment(self.C.buffer)
        if layout is None or not layout.same_as(warps.accumulator()):
            raise Error(f"The layout of `{self.C.buffer.name}` is not the one that `mma.sync` produces.")
        left = Buffer(f"{self.A.buffer.name}_regs", (Const(warps.row_tiles * 8),), dtype, "local")
        right = Buffer(f"{self.B.buffer.name}_regs", (Const(warps.column_tiles * 4),), dtype, "local")
        kk, i, j = Var("kk"), Var("i"), Var("j")
        top, first_column = warps.corner(site.thread)

        # Lane 8m + r points at row r of the m-th 8 x 8 matrix. A's come in pairs down its rows, B's along k.
        line, matrix = site.thread % 8, site.thread % WARP // 8
        at = Var("i")
        a_row = _matrix_row(
            self.A, not self.transpose_A, top + at * ROWS + matrix % 2 * 8, kk * DEPTH + matrix // 2 * 8, line
        )
        load_a = loop(
            at, warps.row_tiles, (LoadMatrix(a_row, Region(left, (at * 8,), (8,)), bool(self.transpose_A)),), "unroll"
        )
        pair = 2 - warps.column_tiles % 2
        at, b_column = Var("j"), first_column + matrix // 2 % pair * COLUMNS
        b_row = _matrix_row(
            self.B, self.transpose_B, b_column + at * (pair * COLUMNS), kk * DEPTH + matrix % 2 * 8, line
        )
        b_share = Region(right, (at * (pair * 4),), (pair * 4,))
        load_b = loop(at, warps.column_tiles // pair, (LoadMatrix(b_row, b_share, not self.transpose_B),), "unroll")

        depth = DEPTH if site.target.capability >= 80 else 8
        total = Region(site.registers[self.C.buffer], ((i * warps.column_tiles + j) * 4,), (4,))
        products = tuple(
            Mma(
                Region(left, (i * 8 + part * 4,), (depth // 2,)),
                Region(right, (j * 4 + part * 2,), (depth // 4,)),
                total,
            )
            for part in range(DEPTH // depth)
        )
        multiply = loop(i, warps.row_tiles, (loop(j, warps.column_tiles, products, "unroll"),), "unroll")
        steps = self.sizes[2] // DEPTH
        why = (
            f"Each warp loads its rows of `{self.A.buffer.name}` and its columns of `{self.B.buffer.name}` "
            "with `ldmatrix`, then runs "
            f"{warps.row_tiles} × {warps.column_tiles} `mma.m16n8k{depth}` on them, {steps * len(products)} "
            "times along k."
        )
        step(self, "Lower T.gemm", why, figure=Picture(self.C.buffer.name, layout))
        return Alloc(left), Alloc(right), loop(kk, steps, (load_a, load_b, multiply), "unroll")


def _matrix_row(tile: Region, k_is_contiguous: bool, across: Expr, k: Expr, line: Expr) -> Region:
    """Row `line` of the 8 x 8 matrix at (`across`, `k`), whichever way round the tile is stored."""
    return Region.run(tile.buffer, tile.element((across + line, k) if k_is_contiguous else (k + line, across)), 8)
