"""Makes it plain where arithmetic on indices wraps, as a hash of the block's number does.

    (b + 1) * 1103515245 % 1000      ->      T.int32(T.uint32(b + 1) * T.uint32(1103515245)) % 1000

Both have the same bits. But isl, and the passes that solve inequalities, take a sum of indices for an exact integer,
while they leave unsigned arithmetic alone. What comes from memory needs no such help: nothing is assumed about it.
"""

from __future__ import annotations

from workbench.ir.arith.bounds import Ranges, may_overflow, ranges_of
from workbench.ir.expr import Binary, Cast, Const, Expr, Node, Var
from workbench.ir.module import Function
from workbench.ir.rewrite import Tree, children, names, rewrite, statements
from workbench.ir.stmt import Kernel


def with_wrapping_unsigned(tree: Tree, ranges: Ranges) -> Tree:
    """Only arithmetic on the variables that have a range is looked at."""

    def rule(node: Node) -> Expr | None:
        match node:
            case Binary("+" | "-" | "*" as op, left, right) if node.dtype == "int32":
                if names(node) <= ranges.keys() and may_overflow(node, ranges):
                    return Cast(Binary(op, _unsigned(left), _unsigned(right)), "int32")
        return None

    return rewrite(tree, rule)


def fixed_ranges(function: Function) -> Ranges:
    """Of the variables that owe nothing to memory or to the arguments."""
    fixed: set[Var] = set()
    for stmt in statements(function.body):
        limits = tuple(child for child in children(stmt) if isinstance(child, Expr) and child not in stmt.binds())
        if isinstance(stmt, Kernel):
            fixed.update(stmt.threads)
        if names(limits) <= fixed:
            fixed.update(each for each in stmt.binds() if isinstance(each, Var))
    return {var: interval for var, interval in ranges_of(function).items() if var in fixed}


def _unsigned(value: Expr) -> Expr:
    match value:
        case Cast(inner) if inner.dtype == "uint32":
            return inner
        case Const(int(number)):
            return Const(number % 2**32, "uint32")
    return Cast(value, "uint32")
