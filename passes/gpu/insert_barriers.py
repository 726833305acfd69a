from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from workbench.ir.arith.bounds import ranges_of
from workbench.ir.arith.overlap import Collision, Overlaps
from workbench.ir.effects import Access, accesses, own_accesses, written_buffers
from workbench.ir.errors import Error
from workbench.ir.expr import Expr, Unary, Var
from workbench.ir.instructions import SyncThreads
from workbench.ir.origin import descend
from workbench.ir.stmt import Body, For, If, Kernel, Let, Pragma, Stmt, Store
from workbench.ir.text.printer import headline
from workbench.ir.uniformity import Divergence
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import at_line, remark

Hazard = tuple[Access, Access, Collision]


@dataclass(frozen=True)
class _Place:
    """What surrounds a statement. `branch` is an `if` or loop that only some of the threads enter."""

    loops: tuple[For, ...] = ()
    conditions: tuple[Expr, ...] = ()
    branch: Stmt | None = None


@block_pass("thread", "gpu", when=lambda kernel: kernel.barriers == "implicit")
def insert_barriers(kernel: Kernel, context: Context) -> Kernel:
    """Make threads wait for each other wherever one uses memory that another has just used.

    So far, all threads were taken to finish a statement before any starts the next. Real threads drift
    apart. That matters only if two of them touch one element and one writes it:

        s[tx] = x[tx]               s[tx] = x[tx]
        y[tx] = s[63 - tx]    ->    T.sync_threads()
                                    y[tx] = s[63 - tx]

    A loop's body is scanned twice, since the end of one trip comes before the start of the next.
    """
    placer = _Placer(kernel, context)
    body, _ = placer.place(kernel.body, [], _Place())
    if not placer.inserted:
        remark(kernel, "No further barrier is needed: no thread uses an element that another has just written or read.")
    return replace(kernel, body=body, barriers="explicit")


class _Placer:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self.watched = {buffer for buffer in written_buffers(kernel.body) if buffer.scope != "local"}
        self.overlaps = Overlaps(kernel.body, kernel.thread_index, ranges_of(kernel, context.sizes))
        self.divergence = Divergence(kernel)
        self.collisions: dict[tuple[object, ...], Collision | None] = {}
        self.inserted = 0

    def place(self, body: Body, pending: list[Access], at: _Place) -> tuple[Body, list[Access]]:
        """`body` with barriers. `pending` holds the accesses since the last one, before it and after it."""
        placed: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, SyncThreads):
                placed.append(stmt)
                pending = []
                continue
            if hazard := self.hazard(pending, self.uses(accesses, (stmt,), at), at):
                placed.append(self.barrier(hazard, at))
                pending = []
            inside, after = self.place_inside(stmt, at)
            placed += inside
            pending = pending + after
        return tuple(placed), pending

    def place_inside(self, stmt: Stmt, at: _Place) -> tuple[Body, list[Access]]:
        own, every = self.uses(own_accesses, stmt, at), self.uses(accesses, (stmt,), at)
        if not self.hazard(every, every, at):
            return (stmt,), every
        match stmt:
            case For(var):
                inside = replace(at, loops=(*at.loops, stmt), branch=stmt if self.divergence.varies(var) else at.branch)
                body, pending = self.place(stmt.body, own, inside)
                earlier_trip = [replace(use, loops=at.loops) for use in pending]
                body, pending = self.place(body, earlier_trip, inside)
                return (replace(stmt, body=body),), own + pending
            case Pragma(_, body):
                body, pending = self.place(body, [], at)
                return (replace(stmt, body=body),), pending
            case If(condition, then, otherwise):
                at = replace(at, branch=stmt) if self.divergence.varies(condition) else at
                then, pending = self.place(then, own, replace(at, conditions=(*at.conditions, condition)))
                # Threads that take different sides are as unordered as any others.
                before = own + pending if at.branch is stmt else own
                other_side = replace(at, conditions=(*at.conditions, Unary("not", condition)))
                otherwise, more = self.place(otherwise, before, other_side)
                return (replace(stmt, body=then, otherwise=otherwise),), own + pending + more
            case Store(value=value) if hazard := self.hazard(own[:-1], [use for use in own if use.writes], at):
                held = Let(Var("value", value.dtype), value, origin=descend(stmt.origin))
                return (held, self.barrier(hazard, at), replace(stmt, value=held.var)), own[-1:]
        return (stmt,), own

    def uses(self, collect: Callable[..., Iterable[Access]], code: Stmt | Body, at: _Place) -> list[Access]:
        return [access for access in collect(code, at.loops, at.conditions) if access.buffer in self.watched]

    def hazard(self, earlier: list[Access], later: list[Access], at: _Place) -> Hazard | None:
        for second, first in itertools.product(later, earlier):
            if first.buffer is second.buffer and (first.writes or second.writes):
                shared = (loop.var for loop, same in zip(at.loops, first.loops, strict=False) if loop.var is same.var)
                same_trip = tuple(var for var in shared if not self.divergence.varies(var))
                key = first.region, first.conditions, second.region, second.conditions, same_trip
                if key not in self.collisions:
                    self.collisions[key] = self.overlaps.between(first, second, same_trip)
                if collision := self.collisions[key]:
                    return first, second, collision
        return None

    def barrier(self, hazard: Hazard, at: _Place) -> SyncThreads:
        first, second, collision = hazard
        did, does = "written" if first.writes else "read", "writes" if second.writes else "reads"
        if collision.certain:
            who, other = f"thread {collision.second} {does}", f"thread {collision.first} has {did}"
        else:
            who, other = f"a thread {does}", f"another may have {did}"
        reason = f"{who} an element of `{second.buffer.name}`{at_line(second.stmt)} that {other}{at_line(first.stmt)}"
        if at.branch:
            raise Error(
                f"A barrier is needed because {reason}, but not all threads pass through `{headline(at.branch)}`.",
                "closing that branch after the first access, and opening it again for the second.",
                second.stmt.span,
            )
        barrier = SyncThreads(origin=descend(second.stmt.origin))
        remark(barrier, f"A barrier, because {reason}.")
        self.inserted += 1
        return barrier
