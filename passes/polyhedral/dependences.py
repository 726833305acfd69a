"""Exact dependences: which runs of two accesses touch one element.

Give the second access its own copy of every loop variable, and equate the indices. For
`A[i, j] = A[i - 1, j + 2] + 1`, the write and the read meet at

    { [i, j] -> [i', j'] : i = i' - 1 and j = j' + 2 }

A schedule is right if it keeps each such pair in order, however it arranges everything else.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from workbench.ir.analysis.effects import Access, accesses, own_accesses
from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import FALSE, TRUE, Binary, Buffer, Const, Expr, Load, Var, all_of
from workbench.ir.ops.reduction import Accumulate
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.stmt import Body
from workbench.passes.polyhedral.isl_bridge import Translator, bounded_effort, iterations, limits


@dataclass(frozen=True)
class Violation:
    """A refusal's figure: the arrows from each point to those that must run after it, and the one that would flip.

    `before` and `after` map loop coordinates to points. They are None where a mark, and no new order, is at fault.
    """

    dependences: isl.Map
    source: tuple[int, ...]
    sink: tuple[int, ...]
    axes: tuple[str, ...]
    sizes: dict[str, int]
    before: isl.Map | None = None
    after: isl.Map | None = None


@dataclass(frozen=True)
class Witness:
    """One run of each access of a pair. If not `certain`, their meeting only could not be ruled out."""

    pair: Pair
    first: dict[Var, int]
    second: dict[Var, int]
    certain: bool

    def __str__(self) -> str:
        one, other = self.pair.first, self.pair.second
        if not self.certain:
            return f"an index into `{one.buffer.name}` is not affine, so its dependences cannot be worked out"
        return (
            f"iteration {_iteration(one, self.first)} "
            f"{'writes' if one.writes else 'reads'} {element_at(one, self.first)}, "
            f"and iteration {_iteration(other, self.second)} {'writes' if other.writes else 'reads'} it"
        )

    def figure(self) -> Violation | None:
        """The arrow between the elements that the two iterations compute."""
        pair = self.pair
        ends = [next((a for a in own_accesses(use.stmt) if a.writes), None) for use in (pair.first, pair.second)]
        if not self.certain or not ends[0] or not ends[1] or ends[0].buffer is not ends[1].buffer:
            return None
        name, source, sink = ends[0].buffer.name, ends[0].region.starts, ends[1].region.starts
        translator = Translator(pair.outside)
        with bounded_effort():
            arrows = pair.relation(translator).apply_domain(translator.map("", pair.dims, name, source))
            arrows = arrows.apply_range(translator.map("", pair.twin_dims, name, substitute(sink, pair.twins)))
        if not translator.exact:
            return None
        axes = tuple(index.name if isinstance(index, Var) else f"axis{at}" for at, index in enumerate(source))
        sizes = {translator.names[var]: self.first[var] for var in pair.outside}
        return Violation(arrows, _values(source, self.first), _values(sink, self.second), axes, sizes)


class Pair:
    """Two accesses to one buffer. Variables that neither's loops bind, such as sizes, have one value for both."""

    def __init__(self, first: Access, second: Access, ranges: Ranges, outside: Iterable[Var]) -> None:
        self.first, self.second, self.ranges, self.outside = first, second, ranges, list(outside)
        self.dims = [loop.var for loop in first.loops]
        self.twins = {loop.var: Var(f"{loop.var.name}_next") for loop in second.loops}
        self.twin_dims = list(self.twins.values())
        self.common = [var for var in self.dims if var in self.twins]

    def same(self, loops: Iterable[Var]) -> Expr:
        return all_of([var.equals(self.twins[var]) for var in loops])

    def in_order(self, on_a_tie: bool = False) -> Expr:
        """The first access runs in an earlier iteration of the loops that the two share."""
        earlier: Expr = TRUE if on_a_tie else FALSE
        for var in reversed(self.common):
            earlier = Binary("or", var < self.twins[var], Binary("and", self.same([var]), earlier))
        return earlier

    def relation(self, translator: Translator, *conditions: Expr) -> isl.Map:
        first, second = self.first, self.second
        places = zip(first.region.starts, substitute(second.region.starts, self.twins), strict=False)
        meeting = [
            part
            for (one, other), length, other_length in zip(
                places, first.region.extents, second.region.extents, strict=False
            )
            if len(first.region.starts) == len(second.region.starts)
            for part in (one < other + other_length, other < one + length)
        ]
        theirs = substitute((*iterations(second.loops), *second.conditions), self.twins)
        known = [*limits(self.outside, self.ranges), *iterations(first.loops), *first.conditions, *theirs]
        return translator.relation("", self.dims, "", self.twin_dims, [*known, *meeting, *conditions])

    def witness(self, *conditions: Expr) -> Witness | None:
        """A meeting under these conditions, if there can be one."""
        translator = Translator(self.outside)
        with bounded_effort():
            return self.example(translator, self.relation(translator, *conditions))

    def example(self, translator: Translator, meetings: isl.Map) -> Witness | None:
        if meetings.is_empty():
            return None
        values = translator.example(meetings.wrap().flatten(), [*self.dims, *self.twin_dims])
        second = values | {var: values[twin] for var, twin in self.twins.items()}
        return Witness(self, values, second, translator.exact)


