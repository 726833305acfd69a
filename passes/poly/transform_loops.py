from __future__ import annotations

import math
from dataclasses import dataclass, replace

import islpy as isl

from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.arith.simplify import ceildiv, simplify
from workbench.ir.directives import ComputeAt, Fuse, LoopTransform, Reorder, Split, Tile
from workbench.ir.errors import Error, located
from workbench.ir.expr import TRUE, Const, Expr, Var, all_of, conjuncts, constant, unravel
from workbench.ir.origin import descend
from workbench.ir.rewrite import exchange, find, substitute
from workbench.ir.stmt import Schedule, Stmt, loop
from workbench.ir.text.printer import headline
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.poly.isl_bridge import Translator, bounded_effort, trips
from workbench.passes.poly.nest import Nest, directives_on, stages_of


@dataclass(frozen=True)
class LoopOrder:
    """A step's figure: when each point of a stage runs, as a map from loop coordinates to the point."""

    points: isl.Map
    axes: tuple[str, ...]
    outer_loops: int
    """How many loops select a tile."""


@block_pass("stages", "schedule")
def transform_loops(schedule: Schedule, context: Context) -> Schedule:
    """Split, tile, fuse and reorder loops. The same points are computed, in another order.

    Each directive is a change of coordinates. The old index becomes a formula in the new ones,
    and where the pieces do not divide the loop, a guard skips the points past its end:

        for x in range(70):      ->      for xo in range(3):
            out[x] = ...                     for xi in range(32):
                                                 if xo * 32 + xi < 70:
                                                     out[xo * 32 + xi] = ...

    A stage's points do not depend on each other, so every order gives the same result.
    """
    attached = {directive.producer for directive in find(schedule, ComputeAt)}
    for stage in stages_of(schedule):
        nest = Nest.of(stage)
        if nest.buffer not in attached:
            schedule = apply_transforms(schedule, stage, context)
        elif any(isinstance(directive, LoopTransform) for directive in directives_on(nest, schedule)):
            remark(stage, f"The loops of `{nest.buffer.name}` wait for compute_at, which decides how long they are.")
    return schedule


def apply_transforms(schedule: Schedule, stage: Stmt, context: Context) -> Schedule:
    """Consume the loop transforms of one stage, a step for each."""
    nest = Nest.of(stage)
    axes, around = tuple(var.name for var in nest.vars), ranges_of(schedule, context.sizes)
    for directive in directives_on(nest, schedule):
        if isinstance(directive, LoopTransform):
            with located(directive.span):
                nest, why = _transformed(nest, directive)
            ranges = around | ranges_of(nest.stmt(), context.sizes)
            nest = replace(nest, guard=simplify(nest.guard, ranges), store=simplify(nest.store, ranges))
            old, stage = stage, nest.stmt()
            schedule = exchange(exchange(schedule, old, stage), directive, ())
            if nest.guard != TRUE:
                why += f" The loops overshoot the stage, so a guard keeps `{nest.guard}`."
            step(directive, headline(directive), why, result=schedule, figure=_order(nest, axes, directive, ranges))
    return schedule


def _transformed(nest: Nest, directive: LoopTransform) -> tuple[Nest, str]:
    match directive:
        case Split(var, factor, nparts, results=(outer, inner)):
            nest = _split(nest, directive, var, outer, inner, factor, nparts)
            return nest, f"`{var.name}` is cut into {_extent(nest, outer)} pieces of {_extent(nest, inner)}."
        case Tile(rows, columns, height, width, results=(row_outer, column_outer, row_inner, column_inner)):
            nest = _split(nest, directive, rows, row_outer, row_inner, height)
            nest = _reorder(_split(nest, directive, columns, column_outer, column_inner, width), directive.results)
            count = f"{_extent(nest, row_outer)} × {_extent(nest, column_outer)}"
            return (
                nest,
                f"`{nest.buffer.name}` is cut into {count} tiles of {height} × {width}, each finished before the next.",
            )
        case Fuse(order, results=(fused,)):
            nest = _fuse(nest, directive, order, fused)
            return nest, f"One loop of {_extent(nest, fused)} trips visits the same points in the same order."
        case Reorder(order):
            nest = _reorder(nest, order)
            return nest, f"The loops now nest as {', '.join(f'`{var.name}`' for var in nest.vars)}."
    raise Error(f"No pass applies T.{directive.name}.")


