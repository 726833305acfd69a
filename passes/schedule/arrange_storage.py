from __future__ import annotations

import math
from dataclasses import replace

from workbench.ir.analysis.conflicts import conflicting_accesses
from workbench.ir.analysis.effects import accesses, written_by
from workbench.ir.arith.bounds import ranges_of
from workbench.ir.arith.simplify import simplify
from workbench.ir.errors import Error, located
from workbench.ir.expr import Buffer, Const
from workbench.ir.ops.directives import Directive, DoubleBuffer, OnTensor, SetScope, StorageAlign
from workbench.ir.rewrite import exchange, find, substitute
from workbench.ir.stmt import Alloc, For, If, Pragma, Schedule, Stmt, guarded
from workbench.ir.text.printer import headline
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import step
from workbench.passes.pipelining.multi_buffer import in_stage, multi_buffer
from workbench.passes.pipelining.rotate import LoopPart, rotate
from workbench.passes.schedule.stages import fresh_names, pending, relocated


def _work(schedule: Schedule) -> list[OnTensor]:
    """This pass's directives. Making a buffer shared is left to `form_kernels`, when there are threads to share it."""
    return [
        each
        for each in pending(schedule, OnTensor)
        if isinstance(each, StorageAlign | DoubleBuffer)
        or (isinstance(each, SetScope) and (each.scope, each.producer.scope) != ("shared", "local"))
    ]


@block_pass("stages", when=lambda schedule: bool(_work(schedule)))
def arrange_storage(schedule: Schedule, context: Context) -> Schedule:
    """Pad buffers, and give some a second copy to be filled one iteration ahead.

    Padding a row moves each column into another bank of shared memory. With two copies, the loads
    for the next iteration are on their way while this iteration computes, and one barrier an iteration is enough:

        for k in range(8):              fill(s[0], 0)
            fill(s, k)          ->      for k in range(8):
            use(s)                          if k + 1 < 8: fill(s[(k + 1) % 2], k + 1)
                                            use(s[k % 2])

    Known as array padding, and as double buffering: software pipelining with two stages, whose first fill is peeled off
    as a prologue.
    """
    while work := _work(schedule):
        directive = work[0]
        with located(directive.span):
            schedule = exchange(schedule, directive, ())
            match directive:
                case StorageAlign():
                    schedule, why = _aligned(schedule, directive)
                case SetScope():
                    schedule, why = _scoped(schedule, directive)
                case _:
                    schedule, why = _double_buffered(schedule, directive, context)
        step(directive, headline(directive), why, result=schedule)
    return schedule


def _scoped(schedule: Schedule, directive: SetScope) -> tuple[Schedule, str]:
    buffer = directive.producer
    if directive.scope == "ub":
        _check_own(schedule, buffer)
        moved = replace(buffer, scope=directive.scope)  # type: ignore[arg-type]
        return relocated(schedule, {buffer: moved}), f"`{buffer.name}` is kept in the vector unit's buffer."
    if buffer.scope == "global" and directive.scope != "global":
        return schedule, (
            f"`{buffer.name}` stays in global memory: only a stage that compute_at has shrunk to a fixed size can be "
            f"kept in {directive.scope} memory."
        )
    return schedule, f"`{buffer.name}` is kept in {buffer.scope} memory."


def _check_own(schedule: Schedule, buffer: Buffer) -> None:
    if all(alloc.buffer is not buffer for alloc in find(schedule, Alloc)):
        raise Error(f"`{buffer.name}` is an argument, so the caller decides how it is stored.", "cache_write.")


