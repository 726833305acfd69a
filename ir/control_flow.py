"""The closed list of statements, which makes dispatch over them exhaustive.

Code whose result depends on knowing all control flow names every class, and has no default case:

    for stmt in exhaustive(body):
        match stmt:
            case If(): ...
            case Alloc() | Let() | Store() | Operation():
                pass
            case _:
                assert_never(stmt)

To add a statement, put its class in `AnyStmt`. mypy then names each place that must learn of it. Were one of them to
take a new loop for straight-line code, the simulator would skip its body, or it would get no barriers. A new
`Operation` needs none of this, since it has no body.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import assert_never, cast

from workbench.ir.expr import Expr, Load, conjuncts
from workbench.ir.operation import Operation
from workbench.ir.rewrite import find, names
from workbench.ir.stmt import (
    Alloc,
    AsyncGemm,
    Body,
    For,
    If,
    Kernel,
    Let,
    Parallel,
    Pragma,
    Schedule,
    Stmt,
    Store,
    While,
)

AnyStmt = Alloc | Let | Store | Operation | If | For | While | Parallel | Pragma | AsyncGemm | Kernel | Schedule
"""All that a body can hold. A `Function` is the root, and stands in no body."""


def known(stmt: Stmt) -> AnyStmt:
    """The same statement, with a type that lets mypy check a `match` on it."""
    return cast("AnyStmt", stmt)


def exhaustive(body: Iterable[Stmt]) -> Iterable[AnyStmt]:
    """Like `known`, for a whole body."""
    return cast("Iterable[AnyStmt]", body)


def controls(stmt: AnyStmt) -> tuple[Expr, ...]:
    """The values that decide, for one thread, whether a statement's body runs and how often."""
    match stmt:
        case If(condition) | While(condition):
            return (condition,)
        case For(_, start, stop):
            return start, stop
        case Alloc() | Let() | Store() | Operation() | Parallel() | Pragma() | AsyncGemm() | Kernel() | Schedule():
            return ()
        case _:
            assert_never(stmt)


def is_loop(stmt: AnyStmt) -> bool:
    """Whether one thread may run its body several times in order, so that a value can be loop-carried."""
    match stmt:
        case For() | While():
            return True
        case (
            Alloc() | Let() | Store() | Operation() | If() | Parallel() | Pragma() | AsyncGemm() | Kernel() | Schedule()
        ):
            return False
        case _:
            assert_never(stmt)


def is_flag_test(condition: Expr) -> bool:
    """Whether it only asks that some of a thread's own boolean variables be true."""
    parts = conjuncts(condition)
    return all(isinstance(part, Load) and part.buffer.scope == "local" and not part.indices for part in parts)


def exit_test(loop: For) -> If | None:
    """The branch on flags that is a loop's whole body, if the loop may clear one of them. A `break` leaves this.

    Once the test fails, nothing runs that could make it hold again. So whoever runs the loop may stop there.
    """
    match loop:
        case For(body=(If(condition, body, ()) as branch,), kind="serial" | "rolled" | "pipelined") if is_flag_test(
            condition
        ):
            flags = names(condition)
            return branch if any(store.buffer in flags for store in find(body, Store)) else None
    return None


def open_ended_loops(body: Body) -> list[For | While]:
    """The loops whose length is decided as they run, so that one thread may leave before another."""
    return [*find(body, While), *filter(exit_test, find(body, For))]
