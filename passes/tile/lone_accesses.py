"""Fragments that are used outside any tile operator or parallel loop, as in `total[0] += x`.

Every thread runs such a line, so every thread must be able to reach the element. A few numbers that all threads
agree on are simply kept in every thread. Anything else moves to shared memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from workbench.ir.analysis.divergence import Divergence
from workbench.ir.analysis.effects import Access, conditions_around, own_accesses, written_buffers
from workbench.ir.analysis.updates import updates_in
from workbench.ir.analysis.warps import threads_under
from workbench.ir.control_flow import controls, exhaustive, is_loop
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Node
from workbench.ir.instructions import Instruction
from workbench.ir.rewrite import bodies, exchange, find, rewrite, statements
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Parallel, Stmt
from workbench.passes.notes import at_line, remark
from workbench.passes.tile.operator import Collective, Operator, Site
from workbench.passes.tile.thread_ranges import users_by_threads

MAX_REPLICATED = 16


def lone_accesses(body: Body, around: tuple[Node, ...] = ()) -> Iterator[tuple[Access, tuple[Node, ...]]]:
    """Each access to a fragment outside any collective, with the conditions and loop bounds around it."""
    for stmt in exhaustive(body):
        if isinstance(stmt, Parallel):
            continue
        operands = [id(region) for region, _ in stmt.operands()] if isinstance(stmt, Operator) else []
        for use in own_accesses(stmt):
            if use.buffer.scope == "fragment" and id(use.region) not in operands:
                yield use, around
        for inner in bodies(stmt):
            yield from lone_accesses(inner, around + controls(stmt))


def share_scattered_fragments(kernel: Kernel, site: Site) -> Kernel:
    """Moves to shared memory each fragment that no layout could put within reach of all the threads that use it."""
    moved: dict[Buffer, Buffer] = {}
    for buffer, ranges in users_by_threads(kernel, site).items():
        if len(ranges) > 1:
            moved[buffer] = replace(buffer, scope="shared")
            remark(kernel, f"Different ranges of threads use `{buffer.name}`, so it moves to shared memory.")
    uses = list(lone_accesses(kernel.body))
    if not uses and not moved:
        return kernel
    for buffer in dict.fromkeys(use.buffer for use, _ in uses if use.buffer not in moved):
        if loop := _loop_decided_by(buffer, kernel):
            moved[buffer] = replace(buffer, scope="shared")
            which = f"loop `{loop.var.name}`" if isinstance(loop, For) else "this loop"
            remark(
                loop,
                f"`{buffer.name}` decides how often {which} runs, and all threads must agree on that "
                "to meet at its barriers. So it moves to shared memory, where they all read the same number.",
            )
    divergence = Divergence(kernel)
    for use, around in uses:
        buffer = use.buffer
        if isinstance(use.stmt, Instruction) and any(region is use.region for region, _ in use.stmt.operands()):
            raise Error(f"T.{use.stmt.name} cannot take the fragment `{buffer.name}`.", span=use.stmt.span)
        threads_agree = not divergence.varies((use.stmt, *around) if use.writes else use.region)
        pinned = site.fragment(buffer)
        is_replicated = pinned.is_everywhere if pinned else math.prod(buffer.static_shape) <= MAX_REPLICATED
        if not (threads_agree and is_replicated) and buffer not in moved:
            moved[buffer] = replace(buffer, scope="shared")
            remark(
                use.stmt,
                f"Any thread may need any element of `{buffer.name}`{at_line(use.stmt)}, and cannot reach another's "
                "registers, so it moves to shared memory.",
            )

    def move(node: Node) -> Node | None:
        if isinstance(node, Alloc) and node.layout and node.buffer in moved.values():
            remark(node, f"Shared memory has no threads, so the layout that was given to `{node.buffer.name}` is gone.")
            return replace(node, layout=None)
        return moved.get(node) if isinstance(node, Buffer) else None

    return _counting_once(rewrite(kernel, move), set(moved.values()))


def _counting_once(kernel: Kernel, moved: set[Buffer]) -> Kernel:
    """Leaves each `count[0] += 1` on a moved fragment to one thread, so that it still adds 1 for the whole block."""
    for update in updates_in(kernel) if moved else ():
        store = update.write
        if update.is_uniform and update.is_counter and store.buffer in moved:
            first = int(threads_under(store.conditions, kernel).argmax())
            kernel = exchange(kernel, store.stmt, If(kernel.thread_index.equals(first), (store.stmt,)))
    return kernel


def _loop_decided_by(fragment: Buffer, kernel: Kernel) -> Stmt | None:
    """A loop that may need barriers, and whose bounds or enclosing conditions depend on the fragment."""
    influence = Divergence(kernel, [fragment])
    for loop in filter(is_loop, exhaustive(statements(kernel.body))):
        deciders = *controls(loop), *conditions_around(loop, kernel.body)
        if influence.varies(deciders) and _may_need_barriers(loop, kernel):
            return loop
    return None


def _may_need_barriers(loop: Stmt, kernel: Kernel) -> bool:
    is_one_iteration = any(each is loop for parallel in find(kernel, Parallel) for each in statements(parallel))
    writes_memory = any(buffer.scope in ("global", "shared") for buffer in written_buffers((loop,)))
    has_collectives = any(isinstance(stmt, Collective) for stmt in statements(loop))
    return (writes_memory or has_collectives) and not is_one_iteration