def _extent(nest: Nest, var: Var) -> Expr:
    return nest.loops[nest.position(var)].stop


def _split(
    nest: Nest, cause: Stmt, var: Var, outer: Var, inner: Var, factor: int | None, nparts: int | None = None
) -> Nest:
    extent = _extent(nest, var)
    if nparts:
        factor = -(-constant(extent, "The extent of a loop that is split by nparts") // nparts)
    assert factor
    index = outer * factor + inner
    guarded = replace(nest, guard=all_of([*conjuncts(nest.guard), var < extent]))
    extents = {outer: Const(nparts) if nparts else ceildiv(extent, factor), inner: Const(factor)}
    return _replace_loops(guarded, cause, {var: index}, extents)


def _fuse(nest: Nest, cause: Stmt, order: tuple[Var, ...], fused: Var) -> Nest:
    first = nest.position(order[0])
    if [nest.position(var) for var in order] != list(range(first, first + len(order))):
        names = ", ".join(var.name for var in nest.vars)
        raise Error(f"Only directly nested loops can be fused, outermost first. Here they nest as {names}.", "reorder.")
    inner = tuple(constant(_extent(nest, var), "The extent of an inner fused loop") for var in order[1:])
    outer = _extent(nest, order[0])
    extent = Const(outer.value * math.prod(inner)) if isinstance(outer, Const) else outer * math.prod(inner)
    return _replace_loops(nest, cause, dict(zip(order, unravel(fused, (0, *inner)), strict=True)), {fused: extent})


def _replace_loops(nest: Nest, cause: Stmt, old: dict[Var, Expr], new: dict[Var, Expr]) -> Nest:
    """Put the `new` loops, with their extents, in the place of the neighbouring `old` ones, with their formulas."""
    first = nest.position(next(iter(old)))
    origins = [each.origin for each in nest.loops[first : first + len(old)]]
    made = [replace(loop(var, extent, ()), origin=descend(cause.origin, *origins)) for var, extent in new.items()]
    loops = (*nest.loops[:first], *made, *nest.loops[first + len(old) :])
    if math.prod(extent.value for extent in new.values() if isinstance(extent, Const)) >= 2**31:
        raise Error("These loops would count past 2**31.", "fusing fewer loops, or a smaller factor.")
    return Nest(loops, substitute(nest.guard, old), substitute(nest.store, old))


def _reorder(nest: Nest, order: tuple[Var, ...]) -> Nest:
    positions = [nest.position(var) for var in order]
    moved = dict(zip(sorted(positions), positions, strict=True))
    return replace(nest, loops=tuple(nest.loops[moved.get(at, at)] for at in range(len(nest.loops))))


def _order(nest: Nest, axes: tuple[str, ...], directive: LoopTransform, ranges: Ranges) -> LoopOrder:
    conditions = [*trips(nest.loops), nest.guard]
    outside = [var for var in dict.fromkeys(find(tuple(conditions), Var)) if var not in nest.vars]
    for var in outside:  # sizes, and the loops around a stage that compute_at has moved
        low, high = ranges[var]
        conditions += [var >= int(low), var < int(high) + 1] if math.isfinite(high) else [var >= int(low)]
    with bounded_effort():
        points = Translator(outside).map("", nest.vars, nest.buffer.name, nest.store.indices, conditions)
    outer_half = directive.results[: len(directive.results) // 2]
    return LoopOrder(points, axes, nest.position(outer_half[-1]) + 1 if outer_half else 1)
