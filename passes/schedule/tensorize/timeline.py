"""Which of an intrinsic's statements runs at which iteration, read off the loops that the pass made."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.ir.arith.tables import tabulate
from workbench.ir.expr import Var
from workbench.ir.ops.intrinsics import IntrinsicPart
from workbench.ir.rewrite import bodies, find
from workbench.ir.stmt import Body, For, If
from workbench.passes.schedule.tensorize.emit import Emission
from workbench.passes.schedule.tensorize.match import Match

EXAMPLE_SIZE = 256
"""Stands in for a size that is known only at run time."""


@dataclass(frozen=True)
class CallTimeline:
    """A step's figure: a function's body, just after one use of an intrinsic has been put into it."""

    body: Body
    sizes: tuple[Var, ...]
    match: Match
    emission: Emission


@dataclass(frozen=True)
class TimedCall:
    statement: str
    loops: dict[Var, int]
    """The iteration of each loop around it."""
    region: IntrinsicPart


def calls_in_order(calls: CallTimeline) -> Iterator[TimedCall]:
    origins, originals = calls.emission.origins, calls.emission.originals

    def visit(body: Body, loops: dict[Var, int]) -> Iterator[TimedCall]:
        known = dict.fromkeys(calls.sizes, EXAMPLE_SIZE) | loops
        for stmt in body:
            match stmt:
                case IntrinsicPart(part=part) if stmt.origin in origins:
                    yield TimedCall(part, {originals.get(var, var): n for var, n in loops.items()}, stmt)
                case _ if not any(each.origin in origins for each in find(stmt, IntrinsicPart)):
                    pass
                case For(var, start, stop, inner):
                    for iteration in range(tabulate(start, known), tabulate(stop, known)):
                        yield from visit(inner, loops | {var: iteration})
                case If(condition, then, otherwise):
                    yield from visit(then if tabulate(condition, known) else otherwise, loops)
                case _:
                    yield from visit(bodies(stmt)[0], loops)

    return visit(calls.body, {})
