"""Cuts runs into *pieces*, which are consecutive in memory too, and covers each piece with instructions.

With rows of 5 padded to 16, a run of the elements 3 to 11 has three pieces:

    element    3  4 |  5  6  7  8  9 | 10 11
    offset     3  4 | 16 17 18 19 20 | 32 33
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from workbench.ir.arith.bounds import ANYTHING
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import tabulate
from workbench.ir.build import as_region
from workbench.ir.dtypes import Array
from workbench.ir.expr import Buffer, Const, Expr, Load, Node, Region, Var, unravel
from workbench.ir.layout import AXES, Layout
from workbench.ir.rewrite import find, rewrite, substitute
from workbench.ir.stmt import Alloc, Kernel, Let, Stmt, Store
from workbench.ir.vector import MAX_REPEATS, Dma, Dup, SetMask, Vec, block_elements, repeat_lanes
from workbench.passes.vector.regions import Address
from workbench.passes.vector.runs import Runs


class Padding:
    """Where the elements of each buffer lie, once `pad_buffers` has given some of them layouts."""

    def __init__(self, kernel: Kernel) -> None:
        allocs = find(kernel, Alloc)
        self._layouts = {each.buffer: _flat(each.layout) for each in allocs if isinstance(each.layout, Layout)}
        self._grown = {old: replace(old, shape=(Const(layout.size),)) for old, layout in self._layouts.items()}
        self.after = {self._grown[buffer]: layout for buffer, layout in self._layouts.items()}
        """The buffers that have room for their padding, and the layouts that they were made for."""

    def offset(self, buffer: Buffer, position: Array) -> Array:
        if buffer not in self._layouts:
            return position
        return np.asarray(tabulate(self._layouts[buffer].offset, {AXES[0]: position}))

    def load(self, buffer: Buffer, offset: int) -> Load:
        return Load(self._grown.get(buffer, buffer), (Const(offset),))

    def relocate(self, node: Node) -> Node | None:
        """A rule for `rewrite`, which moves an access to its place in the padded buffer."""
        match node:
            case Alloc(buffer) if buffer in self._grown:
                return Alloc(self._grown[buffer])
            case Load(buffer) | Store(buffer) if buffer in self._grown:
                offset = simplify(self._layouts[buffer].offset_of((Address.of(node).index.expr(),)))
                return replace(node, buffer=self._grown[buffer], indices=(offset,))
        return None


def _flat(layout: Layout) -> Layout:
    """The same placement, as a function of an element's row-major position."""
    return Layout.of((math.prod(layout.shape),), layout.offset_of(unravel(AXES[0], layout.shape)))


def pieces(runs: Runs, padding: Padding) -> Iterator[Piece]:
    """The pieces of all runs, in order. A run is cut wherever one of its streams jumps over padding."""
    streams = [(stream.buffer, runs.starts(stream)) for stream in runs.streams]
    for number in range(runs.count):
        cuts = {0, runs.length}
        for buffer, starts in streams:
            offsets = padding.offset(buffer, starts[number] + np.arange(runs.length))
            cuts.update((np.flatnonzero(np.diff(offsets) != 1) + 1).tolist())
        indices = {var: Const(values[number], var.dtype) for var, values in runs.indices.items()}
        for first, end in itertools.pairwise(sorted(cuts)):
            yield Piece(runs, padding, indices, first, end - first)


@dataclass(frozen=True)
class Piece:
    """`length` elements from the `first` of one run. `indices` are the loops' values at the start of that run."""

    runs: Runs
    padding: Padding
    indices: dict[Var, Const]
    first: int
    length: int

    def instructions(self, may_start_inside: bool) -> Iterator[Stmt]:
        """Each `T.vec` or `T.dup` comes after its mask, whether or not that is set already."""
        if self.runs.kind == "dma":
            starts = map(self._element, self.runs.streams)
            dst, src = [Region.run(start.buffer, start.indices, self.length) for start in starts]
            yield Dma(dst, src)
            return
        destination = self.runs.assignment.destination
        instruction = Vec if self.runs.kind == "vec" else Dup
        dtype = destination.buffer.dtype
        lead = self._offset(destination) % block_elements(dtype) if may_start_inside else 0
        for shift, mask, repeats in _cover(lead, self.length, repeat_lanes(dtype)):
            names, value = self._value(shift)
            yield mask
            yield from names
            yield instruction(as_region(self._element(destination, shift)), value, repeats)

    def _offset(self, access: Address) -> int:
        """Where an access is at the start of the piece."""
        position = tabulate(access.index.expr(), {var: index.value for var, index in self.indices.items()})
        moved = self.first if access.mentions(self.runs.lane) else 0
        return int(self.padding.offset(access.buffer, position + moved))

    def _element(self, access: Address, shift: int = 0) -> Load:
        return self.padding.load(access.buffer, self._offset(access) + shift)

    def _value(self, shift: int) -> tuple[list[Let], Expr]:
        """Names for the lane-invariant loads, and the value to store. In a `T.vec`, every load moves with the lane."""
        names: list[Let] = []

        def locate(node: Node) -> Expr | None:
            if not isinstance(node, Load):
                return None
            access = Address.of(node)
            if access.mentions(self.runs.lane):
                return self._element(access, shift)
            load = self._element(access)
            if self.runs.kind == "dup":
                return load
            names.append(Let(Var(f"{load.buffer.name}_{load.indices[0]}", load.dtype), load))
            return names[-1].var

        value = rewrite(self.runs.assignment.store.value, locate)
        return names, simplify(substitute(value, self.indices), {let.var: ANYTHING for let in names})


def _cover(lead: int, length: int, lanes: int) -> Iterator[tuple[int, SetMask, int]]:
    """(shift from the piece's start, mask, repeats) for a piece that starts `lead` lanes into a block."""
    done = 0
    if lead:
        done = min(length, lanes - lead)
        yield -lead, SetMask(lead, done), 1
    while repeats := min((length - done) // lanes, MAX_REPEATS):
        yield done, SetMask(0, lanes), repeats
        done += repeats * lanes
    if done < length:
        yield done, SetMask(0, length - done), 1
