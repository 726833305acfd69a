"""The ways in which a program can be made a little smaller. Most give nonsense, which the caller finds out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import assert_never

from workbench.ir.control_flow import exhaustive
from workbench.ir.expr import Binary, Const, Expr, Load, Node, Select, Unary
from workbench.ir.module import Module
from workbench.ir.operation import Operation
from workbench.ir.rewrite import bodies, children, exchange, find, rewrite, statements, substitute, walk
from workbench.ir.stmt import Alloc, AsyncGemm, Body, For, If, Kernel, Let, Parallel, Pragma, Schedule, Store, While

Move = Callable[[Module], Iterator[Module]]


def fewer_iterations(module: Module) -> Iterator[Module]:
    """Shortens a loop or an axis of a grid. This is tried first, since it makes every later attempt cheaper."""
    for stmt in statements(module):
        if isinstance(stmt, Kernel):
            for axis, extent in enumerate(stmt.grid):
                for smaller in _smaller(extent):
                    grid = (*stmt.grid[:axis], smaller, *stmt.grid[axis + 1 :])
                    yield exchange(module, stmt, replace(stmt, grid=grid))
        elif isinstance(stmt, For):
            yield from (exchange(module, stmt, replace(stmt, stop=smaller)) for smaller in _smaller(stmt.stop))


def _smaller(extent: Expr) -> list[Expr]:
    if not isinstance(extent, Const):
        return []
    return [Const(value, extent.dtype) for value in sorted({1, 2, int(extent.value) // 2}) if 0 < value < extent.value]


def fewer_statements(module: Module) -> Iterator[Module]:
    """Halves of each body, then quarters and so on, the last first, since later statements need earlier ones."""
    for owner in statements(module):
        for body in bodies(owner):
            for size in sorted({max(1, len(body) >> halvings) for halvings in range(1, 32)}, reverse=True):
                for start in reversed(range(0, len(body), size)):
                    yield _without(module, body[start : start + size])


def fewer_buffers(module: Module) -> Iterator[Module]:
    """A tile goes together with every statement that uses it."""
    for alloc in find(module, Alloc):
        users = [stmt for stmt in statements(module) if not bodies(stmt) and alloc.buffer in walk(stmt)]
        yield _without(module, tuple(users))


def _without(module: Module, doomed: Body) -> Module:
    for stmt in doomed:
        module = exchange(module, stmt, ())
    return module


def less_nesting(module: Module) -> Iterator[Module]:
    for stmt in exhaustive(statements(module.entry.body)):
        match stmt:
            case For(var, start, _, body):
                yield exchange(module, stmt, substitute(body, {var: start}))
            case If(_, body, otherwise):
                yield from (exchange(module, stmt, branch) for branch in (body, otherwise) if branch)
            case While(_, body) | Pragma(_, body):
                yield exchange(module, stmt, body)
            case Let(var, value):
                yield substitute(exchange(module, stmt, ()), {var: value})
            case Alloc() | Store() | Operation() | Parallel() | AsyncGemm() | Kernel() | Schedule():
                pass
            case _:
                assert_never(stmt)


def shorter_expressions(module: Module) -> Iterator[Module]:
    """An expression gives way to one of its operands or to a constant, and a load to a value that is stored there."""
    stores = find(module, Store)
    for stmt in statements(module):
        if isinstance(stmt, Store | Let):
            for node in walk(stmt.value):
                if isinstance(node, Binary | Unary | Select | Load):
                    buffer = node.buffer if isinstance(node, Load) else None
                    stored = [each.value for each in stores if each.buffer is buffer and buffer not in walk(each.value)]
                    for simpler in (*_operands(node), Const(1, node.dtype), *stored):
                        yield exchange(module, stmt, replace(stmt, value=_with(stmt.value, node, simpler)))


def _operands(node: Expr) -> list[Expr]:
    return [child for child in children(node) if isinstance(child, Expr) and child.dtype == node.dtype]


def _with(tree: Expr, old: Node, new: Expr) -> Expr:
    return rewrite(tree, lambda node: new if node is old else None)


def fewer_parameters(module: Module) -> Iterator[Module]:
    entry = module.entry
    used = set(walk(entry.body))
    for param in entry.params:
        if param not in used:
            others = tuple(each for each in entry.params if each is not param)
            yield exchange(module, entry, replace(entry, params=others))


MOVES: tuple[Move, ...] = (
    fewer_iterations,
    fewer_buffers,
    fewer_statements,
    less_nesting,
    shorter_expressions,
    fewer_parameters,
)
