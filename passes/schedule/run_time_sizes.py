"""Shape specialization: turning a program for all sizes into one for given sizes.

`(o * 4 + i) // m` is beyond isl while `m` is unknown, so `compute_at` can only put a box around what an iteration
needs. With `m = 7` it is affine, and the footprint is exact. So a trace compiles again for each shape.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from workbench.ir.arith.simplify import proves, simplify
from workbench.ir.expr import Buffer, Const, Node, Var
from workbench.ir.ops.intrinsics import Specialize
from workbench.ir.origin import descend
from workbench.ir.rewrite import Tree, names, substitute, variables
from workbench.ir.stmt import Body, Schedule, Stmt
from workbench.passes.schedule.stages import pending, without

_SMALL = (5, 7, 6, 3, 4)


def with_sizes(tree: Tree, values: Mapping[Var, Const]) -> Tree:
    """`tree` with numbers for some sizes, in its formulas and in the shapes of its tensors."""
    changes: dict[Any, Node] = dict(values)
    for buffer in _buffers(tree):
        if variables(buffer.shape) & values.keys():
            changes[buffer] = replace(buffer, shape=simplify(substitute(buffer.shape, values)))
    return simplify(substitute(tree, changes))


def asking_for_sizes(schedule: Schedule, cause: Stmt) -> Schedule:
    """Adds a `Specialize` note, which asks for another compile once a call has given the sizes."""
    return replace(schedule, body=(*schedule.body, Specialize(origin=descend(cause.origin))))


def with_request_outside(schedule: Schedule) -> Schedule | Body:
    """Moves any `Specialize` note out to the host function, where it outlives the schedule."""
    requests = pending(schedule, Specialize)
    return (requests[0], without(schedule, *requests)) if requests else schedule


def example_sizes(schedule: Schedule, sizes: Iterable[Var]) -> dict[Var, Const]:
    """Small sizes to draw a picture at, which leave every tensor some elements. Empty if none is found."""
    extents = [extent for buffer in _buffers(schedule) for extent in buffer.shape]
    for margin in (0, 8, 64, 1024):
        values = {size: Const(_SMALL[at % len(_SMALL)] + margin) for at, size in enumerate(sizes)}
        if all(proves(substitute(extent, values) >= 1, {}) for extent in extents):
            return values
    return {}


def example_caption(example: Mapping[Var, Const]) -> str:
    """A sentence that gives the sizes at which a step's picture is drawn."""
    settings = ", ".join(f"`{size.name} = {value}`" for size, value in example.items())
    return f" The picture is for {settings}." if example else ""


def _buffers(tree: Tree) -> list[Buffer]:
    return [name for name in names(tree) if isinstance(name, Buffer)]
