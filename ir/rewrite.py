"""The one traversal that every pass and analysis is built on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Expr, Node, Var
from workbench.ir.origin import Origin, descend
from workbench.ir.stmt import Body, Stmt

Tree = TypeVar("Tree", bound=Node | tuple[Node, ...])
Kind = TypeVar("Kind", bound=Node)
Rule = Callable[[Any], Node | Body | None]
INTERCEPTOR: ContextVar[Callable[[Any, Rule, bool], Any] | None] = ContextVar("interceptor", default=None)
"""Takes the place of `rewrite` while a user's pass runs, to record its steps."""


def _fields_with_children(cls: type) -> tuple[str, ...]:
    if not issubclass(cls, Node) or cls in (Const, Var, Buffer):
        return ()
    return tuple(spec.name for spec in fields(cast(Any, cls)) if spec.compare)


child_fields: Callable[[type], tuple[str, ...]] = functools.cache(_fields_with_children)
"""The fields of a node class that may hold other nodes."""


def walk(tree: Node | tuple[Node, ...]) -> Iterator[Node]:
    """Every node, parents first, in program order."""
    pending: list[Any] = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
            pending += [getattr(item, name) for name in child_fields(type(item))[::-1]]
        elif type(item) is tuple:
            pending += item[::-1]


def find(tree: Node | tuple[Node, ...], kind: type[Kind]) -> list[Kind]:
    """Every node of one class, in program order."""
    return [node for node in (statements(tree) if issubclass(kind, Stmt) else walk(tree)) if isinstance(node, kind)]


def bodies(node: Node) -> list[Body]:
    """The statement lists directly inside a node."""
    return [
        value
        for name in child_fields(type(node))
        if type(value := getattr(node, name)) is tuple and value and isinstance(value[0], Stmt)
    ]


def statements(tree: Node | tuple[Node, ...]) -> Iterator[Stmt]:
    """Like `walk`, but without looking inside expressions."""
    for node in tree if isinstance(tree, tuple) else (tree,):
        if isinstance(node, Stmt):
            yield node
        for body in bodies(node):
            yield from statements(body)


def variables(tree: Node | tuple[Node, ...]) -> set[Var]:
    return set(find(tree, Var))


def map_children(node: Kind, change: Callable[[Any], Any]) -> Kind:
    """`node` with `change` applied to each child. If nothing changes, it is the same object."""
    changed = {}
    for name in child_fields(type(node)):
        old = getattr(node, name)
        new = change(old) if isinstance(old, Node) else _map_tuple(old, change) if type(old) is tuple else old
        if new is not old:
            changed[name] = new
    return replace(cast(Any, node), **changed) if changed else node


def _map_tuple(items: tuple[Any, ...], change: Callable[[Any], Any]) -> tuple[Any, ...]:
    result: list[Any] = []
    for item in items:
        new = change(item) if isinstance(item, Node) else item
        result += new if isinstance(item, Stmt) and type(new) is tuple else (new,)
    unchanged = len(result) == len(items) and all(new is old for new, old in zip(result, items, strict=True))
    return items if unchanged else tuple(result)


def rewrite(tree: Tree, rule: Rule, *, expressions: bool = True) -> Tree:
    """Apply `rule` to every node, children first.

    The rule returns a replacement, or None to keep the node. For a statement it may return a tuple of
    any length. New statements descend from the one that they replace, and an `Error` points at its line.
    A rule that only matches statements runs faster with `expressions=False`.
    """
    if intercept := INTERCEPTOR.get():
        return cast(Tree, intercept(tree, rule, expressions))

    def visit(old: Node) -> Node | Body:
        if not isinstance(old, Stmt):
            if isinstance(old, Expr) and not expressions:
                return old
            node = map_children(old, visit)
            new = rule(node)
            return node if new is None else new
        try:
            stmt = map_children(old, visit)
            new = rule(stmt)
        except Error as error:
            error.locate(old.span)
            raise
        return stmt if new is None or new is stmt else adopt(cast(Stmt | Body, new), old.origin)

    return cast(Tree, _map_tuple(tree, visit) if isinstance(tree, tuple) else visit(tree))


def adopt(tree: Tree, *parents: Origin | None) -> Tree:
    """Give each statement that has no origin one that descends from `parents`."""
    if not any(parents):
        return tree

    def visit(node: Node) -> Node:
        if not isinstance(node, Stmt):
            return node
        stmt = map_children(node, visit) if bodies(node) else node
        return stmt if stmt.origin else replace(stmt, origin=descend(*parents))

    return cast(Tree, _map_tuple(tree, visit) if isinstance(tree, tuple) else visit(tree))


def substitute(tree: Tree, replacements: Mapping[Any, Node]) -> Tree:
    """Replace variables by expressions, or buffers by buffers."""
    if not replacements:
        return tree
    return rewrite(tree, lambda node: replacements.get(node) if isinstance(node, Var | Buffer) else None)


def exchange(tree: Tree, old: Stmt, new: Stmt | Body) -> Tree:
    """Replace one statement, found by identity."""

    def visit(node: Node) -> Node | Body:
        if node is old:
            return new if new is old else adopt(new, old.origin)
        return map_children(node, visit) if bodies(node) else node

    return cast(Tree, _map_tuple(tree, visit) if isinstance(tree, tuple) else visit(tree))
