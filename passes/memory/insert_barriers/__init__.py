from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import assert_never

import numpy as np

from workbench.ir.analysis.concurrent import is_in_flight
from workbench.ir.analysis.effects import Access, accesses, own_accesses
from workbench.ir.analysis.warps import active_mask, fill_warps
from workbench.ir.arith.simplify import proves
from workbench.ir.control_flow import AnyStmt, exhaustive, exit_test, open_ended_loops
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Expr, Unary, Var
from workbench.ir.instructions import Asynchronous, Atomic, SyncAny, SyncThreads, ThreadBarrier, WaitGroup
from workbench.ir.instructions.sync import NAMED_BARRIERS
from workbench.ir.operation import Operation
from workbench.ir.origin import descend
from workbench.ir.rewrite import bodies, find, statements
from workbench.ir.stmt import (
    Alloc,
    AsyncGemm,
    Body,
    For,
    If,
    Kernel,
    Let,
    Parallel,
    Pragma,
    RoleSplit,
    Schedule,
    Stmt,
    Store,
    While,
)
from workbench.ir.text.printer import headline
from workbench.passes.loops.named_reads import with_named_reads
from workbench.passes.manager import Context, block_pass
from workbench.passes.memory.insert_barriers.fences import with_fences
from workbench.passes.memory.insert_barriers.hazards import Hazard, Hazards, History
from workbench.passes.memory.insert_barriers.split_branch import as_while, in_lockstep, rejoined, split
from workbench.passes.notes import remark


@block_pass("thread", when=lambda kernel: kernel.barriers == "implicit")
def insert_barriers(kernel: Kernel, context: Context) -> Kernel:
    """Make threads wait for each other wherever one uses memory that another has just used.

    So far, all threads were taken to finish a statement before any starts the next. Real threads drift
    apart. That matters only if two of them touch one element and one writes it:

        s[tx] = x[tx]               s[tx] = x[tx]
        y[tx] = s[63 - tx]    ->    T.sync_threads()
                                    y[tx] = s[63 - tx]

    A loop's body is scanned twice, since the end of one iteration comes before the start of the next.
    If threads leave a loop at different times and it needs a barrier, they all stay until the last is done.
    An asynchronous copy counts as happening at its wait, and a thread waits only for its own copies.
    TMA and `wgmma` see what threads have stored only if a fence comes before the barrier.
    """
    placer = _Placer(kernel, context)
    try:
        body, _ = placer.place(kernel.body, _Pending(), _Position(np.ones(kernel.thread_count, bool)))
    except _Divergent as stop:
        raise Error(*stop.args) from None
    if not placer.inserted:
        remark(kernel, "No further barrier is needed: no thread uses an element that another has just written or read.")
    return with_fences(replace(kernel, body=body, barriers="explicit"))


@dataclass(frozen=True)
class _Position:
    """What surrounds a statement. `threads` meet at a barrier here, unless only some of them enter `branch`."""

    threads: Array
    loops: tuple[For, ...] = ()
    conditions: tuple[Expr, ...] = ()
    branch: Stmt | None = None

    def is_joined_by(self, stmt: Stmt) -> bool:
        return isinstance(stmt, ThreadBarrier) and stmt.threads in (0, self.threads.sum())


@dataclass(frozen=True)
class _Pending:
    """The accesses made since the last barrier, and the asynchronous ones that may not have been made yet."""

    made: list[Access] = field(default_factory=list)
    flying: list[Access] = field(default_factory=list)

    @staticmethod
    def of(uses: list[Access]) -> _Pending:
        """A TMA load is in neither list, since whoever uses its tile waits on its mbarrier."""
        queues = [(use, _queue(use)) for use in uses]
        return _Pending([use for use, q in queues if not q], [use for use, q in queues if q and q != "mbarrier"])

    def __add__(self, other: _Pending) -> _Pending:
        flying = {(id(use.stmt), use.buffer): use for use in self.flying + other.flying}
        return _Pending(self.made + other.made, list(flying.values()))

    def cleared(self) -> _Pending:
        return _Pending([], self.flying)


def _queue(use: Access) -> str | None:
    """The thread itself loads an asynchronous operation's indices, at once."""
    return use.stmt.queue if isinstance(use.stmt, Asynchronous) and is_in_flight(use) else None


class _Divergent(Exception):
    """A barrier is needed where not all threads would reach it."""


