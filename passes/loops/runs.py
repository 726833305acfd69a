"""Whether a loop's iterations touch a *run*: neighbouring elements that start at a multiple of their number.

Only a run can be served by one wide access. With `lane` from 0 to 3, `x[t * 4 + lane]` sweeps one. But
`x[t * 8 + lane * 2]` has gaps, and `x[t * 4 + lane + 1]` starts in the wrong place.
"""

from __future__ import annotations

from workbench.ir.analysis.effects import Access, accesses
from workbench.ir.arith.bounds import Ranges, bounds, upto
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import Buffer, Expr, Load, Region, Var, row_major
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.stmt import Body

VECTOR_BYTES = 16
"""The widest access that a thread can make."""


def moving_accesses(body: Body, var: Var) -> list[Access]:
    """The accesses whose address depends on `var`, apart from those to a thread's own registers."""
    return [use for use in accesses(body) if use.buffer.scope != "local" and var in variables(use.region)]


def is_contiguous(region: Region, var: Var, width: int, ranges: Ranges) -> bool:
    """Do each `width` iterations of `var` touch a run?"""
    outer, lane = Var("outer"), Var("lane")
    narrow = {**ranges, outer: upto((bounds(var, ranges).high + 1) // width), lane: upto(width)}
    starts = simplify(substitute(region.starts, {var: outer * width + lane}), narrow)
    return swept_run(region.buffer, starts, lane, width, narrow) is not None


def swept_run(buffer: Buffer, indices: tuple[Expr, ...], lane: Var, width: int, ranges: Ranges) -> Region | None:
    """The run that an access sweeps as `lane` counts up to `width`, if it sweeps one."""
    if not indices or find(indices, Load) or any(index.dtype != "int32" for index in indices):
        return None
    starts = (*indices[:-1], (Linear.of(indices[-1]) - Linear({lane: 1})).expr())
    if lane in variables(starts):
        return None
    shape = buffer.shape if len(starts) == len(buffer.shape) else buffer.shape[:1]
    _, misalignment = Linear.of(simplify(row_major(starts, shape), ranges)).divmod(width)
    return Region.run(buffer, starts, width) if misalignment == Linear() else None
