"""Scalar functions for the body of a `te.compute`. Most are the tile language's own."""

from __future__ import annotations

import functools

from workbench.ir import build
from workbench.ir.build import Value
from workbench.ir.expr import FALSE, TRUE, Expr, Var
from workbench.ir.text.vocabulary import WORDS

abs, floor, ceil, sqrt, rsqrt = (WORDS[name] for name in ("abs", "floor", "ceil", "sqrt", "rsqrt"))
exp, exp2, log, log2 = (WORDS[name] for name in ("exp", "exp2", "log", "log2"))
sin, cos, tanh, erf = (WORDS[name] for name in ("sin", "cos", "tanh", "erf"))
if_then_else = WORDS["if_then_else"]


def var(name: str = "n") -> Value:
    """A size that is read from the shape of an argument at run time."""
    return Value(Var(str(name)))


def const(value: float, dtype: object = None) -> Value:
    """A number of a given dtype."""
    return Value(build.as_expr(value) if dtype is None else build.cast(value, dtype))


def _joined(op: str, conditions: tuple[object, ...], neither: Expr) -> Value:
    parts = list(map(build.as_condition, conditions)) or [neither]
    return Value(functools.reduce(functools.partial(build.binary, op), parts))


def all(*conditions: object) -> Value:
    """Whether every condition holds. Each is tested only if those before it do."""
    return _joined("and", conditions, TRUE)


def any(*conditions: object) -> Value:
    """Whether some condition holds. Each is tested only if those before it do not."""
    return _joined("or", conditions, FALSE)
