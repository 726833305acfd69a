"""Checks a pipeline that was planned by hand, and turns it into what the pipelining passes understand.

Those passes have two stages: loads from global to shared memory, and everything else some iterations later.
So the plan gives them the order of the body, which loads go early, and by how many iterations.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from workbench.ir.analysis.effects import accesses, own_accesses, written_buffers
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Var
from workbench.ir.instructions import Instruction
from workbench.ir.ops.pipeline_plan import PipelinePlan
from workbench.ir.origin import descend
from workbench.ir.rewrite import exchange, find, variables
from workbench.ir.stmt import Alloc, Body, For, Kernel, Let, Pragma, Stmt
from workbench.ir.support.phrases import counted
from workbench.passes.notes import at_line, remark
from workbench.passes.pipelining.concurrent import concurrent_accesses
from workbench.passes.pipelining.prefetch import is_load, is_pipelined


@dataclass(frozen=True)
class _Entry:
    """A statement and its place in the plan."""

    stmt: Stmt
    number: int
    stage: int
    order: int

    def time(self, iteration: int = 0) -> tuple[int, int]:
        return iteration + self.stage, self.order

    @property
    def reads(self) -> set[Buffer | Var]:
        return {*(use.buffer for use in accesses((self.stmt,)) if use.reads), *variables(self.stmt)}

    @property
    def writes(self) -> set[Buffer | Var]:
        named = (self.stmt.var,) if isinstance(self.stmt, Let) else ()
        own = {alloc.buffer for alloc in find(self.stmt, Alloc)}
        return {*(written_buffers((self.stmt,)) - own), *named}

    def __str__(self) -> str:
        return f"statement {self.number}{at_line(self.stmt)}"


def follow_plans(kernel: Kernel) -> Kernel:
    while plans := find(kernel, PipelinePlan):
        plan = plans[-1]
        loop = next((each for each in find(kernel, For) if each.body and each.body[0] is plan), None)
        if loop is None or not is_pipelined(loop):
            raise Error("A plan must open a pipelined loop.", "T.Pipelined(n, order=..., stage=...).", plan.span)
        kernel = exchange(kernel, loop, _followed(loop, plan, kernel))
    return kernel


def _followed(loop: For, plan: PipelinePlan, kernel: Kernel) -> For:
    declarations, work = _split(loop, kernel)
    if len(work) != len(plan.order):
        counted = ", ".join(f"{number}{at_line(stmt)}" for number, stmt in enumerate(work)) or "none"
        raise Error(
            f"This plan is for {len(plan.order)} statements, but the loop has {len(work)}: {counted}.",
            "one number for each. Allocations, and names for values that the loop leaves alone, have none.",
            plan.span,
        )
    entries = [_Entry(stmt, at, plan.stage[at], plan.order[at]) for at, stmt in enumerate(work)]
    _check_within_an_iteration(entries, plan)
    _check_between_iterations(entries, declarations, plan)
    last = max(plan.stage, default=0)
    early = [entry for entry in entries if is_load(entry.stmt) and entry.stage < last]
    ahead = max((last - entry.stage for entry in early), default=0)
    entries.sort(key=_Entry.time)
    _explain(loop, entries, early, ahead)
    # Only a load that stands directly in the loop is started early, so a label around one keeps it where it is.
    body = tuple(
        Pragma("load_in_turn", (entry.stmt,), origin=descend(entry.stmt.origin))
        if early and is_load(entry.stmt) and entry.stage == last
        else entry.stmt
        for entry in entries
    )
    return replace(loop, body=declarations + body, kind="pipelined" if early else "serial", stages=ahead + bool(early))


def _split(loop: For, kernel: Kernel) -> tuple[Body, Body]:
    """What can stand at the top of an iteration wherever it is written, and the statements that a plan counts."""
    changing: set[Buffer | Var] = {*written_buffers(loop.body)}
    changing.update(use.buffer for use in concurrent_accesses(loop, kernel) if use.writes)
    declarations: list[Stmt] = []
    work: list[Stmt] = []
    for stmt in loop.body[1:]:
        if isinstance(stmt, Let) and not changing.isdisjoint({*find(stmt, Buffer), *variables(stmt.value)}):
            changing.add(stmt.var)
        is_declaration = isinstance(stmt, Alloc) or (isinstance(stmt, Let) and stmt.var not in changing)
        (declarations if is_declaration else work).append(stmt)
    return tuple(declarations), tuple(work)


def _check_within_an_iteration(entries: list[_Entry], plan: PipelinePlan) -> None:
    for first, second in itertools.combinations(entries, 2):
        if first.time() < second.time():
            continue
        message = f"This plan runs {second} before {first} of the same iteration"
        hint = f"a later stage for statement {second.number}, or the same stage and a later order."
        if shared := (first.writes & (second.reads | second.writes)) | (first.reads & second.writes):
            name = min(each.name for each in shared)
            raise Error(f"{message}, but both use `{name}` and one writes it.", hint, plan.span)
        if any(each.in_order for each in find((first.stmt, second.stmt), Instruction)):
            raise Error(f"{message}, but nothing may cross a barrier or a wait.", hint, plan.span)


def _check_between_iterations(entries: list[_Entry], declarations: Body, plan: PipelinePlan) -> None:
    """A statement may overtake the iteration before it only where each iteration can have a version of its own."""
    renewed = {stmt.buffer for stmt in declarations if isinstance(stmt, Alloc)}
    for first in entries:
        fills = (use for use in own_accesses(first.stmt) if use.writes and use.region.is_whole)
        renewed |= {use.buffer for use in fills if use.buffer.scope != "global" and use.buffer not in first.reads}
        for second in entries:
            shared = (first.writes & (second.reads | second.writes)) | (first.reads & second.writes)
            carried = [each.name for each in shared - renewed if isinstance(each, Buffer)]
            if carried and first.time(iteration=1) < second.time():
                raise Error(
                    f"This plan runs {first} of the next iteration before {second} of this one, "
                    f"but `{min(carried)}` passes from iteration to iteration and one of them writes it.",
                    "the same stage for both.",
                    plan.span,
                )


def _explain(loop: For, entries: list[_Entry], early: list[_Entry], ahead: int) -> None:
    last = max((entry.stage for entry in entries), default=0)
    loads = [entry.number for entry in early]
    rest = [entry.number for entry in entries if entry.number not in loads]
    asked = (
        f"asks for statements {loads} to load {counted(ahead, 'iteration')} early" if early else "loads nothing early"
    )
    remark(loop, f"The plan of loop `{loop.var.name}` {asked}, and runs statements {rest} in that order.")
    for entry in entries:
        if entry.number in rest and entry.stage < last:
            why = "only a copy from global to shared memory can run ahead, so it runs with the last stage"
        elif entry.number in loads and last - entry.stage < ahead:
            why = "all early loads start together, so it starts with the first of them"
        else:
            continue
        remark(entry.stmt, f"The plan puts {entry} in stage {entry.stage}, but {why}.")
    if early and max(entry.order for entry in early) >= sorted(entry.order for entry in entries)[len(early)]:
        remark(
            loop, "Early loads start at the top of an iteration, though the plan's `order` has other work before them."
        )
    if loop.stages not in (0, ahead + 1):
        remark(loop, f"The plan takes the place of num_stages={loop.stages}.")
