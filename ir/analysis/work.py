"""How long a piece of code may run, without running it."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.linear import Linear
from workbench.ir.rewrite import bodies
from workbench.ir.stmt import For, Stmt


def statements_run(body: Sequence[Stmt], ranges: Ranges) -> float:
    """The most statements that one thread's run of `body` can take. Infinite if a loop has no known bound."""
    total = 0.0
    for stmt in body:
        inside = sum(statements_run(each, ranges) for each in bodies(stmt))
        iterations = Linear.of(stmt.stop - stmt.start).bounds(ranges).high if isinstance(stmt, For) else 1
        total += max(iterations, 1) * max(inside, 1)
    return total
