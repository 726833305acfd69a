"""What a program of instructions costs, read off its text. Every instruction costs 1."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

from workbench.ir.arith.bounds import bounds, ranges_of
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import Const
from workbench.ir.rewrite import bodies
from workbench.ir.stmt import Body, For, If
from workbench.ir.support.phrases import counted
from workbench.ir.vector import UnitInstruction

_UNBOUNDED = 2**31


@dataclass
class Cost:
    counts: Counter[str] = field(default_factory=Counter)
    is_exact: bool = True
    """If not, branches or loops of varying length may skip some of the instructions."""

    @staticmethod
    def of(body: Body) -> Cost:
        cost = Cost()
        ranges = ranges_of(body)

        def add(statements: Body, times: int, is_exact: bool) -> None:
            for stmt in statements:
                if isinstance(stmt, UnitInstruction):
                    cost.counts[stmt.name] += times
                    cost.is_exact &= is_exact
                iterations = simplify(stmt.stop - stmt.start) if isinstance(stmt, For) else Const(1)
                most = max(0, math.ceil(min(bounds(iterations, ranges).high, _UNBOUNDED)))
                for inner in bodies(stmt):
                    add(inner, times * most, is_exact and isinstance(iterations, Const) and not isinstance(stmt, If))

        add(body, 1, True)
        return cost

    def __str__(self) -> str:
        parts = ", ".join(f"{count} {name}" for name, count in self.counts.items())
        text = counted(self.counts.total(), "instruction") + (f" ({parts})" if parts else "")
        return text if self.is_exact else f"at most {text}"
