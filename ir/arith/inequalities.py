"""Comparisons of indices in one normal form: a sum that is at most zero."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ir import dtypes
from workbench.ir.arith.bounds import ANYTHING, Interval, Ranges, may_overflow
from workbench.ir.arith.linear import Linear
from workbench.ir.expr import Binary, Const, Expr, Load, Unary, Var, conjuncts
from workbench.ir.rewrite import find

ORDERINGS = ("<", "<=", ">", ">=")


def excess(condition: Expr) -> Linear | None:
    """The sum that is at most zero exactly when the condition holds: `i - n + 1` for `i < n`.

    None unless the condition orders two indices, and reads no memory.
    """
    match condition:
        case Binary(op, left, right) if op in ORDERINGS and left.dtype == "int32" and not find(condition, Load):
            return ordering_as_sum(op, Binary("-", left, right))
    return None


def ordering_as_sum(op: str, difference: Expr) -> Linear:
    """The sum that is at most zero exactly when `difference op 0` holds."""
    total = Linear.of(difference) * (1 if op in ("<", "<=") else -1)
    return total + Linear({}, 1) if op in ("<", ">") else total


def may_wrap(expr: Expr, ranges: Ranges) -> bool:
    """Whether a sum or a product in it can overflow. Then its terms cannot be moved across a comparison."""
    steps = [each for each in find(expr, Binary) if each.op in ("+", "-", "*")]
    steps += [Binary("-", Const(0, each.dtype), each.operand) for each in find(expr, Unary) if each.op == "-"]
    return any(each.dtype in dtypes.INTEGERS and may_overflow(each, ranges) for each in steps)


def negated(total: Linear) -> Linear:
    """The sum that is at most zero exactly when `total` is not."""
    return Linear({}, 1) - total


def facts_in(conditions: Sequence[Expr]) -> list[Linear]:
    """Sums that are at most zero wherever all the conditions hold."""
    return [total for condition in conditions for part in conjuncts(condition) if (total := excess(part))]


def narrowed(ranges: Ranges, condition: Expr) -> Ranges:
    """The ranges inside `if condition:`, as far as it compares single variables with numbers."""
    for fact in facts_in([part for part in conjuncts(condition) if not may_wrap(part, ranges)]):
        match list(fact.terms.items()):
            case [(Var() as var, factor)] if ranges.get(var, ANYTHING) != ANYTHING:
                low, high = ranges[var]
                limit = -fact.constant // abs(factor)
                ends = Interval(low, min(high, limit)) if factor > 0 else Interval(max(low, -limit), high)
                ranges = {**ranges, var: ends} if ends.low <= ends.high else ranges
    return ranges


def eased(total: Linear, facts: Sequence[Linear]) -> Linear:
    """A sum that is no less than `total` where each of `facts` is at most zero, and often has fewer terms.

    Each fact is subtracted as often as it fits: `xo * 8 + xi - 16` turns `y * 17 + xo * 8 + xi` into `y * 17 + 16`.
    """
    for fact in facts:
        times = min((total.terms.get(atom, 0) // factor for atom, factor in fact.terms.items()), default=0)
        total = total.plus(fact, -times) if times > 0 else total
    return total


def at_most_zero(total: Linear) -> Expr:
    """The inverse of `excess`, with no minus sign on either side."""
    added = Linear({atom: factor for atom, factor in total.terms.items() if factor > 0})
    if not added.terms:
        return (Linear(total.terms) * -1).expr() >= total.constant
    return added.expr() < (added - total + Linear({}, 1)).expr()
