from __future__ import annotations

import math

from workbench.ir.analysis.effects import Access, accesses
from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.arith.simplify import proves, simplify
from workbench.ir.errors import located
from workbench.ir.expr import ZERO, Buffer, Const, Load, all_of, constant
from workbench.ir.ops.directives import StorePredicate
from workbench.ir.ops.reduction import Accumulate, stores, with_running_sum
from workbench.ir.origin import descend
from workbench.ir.rewrite import adopt, exchange, find, substitute, variables
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, Alloc, For, Pragma, Schedule, Stmt
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.schedule.lower_reductions.thread_reduction import across_threads, loops_around, storing_thread
from workbench.passes.schedule.reduction_loops import is_mixed
from workbench.passes.schedule.stages import pending

_MOST_RUNNING_SUMS = 1024


def _has_work(schedule: Schedule) -> bool:
    return bool(find(schedule, Accumulate) or pending(schedule, StorePredicate))


@block_pass("stages", when=_has_work)
def lower_reductions(schedule: Schedule, context: Context) -> Schedule:
    """Start each total from its identity before the loops that add to it, now that those loops are final.

        for i in range(4):                           for i in range(4):
            for k in range(8):                 ->        s[i] = 0
                T.accumulate(s[i], x[i, k],              for k in range(8):
                             first=k == 0)                   s[i] += x[i, k]

    If threads share a reduction loop, each keeps a partial result, and they combine those in a tree.
    A sum of 16-bit floats is kept in float32 until its last term, because in float16 2048 + 1 is still 2048.
    """
    while updates := find(schedule, Accumulate):
        with located(updates[0].span):
            schedule = _lowered(schedule, updates[0], ranges_of(schedule, context.sizes))
    for predicate in pending(schedule, StorePredicate):
        storing_thread(predicate, [], ranges_of(schedule, context.sizes))
        remark(predicate, f"The predicate always holds: each element of `{predicate.producer.name}` has one writer.")
        schedule = exchange(schedule, predicate, ())
    return schedule


def _lowered(schedule: Schedule, update: Accumulate, ranges: Ranges) -> Schedule:
    summed, name = variables(update.first), update.totals[0].buffer.name
    around = _write_of(update, schedule).loops
    own = [loop for loop in around if loop.var in summed]
    zeros = {loop.var: ZERO for loop in own}
    starts_at_zero = all(loop.start == ZERO for loop in own) and proves(substitute(update.first, zeros), ranges)
    if not own or not starts_at_zero or is_mixed(update):
        return with_running_sum(schedule, update) if update.dtype else exchange(schedule, update, update.meaning())
    outermost = own[0]
    write = _write_of(update, outermost)
    guard = simplify(substitute(all_of(write.conditions), zeros), ranges)
    elements = [loop for loop in write.loops if loop.var not in summed]
    if any(loop.kind in THREAD_AXES for loop in own):
        schedule, why = across_threads(schedule, update, around, elements, guard, ranges)
    elif update.dtype and not _fit_in_registers(elements):
        remark(update, f"`{name}` is summed in a second array, of {update.dtype}: its reduction is not innermost.")
        return with_running_sum(schedule, update)
    else:
        totals = _running_sums(update, elements) if update.dtype else update.totals
        new = loops_around(elements, guard, update.start(totals), "_init")
        new += (exchange(outermost, update, update.update(totals, update.values)),)
        if update.dtype:
            rounding = loops_around(elements, guard, stores(update.totals, totals), "_round")
            new = (*(Alloc(each.buffer) for each in totals), *new, *rounding)
        new = adopt(new, descend(update.origin))
        is_root = any(stmt is outermost for stmt in schedule.body)  # then the pragma keeps both in one kernel
        schedule = exchange(schedule, outermost, Pragma("reduce", new) if is_root else new)
        why = f"`{name}` starts from {', '.join(map(str, update.identities))} just outside loop `{outermost.var.name}`."
        why += f" It is summed in {update.dtype}, and rounded once." if update.dtype else ""
    step(update, f"Lower the reduction of {name}", why, result=schedule)
    return schedule


def _fit_in_registers(elements: list[For]) -> bool:
    """`elements` are the loops inside a reduction that pick an element, and so each need a sum of their own."""
    if any(loop.kind in BLOCK_AXES + THREAD_AXES or not isinstance(loop.stop, Const) for loop in elements):
        return False
    return math.prod(constant(loop.stop, "") for loop in elements) <= _MOST_RUNNING_SUMS


def _running_sums(update: Accumulate, elements: list[For]) -> tuple[Load, ...]:
    shape = tuple(loop.stop for loop in elements)
    indices = tuple(loop.var for loop in elements)
    return tuple(
        Load(Buffer(f"{total.buffer.name}_sum", shape, value.dtype, "local"), indices)
        for total, value in zip(update.totals, update.values, strict=True)
    )


def _write_of(update: Accumulate, tree: Stmt) -> Access:
    return next(use for use in accesses((tree,)) if use.stmt is update and use.writes)
