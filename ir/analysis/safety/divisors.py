"""Finds the integer divisions whose divisor may be zero."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.ir.analysis.effects import guarded_children
from workbench.ir.analysis.safety.walk import Walk
from workbench.ir.expr import Binary, Const, Expr, Node, Region
from workbench.ir.functions import DIVISIONS
from workbench.ir.module import Function
from workbench.ir.rewrite import walk
from workbench.ir.stmt import Kernel, Schedule, Stmt


def doubtful_divisions(function: Function) -> Iterator[tuple[Stmt, Binary]]:
    """The divisions that may be by zero, each with its statement. One in the size of a grid belongs to its kernel."""
    blocks = tuple(block for block in function.body if isinstance(block, Kernel | Schedule))
    if not may_divide_by_zero(blocks):
        return
    place = Walk.of(function, {})
    for stmt in place:
        if not isinstance(stmt, Kernel) and any(stmt is each for each in function.body):
            continue  # the shapes of arrays are checked with the arguments
        for division, guards in _divisions(stmt, ()):
            if not _is_nonzero(division.right, guards, place):
                yield stmt, division


def may_divide_by_zero(tree: Node | tuple[Node, ...]) -> bool:
    """Whether some divisor in it is not a nonzero constant. Such code must stay under the tests that guard it."""
    return any(map(_has_variable_divisor, walk(tree)))


def _has_variable_divisor(node: Node) -> bool:
    match node:
        case Binary(op, _, divisor) if op in DIVISIONS:
            return not (isinstance(divisor, Const) and divisor.value)
    return False


def _divisions(node: Node, guards: tuple[Expr, ...]) -> Iterator[tuple[Binary, tuple[Expr, ...]]]:
    for part, its_guards in guarded_children(node, guards):
        if isinstance(part, Expr | Region):
            yield from _divisions(part, its_guards)
    if isinstance(node, Binary) and _has_variable_divisor(node):
        yield node, guards


def _is_nonzero(divisor: Expr, guards: tuple[Expr, ...], place: Walk) -> bool:
    known = place.known(place.around + place.conditions(*guards))
    return place.state.refutes(place.state.facts(divisor.equals(0)), known)