def pairs(uses: Sequence[Access], ranges: Ranges, outside: Iterable[Var]) -> Iterator[Pair]:
    """Every ordered pair of accesses whose order may matter. The terms of one reduction may come in any order."""
    by_buffer: dict[Buffer, list[Access]] = {}
    for use in uses:
        by_buffer.setdefault(use.buffer, []).append(use)
    for group in by_buffer.values():
        for first, second in itertools.product(sorted(group, key=lambda use: not use.writes), repeat=2):
            if not (first.writes or second.writes) or (first is second and isinstance(first.stmt, Accumulate)):
                continue
            if not (_is_renumbered(first) and _is_renumbered(second)):
                yield Pair(first, second, ranges, outside)


def _is_renumbered(use: Access) -> bool:
    """Is this a point's own element, after a fuse or split by a run-time size? isl cannot tell those apart."""
    loops = {loop.var for loop in use.loops}

    def is_by_size(node: Binary) -> bool:
        if node.op not in ("//", "%", "*") or isinstance(node.left, Const) or isinstance(node.right, Const):
            return False
        return not find(node, Load) and loops.isdisjoint(variables(node.right))

    if not any(map(is_by_size, find(use.region.starts, Binary))):
        return False
    return any(other.writes and other.region == use.region for other in own_accesses(use.stmt))


def first_witness(candidates: Iterable[Pair], condition: Callable[[Pair], Expr]) -> Witness | None:
    found = (pair.witness(wanted) for pair in candidates if (wanted := condition(pair)) != FALSE)
    return next(filter(None, found), None)


def early_read(body: Body, ranges: Ranges, outside: Iterable[Var]) -> Witness | None:
    """A read of an element that `body` is still to write."""
    uses = list(accesses(body))
    place = {id(use): at for at, use in enumerate(uses)}
    reads = (pair for pair in pairs(uses, ranges, outside) if not pair.first.writes)
    return first_witness(reads, lambda pair: pair.in_order(place[id(pair.first)] < place[id(pair.second)]))


def element_at(use: Access, values: Mapping[Var, int]) -> str:
    known = {var: Const(value, var.dtype) for var, value in values.items()}
    return f"{use.buffer.name}[{', '.join(map(str, simplify(substitute(use.region.starts, known))))}]"


def _values(indices: tuple[Expr, ...], values: Mapping[Var, int]) -> tuple[int, ...]:
    known = {var: Const(value, var.dtype) for var, value in values.items()}
    return tuple(int(index.value) for index in simplify(substitute(indices, known)) if isinstance(index, Const))


def _iteration(use: Access, values: Mapping[Var, int]) -> str:
    return f"({', '.join(f'{loop.var.name} = {values[loop.var]}' for loop in use.loops)})"
