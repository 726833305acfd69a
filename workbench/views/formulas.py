"""Index expressions as nested lists, which a page can evaluate wherever the pointer is.

Sending the formula and not its table keeps a picture of an 8192 x 8192 domain as small as any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.ir.expr import Binary, Cast, Const, Expr, RuntimeCheck, Select, Unary, Var


def formula(expr: Expr, variables: Sequence[Var]) -> Any:
    """A number, `["var", position]`, or `[operator, *operands]`."""
    match expr:
        case Const(value):
            return int(value)
        case Var():
            return ["var", variables.index(expr)]
        case Cast(value):
            return formula(value, variables)
        case Unary(op, operand):
            return ["negate" if op == "-" else op, formula(operand, variables)]
        case Binary(op, left, right):
            return [op, formula(left, variables), formula(right, variables)]
        case Select(condition, then, otherwise):
            return ["if", *(formula(part, variables) for part in (condition, then, otherwise))]
        case RuntimeCheck():
            return formula(expr.condition, variables)
    raise TypeError(f"Cannot draw {expr!r}")
