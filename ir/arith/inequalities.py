"""Comparisons of indices in one normal form: a sum that is at most zero."""

from __future__ import annotations

from workbench.ir.arith.linear import Linear
from workbench.ir.expr import Binary, Expr, Load
from workbench.ir.rewrite import find


def excess(condition: Expr) -> Linear | None:
    """The sum that is at most zero exactly when the condition holds: `i - n + 1` for `i < n`.

    None unless the condition orders two indices, and reads no memory.
    """
    match condition:
        case Binary("<" | "<=" | ">" | ">=" as op, left, right) if left.dtype == "int32" and not find(condition, Load):
            return (Linear.of(left) - Linear.of(right)) * (1 if "<" in op else -1) + Linear({}, int("=" not in op))
    return None


def negated(total: Linear) -> Linear:
    """The sum that is at most zero exactly when `total` is not."""
    return Linear({}, 1) - total


def at_most_zero(total: Linear) -> Expr:
    """The inverse of `excess`, with no minus sign on either side."""
    added = Linear({atom: factor for atom, factor in total.terms.items() if factor > 0})
    if not added.terms:
        return (Linear(total.terms) * -1).expr() >= total.constant
    return added.expr() < (added - total + Linear({}, 1)).expr()
