"""Hands each statement of a planned loop its own entry of the plan.

A plan counts statements as the user wrote them, and passes soon turn one statement into several. So the count is made
first, and a `T.pipeline_slot` before each statement keeps its stage and order for `pipelining/plans.py`.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.analysis.concurrent import concurrent_accesses
from workbench.ir.analysis.effects import written_buffers
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Var
from workbench.ir.ops.pipeline_plan import PipelinePlan, PipelineSlot
from workbench.ir.origin import descend
from workbench.ir.rewrite import exchange, find, names
from workbench.ir.stmt import Alloc, Body, For, Kernel, Let, Stmt
from workbench.passes.notes import at_line, remark


def distribute_plans(kernel: Kernel) -> Kernel:
    while plans := find(kernel, PipelinePlan):
        plan = plans[-1]
        loop = next((each for each in find(kernel, For) if each.body and each.body[0] is plan), None)
        if loop is None or loop.kind != "pipelined":
            raise Error("A plan must open a pipelined loop.", "T.Pipelined(n, order=..., stage=...).", plan.span)
        kernel = exchange(kernel, loop, _with_slots(loop, plan, kernel))
    return kernel


def _with_slots(loop: For, plan: PipelinePlan, kernel: Kernel) -> For:
    declarations, rest = split_declarations(loop, kernel)
    work = rest[1:]  # the first is the plan itself
    if len(work) != len(plan.order):
        counted = ", ".join(f"{number}{at_line(stmt)}" for number, stmt in enumerate(work)) or "none"
        raise Error(
            f"This plan is for {len(plan.order)} statements, but the loop has {len(work)}: {counted}.",
            "one number for each. Allocations, and names for values that the loop leaves alone, have none.",
            plan.span,
        )
    body = list(declarations)
    for stmt, stage, order in zip(work, plan.stage, plan.order, strict=True):
        body += (PipelineSlot(stage, order, origin=descend(plan.origin)), stmt)
    stages = max(plan.stage, default=0) - min(plan.stage, default=0) + 1
    if loop.stages not in (0, stages):
        remark(loop, f"The plan takes the place of num_stages={loop.stages}.")
    return replace(loop, body=tuple(body), stages=stages)


def split_declarations(loop: For, kernel: Kernel) -> tuple[Body, Body]:
    """Splits a loop's body into the allocations and names that can move to its top, and the other statements."""
    changing: set[Buffer | Var] = {*written_buffers(loop.body)}
    changing.update(use.buffer for use in concurrent_accesses(loop, kernel) if use.writes)
    declarations: list[Stmt] = []
    work: list[Stmt] = []
    for stmt in loop.body:
        if isinstance(stmt, Let) and not changing.isdisjoint(names(stmt.value)):
            changing.add(stmt.var)
        is_declaration = isinstance(stmt, Alloc) or (isinstance(stmt, Let) and stmt.var not in changing)
        (declarations if is_declaration else work).append(stmt)
    return tuple(declarations), tuple(work)
