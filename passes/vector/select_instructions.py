from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.build import as_region
from workbench.ir.expr import Buffer, Load, Node
from workbench.ir.layout import Layout
from workbench.ir.rewrite import adopt, find, rewrite
from workbench.ir.stmt import Body, Kernel, Pragma, Stmt, Store
from workbench.ir.vector import HandOver, ScalarStore, SetMask, ub_bytes
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.vector.cost import Cost
from workbench.passes.vector.pieces import Padding, pieces
from workbench.passes.vector.regions import MASKED, describe
from workbench.passes.vector.runs import MAX_INSTRUCTIONS, Runs, Scalar, classify, too_long


@dataclass(frozen=True, eq=False)
class Selection:
    """A step's figure: one region's instructions, the mask that they start with, and the padded buffers' layouts."""

    region: Pragma
    mask: SetMask | None
    layouts: dict[Buffer, Layout]


@block_pass("vector")
def select_instructions(kernel: Kernel, context: Context) -> Kernel:
    """Turn each region into instructions, at the addresses that its elements have after padding.

    A region is cut into runs of consecutive elements, and each run at the padding. A piece then takes a head if it
    starts inside a block, whole repeats of 256 bytes, and a tail. The mask is set only when it has to change.

        for k in range(160):             ->      T.set_mask(0, 128)
            C[k] = A[k] + 1.0                    T.vec(C[0], A[0] + 1.0)
                                                 T.set_mask(0, 32)
                                                 T.vec(C[128], A[128] + 1.0)

    Whatever does not fit that pattern is stored one element at a time.

    Known as instruction selection, with strip-mining, and a masked prologue and epilogue for each piece.
    """
    selector = _Selector(kernel)
    body = tuple(adopt(selector.statement(stmt), stmt.origin) for stmt in kernel.body)
    remark(kernel, f"The program costs {Cost.of(body)} and {sum(ub_bytes(kernel).values())} bytes of UB.")
    return replace(kernel, body=body)


class _Selector:
    """Goes through the program in order, since each instruction runs under the mask that was set last."""

    def __init__(self, kernel: Kernel) -> None:
        self.padding = Padding(kernel)
        self.mask: SetMask | None = None
        self.emitted = 0

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, HandOver):
            return rewrite(stmt, self.padding.relocate)
        if not isinstance(stmt, Pragma):
            if find(stmt, Store):
                remark(stmt, "This is in no region, so each store is one `scalar` instruction.")
            return self.one_by_one(stmt)
        runs = classify(stmt)
        if isinstance(runs, Scalar):
            remark(stmt, f"The {describe(stmt)} takes one `scalar` instruction for each store: {runs.reason}.")
            return self.one_by_one(stmt)
        first_mask = self.mask
        region = replace(stmt, body=adopt(self.instructions(stmt, runs), runs.assignment.store.origin))
        size = f"{runs.count} × {runs.length} consecutive elements"
        why = f"The {describe(stmt)} has {size}, which take {Cost.of(region.body)}."
        remark(stmt, why)
        step(stmt, f"{stmt.label} → {runs.kind}", why, figure=Selection(region, first_mask, self.padding.after))
        return region

    def one_by_one(self, stmt: Stmt) -> Stmt:
        if find(stmt, SetMask):  # written by hand
            self.mask = None
        return rewrite(rewrite(stmt, self.padding.relocate), _scalar_store, expressions=False)

    def instructions(self, region: Pragma, runs: Runs) -> Body:
        body: list[Stmt] = []
        for piece in pieces(runs, self.padding):
            for stmt in piece.instructions(may_start_inside=region.label in MASKED):
                if stmt != self.mask:
                    body.append(stmt)
                if isinstance(stmt, SetMask):
                    self.mask = stmt
            if self.emitted + len(body) > MAX_INSTRUCTIONS:
                raise too_long(region)
        self.emitted += len(body)
        return tuple(body)


def _scalar_store(node: Node) -> Stmt | None:
    return ScalarStore(as_region(Load(node.buffer, node.indices)), node.value) if isinstance(node, Store) else None
