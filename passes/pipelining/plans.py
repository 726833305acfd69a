"""A pipeline that was planned by hand with `T.Pipelined(order=, stage=)`, and whether it keeps every dependence.

Statement `i` of iteration `k` runs at the *time* `(k + stage[i], order[i])`. Two statements that conflict must keep
their order, both within an iteration and from one iteration to the next. The second kind, a loop-carried dependence, is
only an anti or output dependence if each iteration fills the buffer anew. Then multi-buffering removes it.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from workbench.ir.analysis.access_table import AccessTable
from workbench.ir.analysis.concurrent import concurrent_accesses
from workbench.ir.analysis.conflicts import conflicting_accesses, conflicts
from workbench.ir.analysis.definitions import Definitions
from workbench.ir.analysis.effects import Access, accesses, conditions_around
from workbench.ir.arith.bounds import ranges_of
from workbench.ir.arith.tables import depends_only_on
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Var
from workbench.ir.instructions import Asynchronous, Instruction, SyncThreads
from workbench.ir.ops.pipeline_plan import PipelinePlan, PipelineSlot
from workbench.ir.rewrite import exchange, find, names, statements, variables
from workbench.ir.stmt import Alloc, Body, For, Kernel, Let, Parallel, Stmt
from workbench.passes.notes import at_line
from workbench.passes.pipelining import prefetch
from workbench.passes.tile.canonicalize.pipeline_plans import split_declarations


@dataclass(frozen=True)
class PlanEntry:
    """What one of the user's statements has become, and its place in the plan."""

    body: Body
    number: int
    stage: int
    order: int

    def time(self, iteration: int = 0) -> tuple[int, int]:
        return iteration + self.stage, self.order

    @property
    def is_load(self) -> bool:
        return len(self.body) == 1 and prefetch.is_load(self.body[0])

    def __str__(self) -> str:
        return f"statement {self.number}{at_line(self.body[-1])}"


def is_planned(stmt: Stmt) -> bool:
    return prefetch.is_pipelined(stmt) and PipelineSlot in map(type, stmt.body)


class HandPlan:
    """The checked plan of a loop. The constructor raises an error if the plan would break a dependence."""

    def __init__(self, loop: For, kernel: Kernel) -> None:
        self.loop = loop
        self.kernel = kernel
        declarations, work = split_declarations(loop, kernel)
        self.allocs = [stmt for stmt in declarations if isinstance(stmt, Alloc)]
        # Written out, a name such as `row = k * 4` is right in every stage.
        lets = tuple(stmt for stmt in declarations if isinstance(stmt, Let))
        self.entries = _entries(Definitions(lets, with_loads=True, max_nodes=None).expand(work))
        self.in_order = sorted(self.entries, key=lambda entry: entry.order)
        self.last_stage = max((entry.stage for entry in self.entries), default=0)
        self.depths: dict[Buffer, int] = {}
        """For each buffer that several iterations use at once, how many do."""
        for first, second in itertools.combinations(self.entries, 2):
            self._check_within_an_iteration(first, second)
        for early, late in itertools.permutations(self.entries, 2):
            if early.time(iteration=1) < late.time():
                self._check_overtaking(early, late)

    def users(self, buffer: Buffer) -> list[PlanEntry]:
        return [entry for entry in self.entries if buffer in names(entry.body)]

    def _check_within_an_iteration(self, first: PlanEntry, second: PlanEntry) -> None:
        if first.time() < second.time():
            return
        message = f"This plan runs {second} before {first} of the same iteration"
        hint = f"a later stage for statement {second.number}, or the same stage and a later order."
        if shared := conflicts(first.body, second.body):
            name = min(each.name for each in shared)
            raise Error(f"{message}, but both use `{name}` and one writes it.", hint, self.loop.span)
        if _fences(first.body + second.body):
            raise Error(f"{message}, but nothing may cross a barrier or a wait.", hint, self.loop.span)

    def _check_overtaking(self, early: PlanEntry, late: PlanEntry) -> None:
        def refusal(reason: str, or_else: str = "") -> Error:
            message = f"This plan runs {early} of the next iteration before {late} of this one, but {reason}."
            return Error(message, f"the same stage for both{or_else}.", self.loop.span)

        if not all(map(self._is_redundant, _fences(early.body + late.body))):
            raise refusal("nothing may cross a barrier or a wait")
        shared = (each for each in conflicts(early.body, late.body) if isinstance(each, Buffer))
        for buffer in sorted(shared, key=lambda each: each.name):
            carried = f"`{buffer.name}` passes from iteration to iteration and one of them writes it"
            if buffer.scope == "global":
                raise refusal(carried)
            if buffer.scope == "shared" and self.kernel.barriers == "explicit":
                raise refusal(f"the kernel's barriers are written out, for a single `{buffer.name}`")
            if not any(alloc.buffer is buffer for alloc in self.allocs) and not self.overwrites(self.entries, buffer):
                raise refusal(carried, f", or allocating `{buffer.name}` in the loop if each iteration starts afresh")
            in_use = late.stage - early.stage + (early.order < late.order)
            self.depths[buffer] = max(in_use, self.depths.get(buffer, 0))

    def _is_redundant(self, fence: Stmt) -> bool:
        """Whether it is a `T.sync_threads` that `insert_barriers` makes up for: no thread outside the loop needs it."""
        outside = conflicting_accesses(accesses(self.loop.body), concurrent_accesses(self.loop, self.kernel))
        return isinstance(fence, SyncThreads) and self.kernel.barriers == "implicit" and not any(outside)

    def overwrites(self, entries: list[PlanEntry], buffer: Buffer) -> bool:
        """Whether these entries are sure to write all of `buffer` before they read any of it."""
        is_written = np.zeros(buffer.static_shape, bool)
        for stmt in (stmt for entry in entries for stmt in entry.body):
            uses = list(accesses((stmt,), buffers={buffer}))
            first = self._sure_writes(uses[0], stmt) if uses else None
            # A statement may read back the element that it has just written.
            if any(use.reads and (first is None or use.region != uses[0].region) for use in uses):
                break
            if first is not None:
                is_written |= first
        return bool(is_written.all())

    def _sure_writes(self, use: Access, stmt: Stmt) -> Array | None:
        """The elements that an access is sure to overwrite, or None if they cannot be told."""
        if use.reads or use.conditions or not all(prefetch.iteration_count(loop) for loop in use.loops):
            return None
        indices: set[Var] = {var for parallel in find(stmt, Parallel) for var in parallel.vars}
        indices |= {loop.var for loop in use.loops if isinstance(loop.start, Const)}
        if use.buffer.scope == "shared" and not conditions_around(self.loop, self.kernel.body):
            indices |= set(self.kernel.threads)
        starts = Definitions(stmt).expand(use.region.starts)
        if len(starts) != len(use.buffer.shape) or not all(depends_only_on(start, indices) for start in starts):
            return None
        table = AccessTable.over(variables(starts), ranges_of(self.kernel))
        reached = np.zeros(use.buffer.static_shape, bool)
        corners = set(zip(*(table.column(start).tolist() for start in starts), strict=True))
        for corner in corners or {()}:  # a scalar has no axes
            box = zip(corner, use.region.extents, strict=True)
            reached[tuple(slice(max(at, 0), max(at + extent, 0)) for at, extent in box)] = True
        return reached


