from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import tabulate
from workbench.ir.build import as_region
from workbench.ir.dtypes import Array
from workbench.ir.expr import Buffer, Const, Expr, Load, Node, Region, Var, unravel
from workbench.ir.layout import AXES, Layout
from workbench.ir.rewrite import adopt, find, rewrite, statements, substitute
from workbench.ir.stmt import Alloc, Body, Kernel, Let, Pragma, Stmt, Store
from workbench.ir.vector import (
    ARGUMENT,
    MAX_REPEATS,
    Dma,
    Dup,
    ScalarStore,
    SetMask,
    Vec,
    block_elements,
    repeat_lanes,
    ub_bytes,
)
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.vector.cost import Cost
from workbench.passes.vector.regions import MASKED, Address, describe
from workbench.passes.vector.runs import MAX_INSTRUCTIONS, Runs, Scalar, classify, too_long


@dataclass(frozen=True, eq=False)
class Selection:
    """A step's figure: one region's instructions, the mask that they start with, and the padded buffers' layouts."""

    region: Pragma
    mask: SetMask | None
    layouts: dict[Buffer, Layout]


@block_pass("vector", "vector unit")
def select_instructions(kernel: Kernel, context: Context) -> Kernel:
    """Turn each region into instructions, at the addresses that its elements have after padding.

    A region is cut into runs of consecutive elements, and each run at the padding. A piece then takes a head if it
    starts inside a block, whole repeats of 256 bytes, and a tail. The mask is set only when it has to change.

        for k in range(160):             ->      T.set_mask(0, 128)
            C[k] = A[k] + 1.0                    T.vec(C[0], A[0] + 1.0)
                                                 T.set_mask(0, 32)
                                                 T.vec(C[128], A[128] + 1.0)

    Whatever does not fit that pattern is stored one element at a time.
    """
    selector = _Selector(kernel)
    body = tuple(adopt(selector.statement(stmt), stmt.origin) for stmt in kernel.body)
    remark(kernel, f"The program costs {Cost.of(body)} and {sum(ub_bytes(kernel).values())} bytes of UB.")
    return replace(kernel, body=body)


class _Selector:
    def __init__(self, kernel: Kernel) -> None:
        self.layouts = {
            each.buffer: _flat(each.layout) for each in find(kernel, Alloc) if isinstance(each.layout, Layout)
        }
        self.grown = {old: replace(old, shape=(Const(layout.size),)) for old, layout in self.layouts.items()}
        self.grown_layouts = {self.grown[buffer]: layout for buffer, layout in self.layouts.items()}
        self.mask: SetMask | None = None
        self.emitted = 0

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, Pragma) and stmt.label == ARGUMENT:
            return rewrite(stmt, self.relocate)
        if not isinstance(stmt, Pragma):
            if find(stmt, Store):
                remark(stmt, "This is in no region, so each store is one `scalar` instruction.")
            return self.one_by_one(stmt)
        runs = classify(stmt)
        if isinstance(runs, Scalar):
            remark(stmt, f"The {describe(stmt)} takes one `scalar` instruction for each store: {runs.reason}.")
            return self.one_by_one(stmt)
        mask, region = self.mask, replace(stmt, body=adopt(self.instructions(stmt, runs), runs.assignment.store.origin))
        self.emitted += len(region.body)
        size = f"{runs.count} × {runs.length} consecutive elements"
        why = f"The {describe(stmt)} has {size}, which take {Cost.of(region.body)}."
        remark(stmt, why)
        step(stmt, f"{stmt.label} → {runs.kind}", why, figure=Selection(region, mask, self.grown_layouts))
        return region

    def relocate(self, node: Node) -> Node | None:
        match node:
            case Alloc(buffer) if buffer in self.grown:
                return Alloc(self.grown[buffer])
            case Load(buffer) | Store(buffer) if buffer in self.grown:
                offset = simplify(self.layouts[buffer].offset_of((Address.of(node).index.expr(),)))
                return replace(node, buffer=self.grown[buffer], indices=(offset,))
        return None

    def one_by_one(self, stmt: Stmt) -> Stmt:
        def lower(node: Node) -> Stmt | None:
            return (
                ScalarStore(as_region(Load(node.buffer, node.indices)), node.value) if isinstance(node, Store) else None
            )

        if any(isinstance(each, SetMask) for each in statements(stmt)):  # written by hand
            self.mask = None
        return rewrite(rewrite(stmt, self.relocate), lower, expressions=False)

    def instructions(self, region: Pragma, runs: Runs) -> Body:
        body: list[Stmt] = []
        starts = [(stream.buffer, runs.starts(stream)) for stream in runs.streams]
        room = MAX_INSTRUCTIONS - self.emitted
        for number in range(runs.count):
            indices = {var: Const(values[number], var.dtype) for var, values in runs.indices.items()}
            for first, length in self.pieces([(buffer, each[number]) for buffer, each in starts], runs.length):
                piece = _Piece(self, runs, indices, first, length)
                body += piece.dma() if runs.kind == "dma" else piece.masked(region.label in MASKED)
                if len(body) > room:
                    raise too_long(region)
        return tuple(body)

    def pieces(self, starts: list[tuple[Buffer, int]], length: int) -> list[tuple[int, int]]:
        """Cuts a run wherever one of its streams jumps over padding. A piece is (first element, length)."""
        cuts = {0, length}
        for buffer, start in starts:
            if buffer in self.layouts:
                jumps = np.diff(self.offset(buffer, start + np.arange(length))) != 1
                cuts.update((np.flatnonzero(jumps) + 1).tolist())
        ordered = sorted(cuts)
        return [(first, end - first) for first, end in itertools.pairwise(ordered)]

    def offset(self, buffer: Buffer, position: Array) -> Array:
        if buffer not in self.layouts:
            return position
        return np.asarray(tabulate(self.layouts[buffer].offset, {AXES[0]: position}))


