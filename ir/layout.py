"""Layouts: where each element of a tile really is.

A `Layout` places a tile in shared memory. A `Fragment` spreads one over the registers of a block's threads.
Four threads with two registers each might hold a 2 x 4 tile like this:

              j=0     j=1     j=2     j=3
      i=0    t0 r0   t0 r1   t1 r0   t1 r1          holds(t, r) = (t // 2, t % 2 * 2 + r)
      i=1    t2 r0   t2 r1   t3 r0   t3 r1

The formula runs from the hardware to the tile, which is the direction that generated code needs:
"I am thread t, so which element is in my register r?". It also makes replication free. A formula
that ignores part of `t` gives the same element to several threads.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.bounds import Interval, upto
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import grid, tabulate
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import TRUE, Expr, Var, row_major, unravel
from workbench.ir.rewrite import substitute

# Every layout is written in these variables, so equal formulas are equal trees.
AXES = tuple(map(Var, "ijklmnop"))
THREAD, REGISTER = Var("t"), Var("r")
NOTHING = -1
MAX_TABLE = 1 << 22


def check_table_size(entries: int) -> None:
    if entries > MAX_TABLE:
        raise Error(f"A layout of {entries} places is past the limit of {MAX_TABLE}.", "a smaller tile.")


@dataclass(frozen=True)
class Layout:
    """Element `AXES` of a tile lies `offset` elements from the start of its memory."""

    shape: tuple[int, ...]
    offset: Expr

    @staticmethod
    def of(shape: tuple[int, ...], offset: Expr) -> Layout:
        return Layout(shape, simplify(offset, dict(zip(AXES, map(upto, shape), strict=False))))

    @staticmethod
    def row_major(shape: tuple[int, ...]) -> Layout:
        return Layout.of(shape, row_major(AXES[: len(shape)], shape))

    def offset_of(self, indices: tuple[Expr, ...]) -> Expr:
        return substitute(self.offset, dict(zip(AXES, indices, strict=False)))

    @functools.cached_property
    def table(self) -> Array:
        """The offset of every element."""
        check_table_size(math.prod(self.shape))
        return np.broadcast_to(tabulate(self.offset, grid(dict(zip(AXES, self.shape, strict=False)))), self.shape)

    @property
    def size(self) -> int:
        return int(self.table.max()) + 1

    def keeps_runs(self, length: int) -> bool:
        """Whether each aligned run of `length` elements of a row is still one in memory."""
        if self.shape[-1] % length:
            return False
        runs = self.table.reshape(-1, length)
        return bool((runs == runs[:, :1] // length * length + np.arange(length)).all())

    @functools.lru_cache(256)  # noqa: B019 (layouts are values, and the verifier meets each many times)
    def check(self) -> None:
        check_table_size(self.size)
        if self.table.min() < 0:
            raise Error(f"This layout gives an element the offset {self.table.min()}.", "offsets from 0 up.")
        uses = np.bincount(self.table.ravel())
        if uses.max() > 1:
            first, second = (tuple(map(int, at)) for at in np.argwhere(self.table == uses.argmax())[:2])
            raise Error(f"This layout puts both {first} and {second} at offset {uses.argmax()}.", "one offset each.")


def swizzled(shape: tuple[int, ...], dtype: str) -> Layout:
    """The layout that lets eight rows of a tile be read at once without a bank conflict.

    Rows of a power-of-two length all start in the same few banks. So each row swaps its 16-byte pieces
    around, by XOR with its row number. Rows longer than 128 bytes are first cut into panels.
    This is the same permutation that Hopper's copy engine and `wgmma` apply in hardware.
    """
    *_, rows, columns = shape
    row_bytes = columns * dtypes.size_of(dtype)
    width = next((width for width in (128, 64, 32) if row_bytes % width == 0), None)
    if width is None or rows % 8:
        return Layout.row_major(shape)
    *leading, i, j = AXES[: len(shape)]
    piece, panel = 16 // dtypes.size_of(dtype), width // dtypes.size_of(dtype)
    moved = (j % panel // piece) ^ (i // (128 // width) % (width // 16))
    within_panel = moved * piece + j % piece
    return Layout.of(
        shape, row_major((*leading, j // panel, i, within_panel), (*shape[:-2], columns // panel, rows, panel))
    )


@dataclass(frozen=True)
class Fragment:
    """`REGISTER` of `THREAD` holds the element `holds`, wherever `valid`. Ragged tiles leave some registers empty.

    A parallel loop has such a layout too, in which an iteration stands for an element.
    """

    shape: tuple[int, ...]
    threads: int
    registers: int
    holds: tuple[Expr, ...]
    valid: Expr = TRUE

    @staticmethod
    def of(
        shape: tuple[int, ...], threads: int, registers: int, holds: tuple[Expr, ...], valid: Expr = TRUE
    ) -> Fragment:
        ranges = {THREAD: upto(threads), REGISTER: upto(registers)}
        return Fragment(shape, threads, registers, simplify(holds, ranges), simplify(valid, ranges))

    @staticmethod
    def dealt(shape: tuple[int, ...], threads: int, run: int) -> Fragment:
        """Elements dealt out like cards, in row-major order and `run` at a time, so neighbours stay neighbours."""
        count = math.prod(shape)
        position = (REGISTER // run * threads + THREAD) * run + REGISTER % run
        return Fragment.of(
            shape, threads, -(-count // (threads * run)) * run, unravel(position, shape), position < count
        )

    @property
    def ranges(self) -> dict[Var, Interval]:
        return {THREAD: upto(self.threads), REGISTER: upto(self.registers)}

    def evaluate(self, expr: Expr) -> Array:
        """A formula in `THREAD` and `REGISTER`, as a table with a row for each thread."""
        check_table_size(self.threads * self.registers)
        values = tabulate(expr, grid({THREAD: self.threads, REGISTER: self.registers}))
        return np.broadcast_to(values, (self.threads, self.registers))

    @functools.cached_property
    def table(self) -> Array:
        """`table[t, r]` is the row-major number of the element there, or NOTHING."""
        return np.where(self.evaluate(self.valid), self.evaluate(row_major(self.holds, self.shape)), NOTHING)

    @functools.cached_property
    def copies(self) -> Array:
        """How many registers hold each element."""
        check_table_size(math.prod(self.shape))
        return np.bincount(self.table[self.table != NOTHING], minlength=math.prod(self.shape))

    def element(self, number: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(number, self.shape)))

    def holders(self, element: tuple[int, ...]) -> list[tuple[int, int]]:
        """Each `(thread, register)` that holds an element."""
        places = np.argwhere(self.table == np.ravel_multi_index(element, self.shape))
        return [(int(thread), int(register)) for thread, register in places]

    def same_as(self, other: Fragment) -> bool:
        return self.shape == other.shape and np.array_equal(self.table, other.table)

    @functools.lru_cache(256)  # noqa: B019 (layouts are values, and the verifier meets each many times)
    def check(self) -> None:
        valid = self.evaluate(self.valid)
        for index, extent in zip(self.holds, self.shape, strict=True):
            values = self.evaluate(index)
            if (valid & ((values < 0) | (values >= extent))).any():
                raise Error(f"In this layout `{index}` leaves the range 0 to {extent - 1}.", "a `valid` condition.")
        if not self.copies.all():
            raise Error(f"In this layout no thread holds element {self.element(int(self.copies.argmin()))}.")
