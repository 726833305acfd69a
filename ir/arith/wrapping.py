"""Makes it plain where arithmetic on indices wraps, as a hash of the block's number does.

    (b + 1) * 1103515245 % 1000      ->      T.int32(T.uint32(b + 1) * T.uint32(1103515245)) % 1000

Both have the same bits. But isl, and the passes that solve inequalities, take a sum of indices for an exact integer,
while they leave unsigned arithmetic alone. What comes from memory needs no such help: nothing is assumed about it.
"""

from __future__ import annotations

from workbench.ir.arith.bounds import Interval, Ranges, may_overflow, ranges_of
from workbench.ir.expr import Binary, Cast, Const, Expr, Node, Select, Unary, Var
from workbench.ir.module import Function
from workbench.ir.rewrite import Tree, children, map_children, names, rewrite, statements
from workbench.ir.stmt import For, Kernel, Let, Parallel

LARGE_SIZE = Interval(1, 2**29)
"""For a run-time size. It leaves `i + j < n` an ordinary inequality, which wraps only past half a billion elements."""
_MODULAR = ("+", "-", "*")


def with_wrapping_unsigned(tree: Tree, fixed: Ranges, sized: Ranges) -> Tree:
    """Rewrites the int32 sums and products that may overflow as uint32 arithmetic.

    `fixed` has the indices whose ranges are known, and `sized` also those that depend on run-time sizes.
    An address such as `i * 256 + j` overflows for some size, but then lies outside its array. So a sum of `sized`
    indices is changed only where something looks at more than its low bits, as a division or a comparison does.
    """

    def unsigned_if_it_wraps(node: Node, ranges: Ranges) -> Node:
        match node:
            case Binary(op, left, right) if op in _MODULAR and node.dtype == "int32":
                if names(node) <= ranges.keys() and may_overflow(node, ranges):
                    return Cast(Binary(op, _unsigned(left), _unsigned(right)), "int32")
        return node

    def looked_at(node: Node) -> Node:
        if not _is_modular(node):
            return node
        return unsigned_if_it_wraps(map_children(node, looked_at), sized)

    def rule(node: Node) -> Node:
        if len(sized) > len(fixed) and isinstance(node, Binary | Unary | Cast) and not _is_modular(node):
            return map_children(node, looked_at)
        return unsigned_if_it_wraps(node, fixed)

    return rewrite(tree, rule)


def with_wrapping_marked(function: Function) -> Function:
    sizes = dict.fromkeys(function.sizes, LARGE_SIZE)
    ranges = ranges_of(function.body, sizes)
    fixed = {var: ranges[var] for var in _indices(function, set())}
    sized = {var: ranges[var] for var in _indices(function, set(sizes))}
    return with_wrapping_unsigned(function, fixed, sized)


def _is_modular(node: Node) -> bool:
    return isinstance(node, Select) or (isinstance(node, Binary | Unary) and node.op in _MODULAR)


def _indices(function: Function, given: set[Var]) -> set[Var]:
    """The variables that depend neither on memory nor on any argument but the `given` ones."""
    found = set(given)
    for stmt in statements(function.body):
        limits = tuple(child for child in children(stmt) if isinstance(child, Expr) and child not in stmt.binds())
        if isinstance(stmt, Kernel):
            found.update(stmt.threads)
        if isinstance(stmt, Kernel | For | Parallel | Let) and names(limits) <= found:
            found.update(stmt.binds())
    return found


def _unsigned(value: Expr) -> Expr:
    match value:
        case Cast(inner) if inner.dtype == "uint32":
            return inner
        case Const(int(number)):
            return Const(number % 2**32, "uint32")
    return Cast(value, "uint32")