def _flat(layout: Layout) -> Layout:
    """The same placement, as a function of an element's row-major position."""
    return Layout.of((math.prod(layout.shape),), layout.offset_of(unravel(AXES[0], layout.shape)))


@dataclass(frozen=True)
class _Piece:
    """The part of one run that is consecutive in memory too."""

    selector: _Selector
    runs: Runs
    indices: dict[Var, Const]
    first: int
    length: int

    def element(self, access: Address, shift: int = 0) -> Load:
        """Where an access is at the start of the piece, moved on by `shift` places."""
        position = tabulate(access.index.expr(), {var: index.value for var, index in self.indices.items()})
        offset = self.selector.offset(access.buffer, position + self.first * access.mentions(self.runs.lane))
        return Load(self.selector.grown.get(access.buffer, access.buffer), (Const(int(offset) + shift),))

    def dma(self) -> list[Stmt]:
        dst, src = (Region.run(each.buffer, each.indices, self.length) for each in map(self.element, self.runs.streams))
        return [Dma(dst, src)]

    def masked(self, may_start_inside: bool) -> Iterator[Stmt]:
        destination = self.runs.assignment.destination
        dtype, (start,) = destination.buffer.dtype, self.element(destination).indices
        lead = int(tabulate(start, {})) % block_elements(dtype) if may_start_inside else 0
        for shift, mask, repeats in _cover(lead, self.length, repeat_lanes(dtype)):
            names: list[Let] = []
            value = self.value(shift, names)
            if mask != self.selector.mask:
                self.selector.mask = mask
                yield mask
            yield from names
            yield (Vec if self.runs.kind == "vec" else Dup)(as_region(self.element(destination, shift)), value, repeats)

    def value(self, shift: int, names: list[Let]) -> Expr:
        """Every load in a `T.vec` moves with the lane, so one that must not is read beforehand, into `names`."""

        def locate(node: Node) -> Expr | None:
            if not isinstance(node, Load):
                return None
            access = Address.of(node)
            if access.mentions(self.runs.lane):
                return self.element(access, shift)
            load = self.element(access)
            if self.runs.kind == "dup":
                return load
            names.append(Let(Var(f"{load.buffer.name}_{load.indices[0]}", load.dtype), load))
            return names[-1].var

        return simplify(substitute(rewrite(self.runs.assignment.store.value, locate), self.indices))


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
