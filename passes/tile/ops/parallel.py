"""`T.Parallel`: which thread runs which iteration.

A thread can only reach its own registers. So a loop and the fragments that it touches must agree:
whoever runs iteration (i, j) has to hold every fragment element that this iteration uses.
If a fragment's layout is known, the loop follows it. Then the loop's other fragments follow the loop.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.bounds import ranges_of, upto
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.tables import fit_digits
from workbench.ir.effects import Access, accesses
from workbench.ir.errors import Error
from workbench.ir.expr import Expr, Load, Node, Var, all_of, inside, unravel
from workbench.ir.layout import REGISTER, THREAD, Fragment
from workbench.ir.rewrite import find, rewrite, substitute, variables
from workbench.ir.stmt import Body, Parallel, Store, guarded, loop
from workbench.passes.loops.simplify import tidy
from workbench.passes.loops.vectorize import VECTOR_BYTES, is_contiguous
from workbench.passes.notes import step
from workbench.passes.tile.figures import Picture
from workbench.passes.tile.operator import Level, Proposal, Site
from workbench.passes.tile.ownership import first_holder, register_of


def infer_layout(loop: Parallel, site: Site, level: Level) -> list[Proposal]:
    unknown = [use for use in fragment_uses(loop) if use.buffer not in site.layouts]
    if level is Level.STRICT or not unknown or not (choice := choose_layout(loop, site, level)):
        return []
    layout, because = choice
    proposals = {use.buffer: _implied(layout, loop, use) for use in reversed(unknown)}
    return [Proposal(buffer, implied, because) for buffer, implied in proposals.items() if implied]


def with_width(loop: Parallel, width: int | None, threads: int) -> Parallel:
    """The loop, with each thread made to take `width` neighbouring iterations at a time."""
    if width is None:
        return loop
    if type(width) is not int or width < 1:
        raise Error(f"coalesced_width must be a positive integer, not {width!r}.")
    return replace(loop, layout=Fragment.dealt(loop.extents, threads, width))


def fragment_uses(loop: Parallel) -> list[Access]:
    return [access for access in accesses(loop.body) if access.buffer.scope == "fragment"]


def choose_layout(loop: Parallel, site: Site, level: Level = Level.FREE) -> tuple[Fragment, str] | None:
    """The loop's own layout, and the reason for it."""
    if loop.layout:
        return loop.layout, "the loop's layout is given"
    uses = fragment_uses(loop)
    known = [(use, layout) for use in uses if (layout := site.fragment(use.buffer))]
    # Every copy of a written element must be updated, so a written fragment leads.
    known.sort(key=lambda pair: (-len(variables(pair[0].region)), not pair[0].writes, pair[1].copies.max()))
    for use, layout in known:
        spans_loop = variables(use.region) >= {
            var for var, extent in zip(loop.vars, loop.extents, strict=True) if extent > 1
        }
        if (spans_loop or level is Level.FREE) and (followed := _following(layout, use, loop)):
            return followed, f"each iteration must run on the thread that holds its element of `{use.buffer.name}`"
    if level is not Level.FREE:
        return None
    count, run = math.prod(loop.extents), _longest_run(loop, site)
    if uses and count < site.threads and site.threads % count == 0:
        copies = Fragment.of(loop.extents, site.threads, 1, unravel(THREAD % count, loop.extents))
        return copies, f"there are only {count} elements, so they are repeated until every thread has one"
    how = f"{run} neighbours at a time, enough for one wide access" if run > 1 else "one at a time"
    return Fragment.dealt(
        loop.extents, site.threads, run
    ), f"nothing constrains it, so elements are dealt out in order, {how}"


def _longest_run(loop: Parallel, site: Site) -> int:
    """How many neighbouring iterations a thread should take: as many as one access can serve."""
    if not loop.vars:
        return 1
    ranges, inner = ranges_of(loop, site.ranges), loop.vars[-1]
    moving = [a.region for a in accesses(loop.body) if a.buffer.scope != "local" and inner in variables(a.region)]
    run = VECTOR_BYTES // max((dtypes.size_of(region.buffer.dtype) for region in moving), default=VECTOR_BYTES)
    while run > 1 and not (
        loop.extents[-1] % run == 0
        and run * site.threads <= math.prod(loop.extents)
        and all(is_contiguous(region, inner, run, ranges) for region in moving)
    ):
        run //= 2
    return run


