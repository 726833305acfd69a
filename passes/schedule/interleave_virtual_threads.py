from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from workbench.ir.analysis.effects import written_by
from workbench.ir.errors import located
from workbench.ir.expr import Buffer, Const, Node, Var, constant
from workbench.ir.ops.directives import VIRTUAL_THREAD, Bind
from workbench.ir.origin import descend
from workbench.ir.rewrite import bodies, exchange, find, statements, substitute, variables, walk
from workbench.ir.stmt import Alloc, Body, For, Pragma, Schedule, Stmt
from workbench.ir.text.printer import headline
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import step
from workbench.passes.schedule.stages import loop_of, pending, relocated


def _virtual(schedule: Schedule) -> list[Bind]:
    return [bind for bind in pending(schedule, Bind) if bind.axis == VIRTUAL_THREAD]


@block_pass("stages", when=lambda schedule: bool(_virtual(schedule)))
def interleave_virtual_threads(schedule: Schedule, context: Context) -> Schedule:
    """Let one thread do the work of several virtual ones, interleaved statement by statement.

    A thread then owns several small, strided tiles, so neighbouring threads still touch neighbouring
    elements. What all virtual threads would do alike, such as filling a shared tile, is done once.

        for v in range(2):                  p = T.alloc_local((2, 4))
            p = T.alloc_local((4,))         fill(s)
            fill(s)                  ->     for v in T.unroll(2): p[v, ...] = s[v * 32 + ...]
            p[...] = s[v * 32 + ...]        for v in T.unroll(2): use(p[v, ...])
            use(p[...])

    Known as thread coarsening, by loop distribution and array expansion. TVM calls it virtual thread injection.
    """
    while binds := _virtual(schedule):
        with located(binds[0].span):
            schedule = _interleave(schedule, binds[0])
    return schedule


def _interleave(schedule: Schedule, bind: Bind) -> Schedule:
    loop = loop_of(schedule, bind.loop)
    count = Const(constant(loop.stop, "The number of virtual threads"))
    parts = list(_parts(loop.body, loop.var))
    inner = {part.buffer for part in parts if isinstance(part, Alloc)}
    varying: set[Node] = {loop.var}
    # Find the buffers whose contents differ between virtual threads. Loop-carried values need a fixed point.
    for _ in parts:
        known = len(varying)
        for part in parts:
            if not varying.isdisjoint(node for node in walk(part) if isinstance(node, Var | Buffer)):
                varying.update(inner.intersection(written_by(part)))
        if len(varying) == known:
            break
    wider = {buffer: replace(buffer, shape=(count, *buffer.shape)) for buffer in inner if buffer in varying}

    def is_common(stmt: Stmt) -> bool:
        """Whether it writes only buffers that are the same for every virtual thread."""
        temporaries = inner | {alloc.buffer for alloc in find(stmt, Alloc)}
        return set(written_by(stmt)) <= temporaries - wider.keys()

    def distributed(body: Body) -> Iterator[Stmt]:
        """Puts a copy of the loop around each statement that the virtual threads cannot share."""
        for stmt in body:
            if isinstance(stmt, For | Pragma) and _holds_several(stmt, loop.var):
                yield replace(stmt, body=tuple(distributed(stmt.body)))
            elif isinstance(stmt, Alloc):
                yield relocated(stmt, wider)
            elif loop.var in variables(stmt) or not is_common(stmt):
                var = Var(loop.var.name)
                own = substitute(relocated(stmt, wider, lambda indices: (loop.var, *indices)), {loop.var: var})
                yield replace(loop, var=var, body=(own,), kind="unroll", origin=descend(bind.origin, loop.origin))
            else:
                yield stmt

    body = tuple(distributed(loop.body))
    schedule = exchange(schedule, loop, body if len(body) == 1 else Pragma(VIRTUAL_THREAD, body))
    rest = (stmt for stmt in schedule.body if stmt != bind)
    schedule = replace(schedule, body=tuple(stmt if bodies(stmt) else relocated(stmt, wider) for stmt in rest))
    names = ", ".join(sorted(f"`{buffer.name}`" for buffer in wider))
    why = f"The {count} iterations of `{loop.var.name}` take turns at each statement that depends on it."
    if names:
        why += f" Each has its own part of {names}."
    step(bind, headline(bind), why, result=schedule)
    return schedule


def _holds_several(stmt: For | Pragma, var: Var) -> bool:
    """Whether it holds several stages, as an allocation shows, and is the same loop for every virtual thread."""
    limits = (stmt.start, stmt.stop) if isinstance(stmt, For) else ()
    return var not in variables(limits) and any(isinstance(each, Alloc) for each in statements(stmt.body))


def _parts(body: Body, var: Var) -> Iterator[Stmt]:
    for stmt in body:
        if isinstance(stmt, For | Pragma) and _holds_several(stmt, var):
            yield from _parts(stmt.body, var)
        else:
            yield stmt