def _aligned(schedule: Schedule, directive: StorageAlign) -> tuple[Schedule, str]:
    buffer, factor, offset = directive.producer, directive.factor, directive.offset
    _check_own(schedule, buffer)
    axis = directive.axis + 1
    length, *rest = replace(buffer, shape=buffer.shape[axis:]).static_shape
    # With `inner` elements behind it, the stride modulo `factor` is always a multiple of gcd(inner, factor).
    inner = math.prod(rest)
    step_size = math.gcd(inner, factor)
    if offset % step_size:
        raise Error(
            f"That stride of `{buffer.name}` is a multiple of {inner}, so it cannot be {offset} more than one "
            f"of {factor}.",
            "aligning the axis next to the last.",
        )
    # Solve `padded * inner % factor == offset` for the least `padded`. `pow(x, -1, m)` is x's inverse modulo m.
    period = factor // step_size
    wanted = offset // step_size * pow(inner // step_size, -1, period)
    padded = length + (wanted - length) % period
    shape = list(buffer.shape)
    shape[axis] = Const(padded)
    why = f"That axis of `{buffer.name}` now has a stride of {padded * inner} elements, in place of {length * inner}."
    return relocated(schedule, {buffer: replace(buffer, shape=tuple(shape))}), why


def _double_buffered(schedule: Schedule, directive: OnTensor, context: Context) -> tuple[Schedule, str]:
    buffer = directive.producer
    loop, alloc, fill = _filled_in(schedule, buffer)
    twice = multi_buffer(alloc, 2)
    halved = [(stmt, in_stage((stmt,), {buffer: twice.buffer}, loop.var)) for stmt in loop.body]
    rotation = rotate(loop, [LoopPart(body, -1 if stmt is fill else 0) for stmt, body in halved])
    # Directives name loops, so the prologue's copy of each loop needs a name, and directives, of its own.
    renamed = fresh_names(rotation.prologue, "_first")
    twins = dict(zip(fresh_names(fill, ""), renamed.values(), strict=True))
    ranges = ranges_of(schedule, context.sizes)
    prologue = substitute(simplify(rotation.prologue, ranges_of(rotation.prologue, ranges)), renamed)
    match prologue:
        case (If(condition, first_fill),):
            prologue = guarded(condition, first_fill)
    ahead = next(stmt for stmt in rotation.steady.body if twice.buffer in written_by(stmt))
    new = (twice, *rotation.setup, *prologue, exchange(rotation.steady, ahead, simplify(ahead, ranges)))
    is_root = any(stmt is loop for stmt in schedule.body)  # then the pragma keeps all three in one kernel
    schedule = exchange(schedule, loop, Pragma(directive.name, new) if is_root else new)
    copies = [copy for each in pending(schedule, Directive) if (copy := substitute(each, twins)) is not each]
    moved = {buffer: twice.buffer}
    settings = tuple(relocated(stmt, moved) if isinstance(stmt, OnTensor) else stmt for stmt in schedule.body)
    why = f"Iteration `{loop.var.name}` uses one half of `{buffer.name}` while the other is filled for the next one."
    return replace(schedule, body=(*settings, *copies)), why


def _filled_in(schedule: Schedule, buffer: Buffer) -> tuple[For, Alloc, Stmt]:
    """The serial loop that allocates `buffer` and fills it anew on each iteration, with those two statements."""
    for loop in find(schedule, For):
        allocs = [stmt for stmt in loop.body if isinstance(stmt, Alloc) and stmt.buffer is buffer]
        fills = [stmt for stmt in loop.body if buffer in written_by(stmt)] if allocs else []
        if len(fills) != 1 or written_by(fills[0])[-1] is not buffer:
            continue
        if loop.kind not in ("serial", "unroll"):
            message = f"The iterations of `{loop.var.name}` run at once, so none is next."
            raise Error(message, "compute_at a serial loop.")
        own = {alloc.buffer for alloc in find(fills[0], Alloc)} | {buffer}
        pairs = conflicting_accesses(accesses((fills[0],)), accesses(loop.body))
        if other := next((use.buffer for _, use in pairs if use.writes and use.buffer not in own), None):
            raise Error(
                f"`{buffer.name}` cannot be computed an iteration early, because it needs `{other.name}` from the "
                f"same iteration of `{loop.var.name}`.",
                f"double_buffer on `{other.name}` instead.",
            )
        return loop, allocs[0], fills[0]
    raise Error(
        f"`{buffer.name}` is not a small buffer that each iteration of a loop fills anew, "
        "so it cannot be double-buffered.",
        "compute_at a serial loop, without store_at.",
    )
