"""Comparing two formulas node by node. Indices are compared by value, and everything else by structure."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from workbench.ir.expr import Buffer, Expr, Load
from workbench.ir.rewrite import children, find

Path = tuple[int, ...]


def operands(expr: Expr) -> tuple[Expr, ...]:
    """The children of a node in a formula's tree, where a load is a leaf."""
    return () if isinstance(expr, Load) else tuple(child for child in children(expr) if isinstance(child, Expr))


def node_at(values: tuple[Expr, ...], path: Path) -> Expr:
    node = values[path[0]]
    return node_at(operands(node), path[1:]) if path[1:] else node


class FormulaComparison:
    """`tensors` says what each of the intrinsic's buffers stands for, and `equal` proves two integers equal."""

    def __init__(self, tensors: Mapping[Buffer, Buffer], equal: Callable[[Expr, Expr], bool]) -> None:
        self.tensors, self.equal = tensors, equal

    def first_difference(self, declared: tuple[Expr, ...], found: tuple[Expr, ...]) -> Path | None:
        for position, (ours, theirs) in enumerate(zip(declared, found, strict=True)):
            if self.same_number(ours, theirs):
                continue
            if not self.same_node(ours, theirs):
                return (position,)
            if (below := self.first_difference(operands(ours), operands(theirs))) is not None:
                return (position, *below)
        return None

    def same_number(self, ours: Expr, theirs: Expr) -> bool:
        is_index = ours.dtype == theirs.dtype == "int32" and not find((ours, theirs), Load)
        return is_index and (ours == theirs or self.equal(ours, theirs))

    def same_node(self, ours: Expr, theirs: Expr) -> bool:
        if type(ours) is not type(theirs) or ours.dtype != theirs.dtype:
            return False
        if isinstance(ours, Load) and isinstance(theirs, Load):
            same_tensor = self.tensors[ours.buffer] is theirs.buffer
            return same_tensor and self.first_difference(ours.indices, theirs.indices) is None
        return getattr(ours, "op", None) == getattr(theirs, "op", None) if operands(ours) else ours == theirs
