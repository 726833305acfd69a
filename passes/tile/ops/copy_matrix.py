"""A `T.copy` between shared memory and a fragment, with `ldmatrix` or `stmatrix`.

They apply if each two registers of a warp hold an 8 x 8 matrix in the hardware's order, or its transpose.
One instruction then does the work of four narrow accesses, or of eight if transposed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from workbench.ir.arith.simplify import proves, simplify
from workbench.ir.arith.tables import fit_digits
from workbench.ir.build import cast
from workbench.ir.expr import ZERO, Buffer, Const, Expr, Load, Region, Var, all_of, inside
from workbench.ir.instructions import LoadMatrix, StoreMatrix
from workbench.ir.instructions.ldmatrix import SIXTEEN_BITS
from workbench.ir.layout import NOTHING, REGISTER, THREAD, Fragment, Layout, swizzled
from workbench.ir.rewrite import substitute
from workbench.ir.stmt import Alloc, Body, Store, loop
from workbench.ir.target import WARP, Feature
from workbench.passes.notes import remark
from workbench.passes.tile.operator import Level, Proposal, Site

if TYPE_CHECKING:
    from workbench.passes.tile.ops.copy import TileCopy


def _sides(copy: TileCopy, site: Site) -> tuple[Region, Region] | None:
    """The shared side and the fragment's side of a copy, if the fragment is made of 8 x 8 matrices."""
    tile, held = (copy.src, copy.dst) if copy.src.buffer.scope == "shared" else (copy.dst, copy.src)
    suits = tile.buffer.scope == "shared" and tile.buffer.dtype in SIXTEEN_BITS and fits(held, site)
    return (tile, held) if suits else None


def fits(held: Region, site: Site) -> bool:
    """Whether the threads here hold a fragment, or a band of its columns, as 8 x 8 matrices."""
    fragment = site.fragment(held.buffer)
    if not fragment or site.first_thread % WARP or fragment.threads != site.threads:
        return False
    return _orientation(fragment) is not None and _first_register(held, fragment, ZERO, site) is not None


def _matrices_at_once(held: Region, fragment: Fragment) -> tuple[int, int]:
    """How many matrices one instruction moves, and how many instructions that takes."""
    pairs = fragment.registers * held.extents[-1] // fragment.shape[-1] // 2
    count = next(count for count in (4, 2, 1) if pairs % count == 0)
    return count, pairs // count