def _entries(work: Body) -> list[PlanEntry]:
    """Groups the statements by the slot that they follow. What a pass has put before the first slot goes with that."""
    slots = [stmt for stmt in work if isinstance(stmt, PipelineSlot)]
    groups: list[list[Stmt]] = [[] for _ in slots]
    number = -1
    for stmt in work:
        if isinstance(stmt, PipelineSlot):
            number += 1
        else:
            groups[max(number, 0)].append(stmt)
    PipelinePlan(tuple(slot.order for slot in slots), tuple(slot.stage for slot in slots)).check()
    return [PlanEntry(tuple(groups[at]), at, slot.stage, slot.order) for at, slot in enumerate(slots) if groups[at]]


def _fences(body: Body) -> list[Stmt]:
    """The barriers, waits and asynchronous operations, which no statement may cross whatever its operands."""
    in_order = [each for each in find(body, Instruction) if each.in_order]
    return [*in_order, *(stmt for stmt in statements(body) if isinstance(stmt, Asynchronous))]


def with_plain_pipelines(kernel: Kernel) -> Kernel:
    """Replaces each plan that asks for just what `num_stages` does, so that a producer can take over its loads."""
    kept: list[For] = []
    while loop := next((each for each in find(kernel, For) if is_planned(each) and each not in kept), None):
        if plain := _as_plain(HandPlan(loop, kernel)):
            kernel = exchange(kernel, loop, plain)
        else:
            kept += find(loop, For)  # a loop inside it is about to be rotated too
    return kernel


def _as_plain(plan: HandPlan) -> For | None:
    """The loop without its plan, if all loads come first and in one early stage, and all else in the last."""
    loads = list(itertools.takewhile(lambda entry: entry.is_load, plan.in_order))
    rest = plan.in_order[len(loads) :]
    stages = {entry.stage for entry in loads}
    if len(stages) != 1 or not rest or plan.last_stage in stages:
        return None
    if any(entry.is_load or entry.stage < plan.last_stage for entry in rest):
        return None
    body = (*plan.allocs, *(stmt for entry in plan.in_order for stmt in entry.body))
    plain = replace(plan.loop, body=body, stages=plan.last_stage - loads[0].stage + 1)
    kernel = exchange(plan.kernel, plan.loop, plain)
    is_held_back = any(prefetch.dependence(load, plain, kernel) for load in prefetch.prefetches(plain, kernel))
    return None if is_held_back else plain