def _following(fragment: Fragment, use: Access, loop: Parallel) -> Fragment | None:
    """The loop layout under which `use` touches only the thread's own registers, if its indices are plain enough."""
    iteration: dict[Var, Expr] = {}
    conditions = [fragment.valid]
    for index, held in zip(map(Linear.of, use.region.starts), fragment.holds, strict=True):
        match list(index.terms.items()):
            case []:
                conditions.append(held.equals(index.constant))
            case [(Var() as var, 1 | -1 as sign)] if var in loop.vars and var not in iteration:
                iteration[var] = (held - index.constant) * sign
            case _:
                return None
    # A loop variable that the fragment ignores is run in full by each holder.
    extra = {var: extent for var, extent in zip(loop.vars, loop.extents, strict=True) if var not in iteration}
    repeats = math.prod(extra.values())
    slower = {REGISTER: REGISTER // repeats}
    iteration = {var: substitute(index, slower) for var, index in iteration.items()}
    iteration.update(zip(extra, unravel(REGISTER % repeats, tuple(extra.values())), strict=True))
    holds = tuple(iteration[var] for var in loop.vars)
    valid = all_of([*substitute(tuple(conditions), slower), *inside(holds, loop.extents)])
    layout = Fragment.of(loop.extents, fragment.threads, fragment.registers * repeats, holds, valid)
    return layout if layout.copies.all() else None


def _implied(layout: Fragment, loop: Parallel, use: Access) -> Fragment | None:
    """The layout that gives each thread the elements which its iterations touch, if those are all of them."""
    if not variables(use.region) <= set(loop.vars) or find(use.region, Load):
        return None
    holds, shape = (
        substitute(use.region.starts, dict(zip(loop.vars, layout.holds, strict=True))),
        use.buffer.static_shape,
    )
    wanted = replace(layout, shape=shape, holds=holds, valid=all_of([layout.valid, *inside(holds, shape)]))
    # Iterations that differ only in an index that the fragment lacks share one register.
    distinct = np.sort(np.unique(wanted.table, axis=1, return_index=True)[1])
    source = fit_digits(distinct, REGISTER)
    if source is None or not wanted.copies.all():
        return None
    *holds_, valid = substitute((*holds, wanted.valid), {REGISTER: source})
    return Fragment.of(shape, layout.threads, len(distinct), tuple(holds_), valid)


def lower(parallel: Parallel, site: Site, what: str = "T.Parallel", kind: str = "vectorized") -> Body:
    """One loop over the thread's share of the iterations, with each fragment element replaced by its register."""
    layout, because = choose_layout(parallel, site) or (None, "")
    assert layout
    if layout.threads != site.threads:
        raise Error(f"This loop's layout is for {layout.threads} threads, but the block has {site.threads}.")
    registers = {
        (*use.region.starts, use.buffer): register_of(use, parallel, layout, site) for use in fragment_uses(parallel)
    }
    only_once = first_holder(layout)

    def to_registers(node: Node) -> Node | Body | None:
        if isinstance(node, Load | Store) and node.buffer.scope == "fragment":
            return replace(node, buffer=site.registers[node.buffer], indices=(registers[(*node.indices, node.buffer)],))
        if isinstance(node, Store) and node.buffer.scope in ("shared", "global"):
            return guarded(only_once, (node,))
        return None

    slot = Var("r")
    body = substitute(rewrite(parallel.body, to_registers), dict(zip(parallel.vars, layout.holds, strict=True)))
    body = substitute(guarded(layout.valid, body), {THREAD: site.thread, REGISTER: slot})
    why = f"Each thread runs {layout.registers} of the {math.prod(parallel.extents)} iterations: {because}."
    step(parallel, f"Lower {what}", why, figure=Picture(f"iterations of {what}", layout))
    return tidy((loop(slot, layout.registers, body, kind),), {**site.ranges, slot: upto(layout.registers)})
