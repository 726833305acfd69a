"""Brings indices that multiply or divide by a run-time size within isl's reach.

Fusing loops of n and m iterations and splitting by 4 gives the index `(o * 4 + i) // m`, which is not affine.
But while `o` stands still, it lies between `o * 4 // m` and `(o * 4 + 3) // m`, and those stand still too.
So each becomes one more parameter, and the index a variable between the two.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from workbench.ir.analysis.effects import Access
from workbench.ir.arith.bounds import Ranges, bounds
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import depends_only_on
from workbench.ir.expr import ZERO, Binary, Const, Expr, Node, Select, Var, all_of, conjuncts
from workbench.ir.rewrite import Tree, rewrite, substitute, variables
from workbench.ir.stmt import loop


class RunTimeTerms:
    def __init__(self, sizes: Iterable[Var], frozen: Iterable[Var], ranges: Ranges) -> None:
        self.given, self.frozen, self.ranges = set(sizes), set(frozen), ranges
        self.meanings: dict[Var, Expr] = {}
        """What each new parameter stands for."""
        self.facts: list[Expr] = []
        """What always holds between them."""

    @property
    def sizes(self) -> list[Var]:
        """The new parameters that depend on sizes alone."""
        return [var for var, term in self.meanings.items() if variables(term) <= self.given]

    @property
    def held(self) -> list[Var]:
        """The new parameters that change with the frozen loops."""
        return [var for var, term in self.meanings.items() if not variables(term) <= self.given]

    def affine(self, read: Access) -> Access:
        """A read that covers at least what `read` does, with as much as possible made affine."""
        if not self.given:
            return read
        extra: list[Expr] = []
        loops = list(read.loops)

        def bracket(node: Node) -> Node | None:
            if not (limits := self._limits(node, read)):
                return None
            least, most, width = map(self._parameter, limits)
            between = Var("between")
            loops.append(loop(between, most + 1, ()))
            facts = [least >= 0, most - least < width + 1]
            self.facts += facts
            extra.extend((between >= least, *facts))
            return between

        region = self._named(rewrite(read.region, bracket))
        named = tuple(replace(each, stop=self._named(each.stop)) for each in loops)
        return replace(read, region=region, loops=named, conditions=(*self._named(read.conditions), *extra))

    def _parameter(self, term: Expr) -> Var:
        for var, known in self.meanings.items():
            if known == term:
                return var
        var = Var("term")
        self.meanings[var] = term
        return var

    def _named(self, tree: Tree) -> Tree:
        """`tree` with a parameter in place of each term that stands still and is not affine."""

        def name(node: Node) -> Node | None:
            if not isinstance(node, Binary | Select) or node.dtype != "int32":
                return None
            term = substitute(node, self.meanings)
            is_hard = term is not node if isinstance(term, Select) else self._is_by_size(term)
            return self._parameter(term) if is_hard and self._stands_still(term) else None

        return rewrite(tree, name)

    def _stands_still(self, term: Expr) -> bool:
        return depends_only_on(term, self.given | self.frozen)

    def _is_by_size(self, node: Binary) -> bool:
        if node.dtype != "int32" or isinstance(node.right, Const) or variables(node).isdisjoint(self.given):
            return False
        if node.op == "*":
            return not isinstance(node.left, Const)
        return node.op in ("//", "%") and bounds(node.right, self.ranges).low > 0

    def _limits(self, node: Node, read: Access) -> tuple[Expr, Expr, Expr] | None:
        """The least and greatest value of `count // size` or `count % size`, and the most that they can differ by."""
        if not isinstance(node, Binary) or node.op == "*" or not self._is_by_size(node):
            return None
        count, size = node.left, node.right
        fixed, moving = Linear.of(count).partition(self._stands_still)
        stops: dict[Expr, Expr] = {each.var: each.stop for each in read.loops if each.start == ZERO}
        if not moving.terms or not all(var in stops and factor > 0 for var, factor in moving.terms.items()):
            return None
        span = sum(((stops[var] - 1) * factor for var, factor in moving.terms.items()), start=ZERO)
        first = (fixed + Linear({}, moving.constant)).expr()
        if not variables((span, size)) <= self.given or bounds(first, self.ranges).low < 0:
            return None
        last = first + span
        for guard in conjuncts(all_of(read.conditions)):
            if isinstance(guard, Binary) and (guard.op, guard.left) == ("<", count) and self._stands_still(guard.right):
                last = Binary("min", last, guard.right - 1)
        if node.op == "//":
            return simplify((first // size, last // size, (span + size - 1) // size), self.ranges)
        one_row = (first // size).equals(last // size)
        ends = Select(one_row, first % size, ZERO), Select(one_row, last % size, size - 1)
        return simplify((*ends, size - 1), self.ranges)
