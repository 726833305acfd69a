"""Opens up a divergent branch, which only some threads take, so that a barrier for all can stand in its middle.

if t < 40:                      if t < 40: s[t] = t
    s[t] = t            ->      (room for a barrier)
    y[t] = s[39 - t]            if t < 40: y[t] = s[39 - t]
"""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.analysis.divergence import Divergence
from workbench.ir.analysis.safety.divisors import may_divide_by_zero
from workbench.ir.control_flow import exit_test
from workbench.ir.expr import TRUE, Binary, Buffer, Const, Expr, Load, Region, Select, Unary, Var, all_of, conjuncts
from workbench.ir.instructions import Atomic, SyncAny
from workbench.ir.rewrite import adopt, find
from workbench.ir.stmt import Alloc, Body, For, If, Let, Pragma, Stmt, Store, While
from workbench.passes.loops.named_reads import with_named_reads
from workbench.passes.notes import remark


def split(branch: If, divergence: Divergence) -> Body:
    """The same statements under smaller branches, or nothing if it is as small as can be."""
    parts = _split(branch, divergence)
    divergence.varying.update(let.var for let in parts if isinstance(let, Let))
    return adopt(parts, branch.origin)


def _split(branch: If, divergence: Divergence) -> Body:
    condition = branch.condition
    if find(condition, Load):  # the branch may change what its condition reads
        outcome = Let(Var("taken", "bool"), condition)
        return outcome, replace(branch, condition=outcome.var)
    if branch.otherwise or len(branch.body) > 1:
        sides = (condition, branch.body), (Unary("not", condition), branch.otherwise)
        return tuple(_guard(holds, stmt) for holds, side in sides for stmt in side)
    match branch.body:
        case (For(body=body) as loop,) if _is_uniform(loop, divergence):
            return (replace(loop, body=(If(condition, body),)),)
        case (For() as loop,):
            *before, counting = as_while(loop, divergence)
            return *(_guard(condition, stmt) for stmt in before), If(condition, (counting,))
        case (While() as inner_loop,):
            return in_lockstep(inner_loop, divergence, condition)
        case (Pragma(_, body) as pragma,):
            return (replace(pragma, body=(If(condition, body),)),)
        case (If(inner, then, ()),):
            return (If(Binary("and", condition, inner), then),)
        case (If(inner, then, otherwise),):
            both = Binary("and", condition, inner)
            named = (Let(Var("taken", "bool"), both),) if find(inner, Load) else ()
            taken = named[0].var if named else both
            return *named, If(taken, then), If(Binary("and", condition, Unary("not", taken)), otherwise)
        case (Store() | Atomic() as store,) if loads := find(store, Load):
            lets, rest = with_named_reads(store, {load.buffer for load in loads})
            return *(_guard(condition, let) for let in lets), If(condition, (rest,))
    return ()


def _is_uniform(loop: For, divergence: Divergence) -> bool:
    """Whether every thread can safely run the same iterations of it, so that a branch around it can move inside."""
    return not (divergence.varies(loop.var) or find((loop.start, loop.stop), Load) or exit_test(loop))


def as_while(loop: For, divergence: Divergence) -> Body:
    """A loop with a counter of its own, since only a `while` can go on until the last thread is done."""
    counter = Load(Buffer(f"next_{loop.var.name}", (), loop.var.dtype, "local"), ())
    stop = Var("stop", loop.var.dtype)
    divergence.varying.update((counter.buffer, stop, loop.var))
    test = exit_test(loop)
    flags = conjuncts(test.condition) if test else ()
    iteration = (Let(loop.var, counter), Store(counter.buffer, (), loop.var + 1), *(test or loop).body)
    statements = (
        Alloc(counter.buffer),
        Store(counter.buffer, (), loop.start),
        Let(stop, loop.stop),
        While(all_of([counter < stop, *flags]), iteration),
    )
    return adopt(statements, loop.origin)


def in_lockstep(loop: While, divergence: Divergence, enters: Expr = TRUE) -> Body:
    """The loop with every thread of the block in each iteration, where those that have finished only watch.

    while i < n:              active = i < n
        ...           ->      T.sync_any(any_active, active)
                              while any_active:
                                  if active:
                                      ...
                                      active = i < n
                                  T.sync_any(any_active, active)
    """
    active = Load(Buffer("active", (), "bool", "local"), ())
    any_active = Load(Buffer("any_active", (), "bool", "local"), ())
    divergence.varying.add(active.buffer)
    vote = SyncAny(Region.whole(any_active.buffer), active)
    first_test = loop.condition if enters == TRUE else Binary("and", enters, loop.condition)
    iteration = If(active, (*loop.body, Store(active.buffer, (), loop.condition)))
    remark(loop, "Threads leave this loop at different times, but it needs barriers. So they vote on when all go on.")
    statements = (
        Alloc(active.buffer),
        Alloc(any_active.buffer),
        Store(active.buffer, (), first_test),
        vote,
        replace(loop, condition=any_active, body=(iteration, vote)),
    )
    return adopt(statements, loop.origin)


def _guard(condition: Expr, stmt: Stmt) -> Stmt:
    """`stmt` under a branch of its own. A name must stay visible, so if-conversion guards its value instead."""
    if isinstance(stmt, Let) and (find(stmt.value, Load) or may_divide_by_zero(stmt.value)):
        return replace(stmt, value=Select(condition, stmt.value, Const(0, stmt.var.dtype)))
    return stmt if isinstance(stmt, Let | Alloc) else If(condition, (stmt,))


def rejoined(body: Body) -> Body:
    """Neighbouring parts of a split branch, where no barrier came between them, as one again."""
    joined: list[Stmt] = []
    for stmt in body:
        match joined[-1:], stmt:
            case [If(test, first, ()) as branch], If(same, second, ()) if same is test and not find(test, Load):
                joined[-1] = replace(branch, body=first + second)
            case _:
                joined.append(stmt)
    return tuple(joined)
