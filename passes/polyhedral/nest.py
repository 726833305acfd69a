"""A stage's loop nest, taken apart so that its loops can be rearranged."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.simplify import simplify
from workbench.ir.errors import Error
from workbench.ir.expr import TRUE, ZERO, Buffer, Const, Expr, Load, Var, all_of, conjuncts
from workbench.ir.ops.reduction import Accumulate
from workbench.ir.origin import Origin, descend
from workbench.ir.rewrite import find, names, substitute
from workbench.ir.stmt import Alloc, Body, For, If, Stmt, Store


@dataclass(frozen=True)
class Nest:
    """Loops that start at 0, a guard that picks the stage's points out of them, and the work at each point.

    That work is a store for each output, or one `Accumulate`. However the loops are rearranged,
    `coordinates` gives the values that the original ones would have.
    """

    loops: tuple[For, ...]
    guard: Expr
    body: Body
    coordinates: tuple[Expr, ...] = ()

    @staticmethod
    def of(stmt: Stmt) -> Nest:
        if nest := as_nest((stmt,)):
            return nest
        raise Error("A stage must be nested loops around its stores, or around one T.accumulate.", span=stmt.span)

    @property
    def reduction(self) -> Accumulate | None:
        return self.body[0] if isinstance(self.body[0], Accumulate) else None

    @property
    def values(self) -> tuple[Expr, ...]:
        """What one point stores in each of the targets, or adds to it."""
        return self.reduction.values if self.reduction else tuple(store.value for store in find(self.body, Store))

    @functools.cached_property
    def inputs(self) -> frozenset[Buffer]:
        """The tensors that it reads, apart from a reduction's own totals."""
        places = (index for target in self.targets for index in target.indices)
        mentioned = names((self.guard, *self.values, *places, *self.loops))
        return frozenset(name for name in mentioned if isinstance(name, Buffer))

    @functools.cached_property
    def targets(self) -> tuple[Load, ...]:
        """The elements that one point writes."""
        stores = find(self.body, Store)
        return self.reduction.totals if self.reduction else tuple(Load(each.buffer, each.indices) for each in stores)

    @property
    def buffer(self) -> Buffer:
        return self.targets[0].buffer

    @property
    def buffers(self) -> list[Buffer]:
        return [target.buffer for target in self.targets]

    @property
    def vars(self) -> list[Var]:
        return [loop.var for loop in self.loops]

    def allocs_in(self, tree: Stmt) -> list[Alloc]:
        """The allocations of its buffers. A buffer that has none is an argument."""
        return [alloc for alloc in find(tree, Alloc) if alloc.buffer in self.buffers]

    def position(self, var: Var) -> int:
        if var not in self.vars:
            raise missing_loop(var, self.vars)
        return self.vars.index(var)

    def extent(self, var: Var) -> Expr:
        return self.loops[self.position(var)].stop

    def where(self, *conditions: Expr) -> Nest:
        return replace(self, guard=all_of([*conjuncts(self.guard), *conditions]))

    def substituted(self, values: Mapping[Var, Expr]) -> Nest:
        loops = tuple(replace(loop, stop=substitute(loop.stop, values)) for loop in self.loops)
        guard, body = substitute(self.guard, values), substitute(self.body, values)
        return Nest(loops, guard, body, substitute(self.coordinates, values))

    def simplified(self, ranges: Ranges) -> Nest:
        return replace(self, guard=simplify(self.guard, ranges), body=simplify(self.body, ranges))

    def folded(self) -> Nest:
        """With the arithmetic on constants done, in its limits and coordinates too."""
        return Nest(simplify(self.loops), simplify(self.guard), simplify(self.body), simplify(self.coordinates))

    def stmts(self) -> Body:
        inner = self.body if self.guard == TRUE else (If(self.guard, self.body, origin=descend(self.body[0].origin)),)
        for loop in reversed(self.loops):
            inner = (replace(loop, body=inner),)
        return inner

    def stmt(self) -> Stmt:
        inner = self.stmts()
        return inner[0] if len(inner) == 1 else If(TRUE, inner, origin=descend(inner[0].origin))


def empty_loop(var: Var, extent: Expr, origin: Origin | None) -> For:
    """A loop as a `Nest` keeps it, without a body."""
    return For(var, ZERO, extent, (), origin=origin)


def as_nest(body: Body) -> Nest | None:
    """The statements as a `Nest`, or None if they are not one stage."""
    match body:
        case (For(var, Const(int(start)), _, inner) as loop,) if start >= 0 and (nest := as_nest(inner)):
            nest = nest.where(var >= start) if start else nest
            loops = (replace(loop, start=ZERO, body=()), *nest.loops)
            return replace(nest, loops=loops, coordinates=(var, *nest.coordinates))
        case (If(condition, inner, ()),) if (nest := as_nest(inner)) and not nest.loops:
            return replace(nest, guard=all_of([*conjuncts(condition), *conjuncts(nest.guard)]))
        case (Accumulate(),):
            return Nest((), TRUE, body)
    return Nest((), TRUE, body) if body and all(isinstance(stmt, Store) for stmt in body) else None


def missing_loop(var: Var, existing: Sequence[Var] = ()) -> Error:
    return Error(
        f"There is no loop `{var.name}` here: it was split or fused away, or belongs to another stage.",
        f"one of {', '.join(each.name for each in existing)}." if existing else "",
    )
