"""Forward substitution: puts the value of each `Let` in place of its name, so that an analysis sees whole formulas.

    base = bx * 64
    row = p[i]
    y[row, base + i] = 0      ->      y[row, bx * 64 + i] = 0

`row` stays, because its value reads memory. After a store to `p`, the text `p[i]` would mean another number.
"""

from __future__ import annotations

import itertools

from workbench.ir.expr import Expr, Node, Var
from workbench.ir.rewrite import Tree, find, mentions_buffer, rewrite, substitute, variables, walk
from workbench.ir.stmt import Body, Let


class Definitions:
    """The names in `scope` with their values, in which earlier names are already written out.

    `with_loads` is for a caller that only asks where a value came from, or checks for stores by itself.
    `max_nodes` keeps the name of a larger value, since a chain such as `b = a + a` doubles at each step.
    """

    def __init__(
        self, scope: Node | tuple[Node, ...] = (), with_loads: bool = False, max_nodes: int | None = 200
    ) -> None:
        self.with_loads = with_loads
        self.max_nodes = max_nodes
        self.values: dict[Var, Expr] = {}
        self.opaque: set[Var] = set()
        """The names that are not written out."""
        for let in find(scope, Let):
            self.add(let.var, let.value)

    def add(self, var: Var, value: Expr) -> None:
        value = self.expand(value)
        is_large = self.max_nodes and any(itertools.islice(walk(value), self.max_nodes, None))
        if is_large or (mentions_buffer(value) and not self.with_loads):
            self.opaque.add(var)
            self.values.pop(var, None)
        else:
            self.values[var] = value

    def expand(self, tree: Tree) -> Tree:
        return substitute(tree, {var: self.values[var] for var in variables(tree) if var in self.values})

    def inlined(self, body: Body) -> Body:
        """`body` expanded, and without the `Let`s that are then unused."""

        def drop(node: Node) -> Body | None:
            return () if isinstance(node, Let) and node.var in self.values else None

        return self.expand(rewrite(body, drop, expressions=False)) if self.values else body