def _first_register(held: Region, fragment: Fragment, instruction: Expr, site: Site) -> Expr | None:
    """Where the registers of an instruction start. For a band of columns, they must be the same in every thread."""
    count, instructions = _matrices_at_once(held, fragment)
    if held.is_whole:
        return instruction * (2 * count)
    *rows, columns = fragment.shape
    *top, left = held.starts
    width = held.extents[-1]
    is_aligned = proves(all_of([(left % width).equals(0), *inside((left,), (columns,))]), site.ranges)
    if held.extents[:-1] != tuple(rows) or set(top) != {ZERO} or columns % width or width % 8 or not is_aligned:
        return None
    bands = fragment.evaluate(fragment.holds[-1]) // width
    if (bands != bands[0]).any() or (np.bincount(bands[0]) != 2 * count * instructions).any():
        return None
    runs = np.argsort(bands[0], kind="stable").reshape(-1, 2 * count)  # a row of registers for each instruction
    number = Var("number")
    first = fit_digits(runs[:, 0], number)
    if first is None or (runs != runs[:, :1] + np.arange(2 * count)).any():
        return None
    return substitute(first, {number: left // width * instructions + instruction})


def infer_layout(copy: TileCopy, site: Site, level: Level) -> list[Proposal]:
    sides = _sides(copy, site) if level is Level.FREE else None
    if not sides or sides[0].buffer in site.layouts or len(sides[0].shape) != 2:
        return []
    tile = sides[0].buffer
    because = "a warp reaches into eight of its rows at once, which should lie in different banks"
    layout = swizzled(tile.static_shape, tile.dtype)
    return [] if layout == Layout.row_major(layout.shape) else [Proposal(tile, layout, because)]


def lower(copy: TileCopy, site: Site) -> Body | None:
    """The copy as `ldmatrix` or `stmatrix` instructions, or None if they do not apply."""
    if not (sides := _sides(copy, site)):
        return None
    tile, held = sides
    fragment = site.fragment(held.buffer)
    assert fragment
    transposed = bool(_orientation(fragment))
    name = "ldmatrix" if tile is copy.src else "stmatrix"
    count, instructions = _matrices_at_once(held, fragment)
    group = Var("r")
    first = _first_register(held, fragment, group, site)
    assert first is not None
    element = zip(_row_start(fragment, site.thread, first, count, transposed), held.starts, held.extents, strict=True)
    row = Region.run(tile.buffer, tile.element(tuple(at - start for at, start, extent in element if extent > 1)), 8)
    if obstacle := _obstacle(copy, tile, row, fragment, site):
        remark(copy, f"This copy does not use `{name}`, because {obstacle}.")
        return None
    remark(copy, f"`{held.buffer.name}` lies in 8 × 8 matrices, so `{name}` moves {count} of them at a time.")
    share = Region(site.registers[held.buffer], (first,), (2 * count,))
    body = (LoadMatrix(row, share, transposed),) if tile is copy.src else _store(share, row, transposed)
    return (loop(group, instructions, body, "unroll"),)


def _orientation(fragment: Fragment) -> bool | None:
    """Whether the matrices are transposed, or None if the registers hold none."""
    if fragment.threads % WARP or fragment.registers % 2 or fragment.shape[-1] % 8 or NOTHING in fragment.table:
        return None
    # Lane 4a + b holds elements (a, 2b + e) of a matrix in its registers e = 0, 1.
    by_lane = fragment.table.reshape(-1, 8, 4, fragment.registers // 2, 2)
    for transposed, order in ((False, (0, 3, 1, 2, 4)), (True, (0, 3, 2, 4, 1))):
        rows = by_lane.transpose(order).reshape(-1, 8)
        if (rows == rows[:, :1] // 8 * 8 + np.arange(8)).all():
            return transposed
    return None


def _row_start(fragment: Fragment, thread: Expr, first: Expr, count: int, transposed: bool) -> tuple[Expr, ...]:
    """The element whose address a thread supplies. Lane 8m + i points at the start of row i of matrix m."""
    row = thread % 8
    register = first + thread // 8 % count * 2
    lane, register = (row // 2, register + row % 2) if transposed else (row * 4, register)
    return substitute(fragment.holds, {THREAD: thread // WARP * WARP + lane, REGISTER: register})


def _obstacle(copy: TileCopy, tile: Region, row: Region, fragment: Fragment, site: Site) -> str | None:
    layout, name = site.shared_layout(tile.buffer), tile.buffer.name
    if tile is copy.src and copy.dst.buffer.dtype != tile.buffer.dtype:
        return "it converts the elements"
    if tile is copy.dst and not site.target.has(Feature.STMATRIX):
        return f"{site.target.name} does not have it"
    if tile is copy.dst and fragment.copies.max() > 1:
        return f"several threads hold each element of `{copy.src.buffer.name}`"
    if not proves(tile.is_inside, site.ranges):
        return f"it may cross the edge of `{name}`"
    in_runs = layout.keeps_runs(8) if layout else tile.buffer.static_shape[-1] % 8 == 0
    if not in_runs or tile.extents[-1] == 1 or simplify(row.starts[-1] % 8, site.ranges) != Const(0):
        return f"this slice of `{name}` is not made of aligned pieces of 16 bytes"
    return None


def _store(share: Region, row: Region, transposed: bool) -> Body:
    if share.buffer.dtype == row.buffer.dtype:
        return (StoreMatrix(share, row, transposed),)
    (length,) = share.extents
    e = Var("e")
    packed = Buffer(f"{share.buffer.name}_packed", (Const(length),), row.buffer.dtype, "local")
    convert = Store(packed, (e,), cast(Load(share.buffer, share.element((e,))), packed.dtype))
    return Alloc(packed), loop(e, length, (convert,), "unroll"), StoreMatrix(Region.whole(packed), row, transposed)
