"""Takes a statement's reads out of it, so that they are done before it starts to write.

s[s[t]] = s[63 - t]      ->      index = s[t]
                                 value = s[63 - t]
                                 s[index] = value
"""

from __future__ import annotations

from collections.abc import Collection

from workbench.ir.expr import Buffer, Expr, Node, Region, Var
from workbench.ir.origin import descend
from workbench.ir.rewrite import map_children, names
from workbench.ir.stmt import Let, Stmt, Store


def with_named_reads(stmt: Stmt, buffers: Collection[Buffer]) -> tuple[tuple[Let, ...], Stmt]:
    """A name for each index and each value that reads one of `buffers`, and the statement in terms of those names."""
    lets: list[Let] = []

    def named(part: Node, name: str) -> Node:
        if isinstance(part, Region):
            return map_children(part, lambda start: named(start, "index"))
        if not isinstance(part, Expr) or names(part).isdisjoint(buffers):
            return part
        lets.append(Let(Var(name, part.dtype), part, origin=descend(stmt.origin)))
        return lets[-1].var

    def role(part: Node) -> str:
        return "index" if isinstance(stmt, Store) and part is not stmt.value else "value"

    rest = map_children(stmt, lambda part: named(part, role(part)))
    return tuple(lets), rest
