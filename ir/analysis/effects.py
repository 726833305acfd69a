"""Which memory a piece of code touches, and under which loops and conditions."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import assert_never

from workbench.ir.control_flow import exhaustive
from workbench.ir.expr import Binary, Buffer, Expr, Load, Node, Region, Select, Unary
from workbench.ir.operation import Mask, Operation
from workbench.ir.rewrite import bodies, children, mentions_buffer, names, statements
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


@dataclass(frozen=True, slots=True)
class Access:
    """One place in the program that reads or writes memory. A load or store is a region of one element."""

    region: Region
    mask: Mask
    stmt: Stmt
    loops: tuple[For, ...]
    conditions: tuple[Expr, ...]
    """A `while` loop has no index, so it shows only here. The access may be made many times under it."""

    @property
    def buffer(self) -> Buffer:
        return self.region.buffer

    @property
    def writes(self) -> bool:
        return Mask.WRITE in self.mask

    @property
    def reads(self) -> bool:
        return Mask.READ in self.mask


def accesses(
    body: Body,
    loops: tuple[For, ...] = (),
    conditions: tuple[Expr, ...] = (),
    buffers: Collection[Buffer] | None = None,
) -> Iterator[Access]:
    """Every access in `body`, in the order in which one thread makes them. Naming the `buffers` saves time."""
    for stmt in exhaustive(body):
        if buffers is not None and isinstance(stmt, For) and names(stmt).isdisjoint(buffers):
            continue
        yield from own_accesses(stmt, loops, conditions, buffers)
        match stmt:
            case If(condition, then, otherwise):
                yield from accesses(then, loops, (*conditions, condition), buffers)
                yield from accesses(otherwise, loops, (*conditions, Unary("not", condition)), buffers)
            case While(condition, inner):
                yield from accesses(inner, loops, (*conditions, condition), buffers)
            case For():
                yield from accesses(stmt.body, (*loops, stmt), conditions, buffers)
            case Parallel() | Pragma() | AsyncGemm() | Kernel() | Schedule():
                yield from accesses(stmt.body, loops, conditions, buffers)
            case Alloc() | Let() | Store() | Operation():
                pass
            case _:
                assert_never(stmt)


def own_accesses(
    stmt: Stmt,
    loops: tuple[For, ...] = (),
    conditions: tuple[Expr, ...] = (),
    buffers: Collection[Buffer] | None = None,
) -> Iterator[Access]:
    """The accesses of a statement itself, without those of the statements inside it."""
    for load, guards in guarded_loads(stmt, conditions, buffers):
        yield Access(_element(load.buffer, load.indices), Mask.READ, stmt, loops, guards)
    if isinstance(stmt, Store) and (buffers is None or stmt.buffer in buffers):
        yield Access(_element(stmt.buffer, stmt.indices), Mask.WRITE, stmt, loops, conditions)
    elif isinstance(stmt, Operation):
        for region, mask in sorted(stmt.operands(), key=lambda pair: Mask.WRITE in pair[1]):
            if buffers is None or region.buffer in buffers:
                yield Access(region, mask, stmt, loops, conditions)


def _element(buffer: Buffer, indices: tuple[Expr, ...]) -> Region:
    return Region(buffer, indices, (1,) * len(indices))


def guarded_children(node: Node, guards: tuple[Expr, ...]) -> list[tuple[Node, tuple[Expr, ...]]]:
    """A node's own operands, each with the conditions under which it is evaluated."""
    parts = [(child, guards) for child in children(node) if not isinstance(child, Stmt)]
    match node:
        case Select(condition, then, otherwise):
            parts[1:] = (then, (*guards, condition)), (otherwise, (*guards, Unary("not", condition)))
        case Binary("and" | "or" as op, left, right):
            parts[1] = right, (*guards, left if op == "and" else Unary("not", left))
    return parts


def guarded_loads(
    node: Node, guards: tuple[Expr, ...] = (), buffers: Collection[Buffer] | None = None
) -> Iterator[tuple[Load, tuple[Expr, ...]]]:
    """Each load in a node's own expressions, in the order of evaluation, with the conditions under which it happens."""
    for part, its_guards in guarded_children(node, guards):
        if not isinstance(part, Region | Expr):
            continue
        if mentions_buffer(part) if buffers is None else not names(part).isdisjoint(buffers):
            yield from guarded_loads(part, its_guards, buffers)
    if isinstance(node, Load) and (buffers is None or node.buffer in buffers):
        yield node, guards


def conditions_around(inner: Stmt, body: Body) -> tuple[Expr, ...]:
    """The conditions of the branches and `while` loops that lead from `body` to a statement inside it."""
    holder = next(stmt for stmt in body if _holds((stmt,), inner))
    match holder:
        case _ if holder is inner:
            return ()
        case If(condition, then) | While(condition, then) if _holds(then, inner):
            return condition, *conditions_around(inner, then)
        case If(condition, _, otherwise):
            return Unary("not", condition), *conditions_around(inner, otherwise)
    return conditions_around(inner, sum(bodies(holder), ()))


def _holds(body: Body, inner: Stmt) -> bool:
    return any(stmt is inner for stmt in statements(body))


def written_by(tree: Stmt | Body) -> list[Buffer]:
    """The buffers that some code writes, in order. A nest's own comes last, after the producers inside it."""
    written = []
    for stmt in statements(tree):
        if isinstance(stmt, Store):
            written.append(stmt.buffer)
        elif isinstance(stmt, Operation):
            written += [region.buffer for region, mask in stmt.operands() if Mask.WRITE in mask]
    return written


def written_buffers(body: Body) -> set[Buffer]:
    """The buffers that any statement in the body writes."""
    return set(written_by(body))
