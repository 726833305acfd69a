"""Counts the iterations of `range(start, stop, step)`, since a loop of the IR always counts up by one.

The count is `ceildiv(stop - start, step)`. That difference can overflow an int32 though both ends fit. So the reader
first takes it in 64 bits, and goes back to 32 wherever the ranges of the finished function show that this is safe.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from workbench.ir import dtypes
from workbench.ir.arith.bounds import SIZE, may_overflow, ranges_of
from workbench.ir.arith.simplify import chunk_count
from workbench.ir.build import cast
from workbench.ir.expr import Binary, Const, Expr, Node, Var
from workbench.ir.module import Function
from workbench.ir.rewrite import rewrite
from workbench.ir.stmt import For


@dataclass(frozen=True)
class StridedRange:
    start: Expr
    stop: Expr
    step: int | Expr

    @property
    def distance(self) -> Expr:
        is_backwards = isinstance(self.step, int) and self.step < 0
        return self.start - self.stop if is_backwards else self.stop - self.start

    @property
    def count(self) -> Expr:
        if isinstance(self.step, int):
            return chunk_count(self.distance, abs(self.step))
        return Binary("ceildiv", self.distance, self.step)

    @property
    def exact_count(self) -> Expr:
        if self.stop.dtype == "int64":
            return self.count
        step = self.step if isinstance(self.step, int) else cast(self.step, "int64")
        wide = StridedRange(cast(self.start, "int64"), cast(self.stop, "int64"), step).count
        not_negative = Binary("max", wide, Const(0, "int64"))
        return cast(Binary("min", not_negative, Const(dtypes.LIMITS["int32"][1], "int64")), "int32")


def with_narrow_counts(function: Function, strides: Mapping[Var, StridedRange]) -> Function:
    if not strides:
        return function
    ranges = ranges_of(function.body, dict.fromkeys(function.sizes, SIZE))

    def narrow(node: Node) -> Node | None:
        if not isinstance(node, For) or node.var not in strides:
            return None
        stride = strides[node.var]
        can_wrap = isinstance(stride.distance, Binary) and may_overflow(stride.distance, ranges)
        return None if can_wrap else replace(node, stop=stride.count)

    return rewrite(function, narrow, expressions=False)