class _Placer:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self.kernel, self.hazards, self.inserted = kernel, Hazards(kernel, context), 0
        self.free_numbers = sorted(set(NAMED_BARRIERS) - {each.barrier for each in find(kernel, SyncThreads)})
        self.numbers: dict[bytes, int] = {}

    def place(self, body: Body, pending: _Pending, at: _Position) -> tuple[Body, _Pending]:
        """`body` with barriers, and what is pending after it."""
        placed: list[Stmt] = []
        made, flying = History(self.hazards, at.loops, pending.made), pending.flying
        for position, stmt in enumerate(exhaustive(body)):
            if isinstance(stmt, SyncAny) and not at.threads.all():
                raise _Divergent(
                    "This loop needs barriers, but its threads leave it at different times, and only a part of the "
                    "block runs it.",
                    "the same number of iterations for every thread, with an `if` inside the loop.",
                    stmt.span,
                )
            if isinstance(stmt, ThreadBarrier):
                placed.append(stmt)
                is_cleared, after = at.is_joined_by(stmt), _Pending([], flying)
            elif isinstance(stmt, WaitGroup):
                after = _after_wait(stmt, flying)
                # Right here, one barrier also parts the last iteration's reads from the copies that refill their tile.
                next_uses = self.exposed(body[position + 1 :], at)[0] if after.made else []
                hazard = self.hazards.between(after.made, next_uses, at.loops)
                placed += (stmt, self.barrier(hazard, at)) if hazard else (stmt,)
                is_cleared, after = bool(hazard), after.cleared() if hazard else after
            else:
                inside, after = self.place_inside(stmt, _Pending([], flying), at)
                first_uses, is_sealed = self.exposed(inside, at) if made.uses else ([], False)
                hazard = made.hazard_for(first_uses)
                placed += (self.barrier(hazard, at), *inside) if hazard else inside
                is_cleared = bool(hazard) or is_sealed
            made = History(self.hazards, at.loops) if is_cleared else made
            made.uses += after.made
            flying = after.flying
        return tuple(placed), _Pending(made.uses, flying)

    def exposed(self, body: Body, at: _Position) -> tuple[list[Access], bool]:
        """The accesses that `body` may make before its first barrier, and whether it is sure to pass one."""
        uses: list[Access] = []
        for stmt in body:
            if at.is_joined_by(stmt):
                return uses, True
            if not isinstance(stmt, For):
                uses += self.uses((stmt,), at)
                continue
            inner, is_sealed = self.exposed(stmt.body, replace(at, loops=(*at.loops, stmt)))
            uses += self.hazards.among(own_accesses(stmt, at.loops, at.conditions)) + inner
            if is_sealed and proves(stmt.start < stmt.stop, self.hazards.overlaps.ranges):
                return uses, True
        return uses, False

    def place_inside(self, stmt: AnyStmt, before: _Pending, at: _Position) -> tuple[Body, _Pending]:
        own = self.hazards.among(own_accesses(stmt, at.loops, at.conditions))
        uses = self.uses((stmt,), at) if bodies(stmt) else own
        every = _Pending.of(uses)
        waits = any(isinstance(each, WaitGroup | ThreadBarrier) for each in statements(stmt))
        if not waits and not self.hazards.between(every.made, uses, at.loops):
            return (stmt,), before + every
        start = before + _Pending(own)
        writes = [use for use in own if use.writes]
        match stmt:
            case For():
                try:
                    return self.place_in_loop(stmt, start, at)
                except _Divergent:
                    if at.branch or not self.is_left_apart(stmt):
                        raise
                    return self.place(as_while(stmt, self.hazards.divergence), start.cleared(), at)
            case While():
                return self.place_in_while(stmt, start, at)
            case Pragma(_, body):
                body, pending = self.place(body, before, at)
                return (replace(stmt, body=body),), pending
            case If(condition) if self.hazards.divergence.varies(condition):
                return self.place_in_divergent(stmt, start, at, uses)
            case If():
                return self.place_in_sides(stmt, start, (at, at))
            case Store() | Atomic() if hazard := self.hazards.between(own[:-1], writes, at.loops):
                lets, rest = with_named_reads(stmt, self.hazards.watched)
                return (*lets, self.barrier(hazard, at), rest), before + _Pending(writes)
            case Alloc() | Let() | Store() | Operation():
                return (stmt,), before + every
            case AsyncGemm():
                raise Error("Barriers go around a GEMM's wait.", "keeping the lower_async_gemms pass.", stmt.span)
            case Parallel() | Kernel() | Schedule():
                raise Error(f"`{headline(stmt)}` cannot stand at the thread level.", span=stmt.span)
            case _:
                assert_never(stmt)

    def is_left_apart(self, loop: For) -> bool:
        """Whether threads may leave it at different times, because of its bounds or of a `break`."""
        test = exit_test(loop)
        return self.hazards.divergence.varies((loop.var, test.condition) if test else loop.var)

    def place_in_loop(self, loop: For, start: _Pending, at: _Position) -> tuple[Body, _Pending]:
        branch = at.branch or (loop if self.is_left_apart(loop) else None)
        inside = replace(at, loops=(*at.loops, loop), branch=branch)
        test = exit_test(loop)  # barriers go inside it, so that the loop can still end where it fails
        if test:
            inside = replace(inside, conditions=(*at.conditions, test.condition))
        body, pending = self.place((test or loop).body, start, inside)
        # If every iteration has a barrier, only the very last iteration's accesses can still be pending.
        is_fenced = any(map(at.is_joined_by, body))
        earlier = [
            self.hazards.one_iteration_back(use, loop) if is_fenced and use.loops else replace(use, loops=at.loops)
            for use in pending.made
        ]
        body, pending = self.place(body, _Pending(earlier, pending.flying), inside)
        return (replace(loop, body=(replace(test, body=body),) if test else body),), start + pending

    def place_in_while(self, loop: While, start: _Pending, at: _Position) -> tuple[Body, _Pending]:
        is_divergent = self.hazards.divergence.varies(loop.condition)
        branch = at.branch or (loop if is_divergent else None)
        inside = replace(at, conditions=(*at.conditions, loop.condition), branch=branch)
        # Each iteration ends by reading what the condition reads. For the scan, a statement stands for that.
        next_test = Let(Var("test", "bool"), loop.condition, origin=loop.origin)
        try:
            body, pending = self.place((*loop.body, next_test), start, inside)
            earlier = [replace(use, loops=at.loops) for use in pending.made]
            body, pending = self.place(body, _Pending(earlier, pending.flying), inside)
        except _Divergent:
            if at.branch or not is_divergent:
                raise
            return self.place(in_lockstep(loop, self.hazards.divergence), start.cleared(), at)
        return (replace(loop, body=body[:-1]),), start + pending

    def place_in_sides(self, branch: If, start: _Pending, places: tuple[_Position, _Position]) -> tuple[Body, _Pending]:
        at, other = (
            replace(place, conditions=(*place.conditions, holds))
            for place, holds in zip(places, (branch.condition, Unary("not", branch.condition)), strict=True)
        )
        then, pending = self.place(branch.body, start, at)
        # Threads that take different sides are as unordered as any others.
        otherwise, more = self.place(branch.otherwise, start + pending if at.branch else start, other)
        return (replace(branch, body=then, otherwise=otherwise),), _Pending(start.made) + pending + more

    def place_in_divergent(
        self, branch: If, start: _Pending, at: _Position, uses: list[Access]
    ) -> tuple[Body, _Pending]:
        taken = active_mask(branch.condition, self.kernel)
        if taken is not None and not at.branch and not start.made and self.may_meet_apart(branch, taken, at):
            sides = replace(at, threads=at.threads & taken), replace(at, threads=at.threads & ~taken)
            body, pending = self.place_in_sides(branch, start, sides)
            # A named barrier orders nothing for the threads outside it.
            return body, pending + _Pending([replace(use, loops=at.loops) if _queue(use) else use for use in uses])
        try:
            return self.place_in_sides(branch, start, (replace(at, branch=at.branch or branch),) * 2)
        except _Divergent:
            if at.branch or not (parts := split(branch, self.hazards.divergence)):
                raise
            body, pending = self.place(parts, start.cleared(), at)
            return rejoined(body), pending

    def may_meet_apart(self, branch: If, taken: Array, at: _Position) -> bool:
        """Whether each side is run by whole warps that share nothing with the other, so can have its own barrier."""
        if not fill_warps(taken & at.threads):
            return False
        if isinstance(branch, RoleSplit):
            return True
        if open_ended_loops((branch,)):  # these may need a vote, which only the whole block can take
            return False
        then = self.uses(branch.body, replace(at, conditions=(*at.conditions, branch.condition)))
        otherwise = self.uses(
            branch.otherwise, replace(at, conditions=(*at.conditions, Unary("not", branch.condition)))
        )
        return len(self.free_numbers) >= 2 and not self.hazards.between(then, otherwise, at.loops)

    def uses(self, body: Body, at: _Position) -> list[Access]:
        return self.hazards.among(accesses(body, at.loops, at.conditions))

    def barrier(self, hazard: Hazard, at: _Position) -> SyncThreads:
        if at.branch:
            raise _Divergent(
                f"A barrier is needed because {hazard}, but not all threads pass through `{headline(at.branch)}`.",
                "the same number of iterations for every thread, with an `if` inside the loop.",
                hazard.second.stmt.span,
            )
        barrier, count = SyncThreads(origin=descend(hazard.second.stmt.origin)), int(at.threads.sum())
        if count < len(at.threads):
            if at.threads.tobytes() not in self.numbers:
                self.numbers[at.threads.tobytes()] = self.free_numbers.pop(0)
            barrier = replace(barrier, barrier=self.numbers[at.threads.tobytes()], threads=count)
        which = f"A barrier for these {count} threads" if barrier.threads else "A barrier"
        remark(barrier, f"{which}, because {hazard}.")
        self.inserted += 1
        return barrier


def _after_wait(wait: WaitGroup, flying: list[Access]) -> _Pending:
    """What may land at a wait, from whichever iteration, and what may still be flying then."""
    landed = [replace(use, loops=()) for use in flying if _queue(use) == wait.queue]
    return _Pending(landed, [use for use in flying if wait.pending or _queue(use) != wait.queue])
