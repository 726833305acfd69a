"""Each loop transform, as a change of coordinates in a `Nest`."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import replace

from workbench.ir.arith.simplify import chunk_count, simplify
from workbench.ir.errors import Error
from workbench.ir.expr import ONE, ZERO, Const, Expr, Var
from workbench.ir.ops.directives import Fuse, LoopTransform, Reorder, Skew, Split, Tile
from workbench.ir.origin import descend
from workbench.ir.rewrite import variables
from workbench.ir.stmt import Stmt
from workbench.passes.polyhedral.nest import Nest, empty_loop


def transformed(nest: Nest, directive: LoopTransform) -> tuple[Nest, str]:
    """The nest after one directive, and a sentence on what happened."""
    match directive:
        case Split(var, factor, nparts, results=(outer, inner)):
            nest = _split(nest, directive, var, outer, inner, factor, nparts)
            why = f"`{var.name}` is cut into {nest.extent(outer)} pieces of {nest.extent(inner)}."
        case Tile(rows, columns, height, width, results=(row_outer, column_outer, row_inner, column_inner)):
            nest = _split(nest, directive, rows, row_outer, row_inner, height)
            nest = _reorder(_split(nest, directive, columns, column_outer, column_inner, width), directive.results)
            count = f"{nest.extent(row_outer)} × {nest.extent(column_outer)}"
            tiles = f"{count} tiles of {height} × {width}"
            why = f"`{nest.buffer.name}` is cut into {tiles}, each finished before the next."
        case Fuse(order, results=(fused,)):
            nest = _fuse(nest, directive, order, fused)
            why = f"One loop of {nest.extent(fused)} iterations visits the same points in the same order."
        case Reorder(order):
            nest = _reorder(nest, order)
            why = f"The loops now nest as {', '.join(f'`{var.name}`' for var in nest.vars)}."
        case Skew(outer, inner, factor, results=(skewed,)):
            nest = _skew(nest, directive, outer, inner, factor, skewed)
            why = (
                f"Each iteration of `{outer.name}` is shifted by {factor} along `{inner.name}`. The order is the "
                f"same, but one value of `{skewed.name}` now names a diagonal."
            )
        case _:
            raise Error(f"No pass applies T.{directive.name}.")
    for at, each in enumerate(nest.loops):
        if later := next((var for var in nest.vars[at:] if var in variables(each.stop)), None):
            raise Error(f"The length of loop `{each.var.name}` depends on `{later.name}`, so it must stay inside it.")
    return nest, why


def _split(
    nest: Nest, cause: Stmt, var: Var, outer: Var, inner: Var, factor: int | None, nparts: int | None = None
) -> Nest:
    extent = nest.extent(var)
    if nparts:
        extents = {outer: Const(nparts), inner: chunk_count(extent, nparts)}
    else:
        assert factor
        extents = {outer: chunk_count(extent, factor), inner: Const(factor)}
    return _replace_loops(nest.where(var < extent), cause, {var: outer * extents[inner] + inner}, extents)


def _fuse(nest: Nest, cause: Stmt, order: tuple[Var, ...], fused: Var) -> Nest:
    first = nest.position(order[0])
    if [nest.position(var) for var in order] != list(range(first, first + len(order))):
        names = ", ".join(var.name for var in nest.vars)
        raise Error(f"Only directly nested loops can be fused, outermost first. Here they nest as {names}.", "reorder.")
    extents = [nest.extent(var) for var in order]
    _check_countable(extents)
    if needed := next((var for var in order if var in variables(tuple(extents))), None):
        raise Error(f"These loops cannot be fused, because the length of one depends on `{needed.name}`.")
    digits = {}  # the old indices are the digits of the fused one, in a mixed radix
    for at, var in enumerate(order):
        digit = fused // _product(extents[at + 1 :])
        digits[var] = digit % extents[at] if at else digit
    return _replace_loops(nest, cause, digits, {fused: _product(extents)})


def _skew(nest: Nest, cause: Stmt, outer: Var, inner: Var, factor: int, skewed: Var) -> Nest:
    if nest.position(outer) > nest.position(inner):
        raise Error(f"skew takes the outer loop first, but `{outer.name}` lies inside `{inner.name}`.", "reorder.")
    extent, last = nest.extent(inner), nest.extent(outer) - 1
    shift = (outer if factor > 0 else last - outer) * abs(factor)
    _check_countable([nest.extent(outer), Const(abs(factor))])
    longer = simplify(extent + last * abs(factor))
    return _replace_loops(nest.where(inner >= ZERO, inner < extent), cause, {inner: skewed - shift}, {skewed: longer})


def _product(extents: list[Expr]) -> Expr:
    return simplify(functools.reduce(operator.mul, extents, ONE))


def _check_countable(extents: list[Expr]) -> None:
    if math.prod(extent.value for extent in extents if isinstance(extent, Const)) >= 2**31:
        raise Error("These loops would count past 2**31.", "fusing fewer loops, or a smaller factor.")


def _replace_loops(nest: Nest, cause: Stmt, old: dict[Var, Expr], new: dict[Var, Expr]) -> Nest:
    """Put the `new` loops, with their extents, in the place of the neighbouring `old` ones, with their formulas."""
    _check_countable(list(new.values()))
    first = nest.position(next(iter(old)))
    origins = [each.origin for each in nest.loops[first : first + len(old)]]
    made = [empty_loop(var, extent, descend(cause.origin, *origins)) for var, extent in new.items()]
    return replace(nest, loops=(*nest.loops[:first], *made, *nest.loops[first + len(old) :])).substituted(old)


def _reorder(nest: Nest, order: tuple[Var, ...]) -> Nest:
    positions = [nest.position(var) for var in order]
    moved = dict(zip(sorted(positions), positions, strict=True))
    return replace(nest, loops=tuple(nest.loops[moved.get(at, at)] for at in range(len(nest.loops))))
