from __future__ import annotations

from dataclasses import replace
from typing import Any

from workbench.ir.analysis.safety.divisors import may_divide_by_zero
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.tables import depends_only_on
from workbench.ir.expr import Binary, Buffer, Expr, Load, Node, Region, Var
from workbench.ir.origin import descend
from workbench.ir.rewrite import map_children
from workbench.ir.stmt import Kernel, Let, Stmt, Store
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark


@block_pass("thread")
def name_offsets(kernel: Kernel, context: Context) -> Kernel:
    """Compute once, and name, the part of each offset that depends only on the block and the thread.

        for k in range(8):                              x_base = bx * 512 + tx * 4
            ... x[k * 4096 + bx * 512 + tx * 4]    ->   for k in range(8):
                                                            ... x[k * 4096 + x_base]

    What is left inside a loop then shows at a glance how the access moves from iteration to iteration.

    Known as loop-invariant code motion, with common subexpression elimination.
    """
    fixed = {*kernel.binds(), *context.sizes}
    lets: dict[Expr, Let] = {}

    def is_invariant(atom: Expr) -> bool:
        return depends_only_on(atom, fixed) and not may_divide_by_zero(atom)

    def shorten(index: Expr, buffer: Buffer, stmt: Stmt, suffix: str = "base") -> Expr:
        """`index`, with its invariant terms replaced by one name unless they are no longer than that."""
        invariant, rest = Linear.of(index).partition(is_invariant)
        terms = {within_swizzle(atom, buffer, stmt): factor for atom, factor in rest.terms.items()}
        value = invariant.expr(index.dtype)
        if len(invariant.terms) > 1 or any(not isinstance(atom, Var) for atom in invariant.terms):
            let = Let(Var(f"{buffer.name}_{suffix}", index.dtype), value, origin=descend(stmt.origin))
            invariant = Linear({lets.setdefault(value, let).var: 1})
        return (Linear(terms, rest.constant) + invariant).expr(index.dtype)

    def within_swizzle(atom: Expr, buffer: Buffer, stmt: Stmt) -> Expr:
        """Shortens each side of an XOR on its own, since no term can be moved out of one."""
        if isinstance(atom, Binary) and atom.op == "^":
            return map_children(atom, lambda side: shorten(side, buffer, stmt, "swizzle"))
        return atom

    def visit(node: Node, stmt: Stmt) -> Any:
        stmt = node if isinstance(node, Stmt) else stmt
        node = map_children(node, lambda child: visit(child, stmt))
        match node:
            case Load(buffer, (index,)) | Store(buffer, (index,)) if buffer.scope != "local":
                return replace(node, indices=(shorten(index, buffer, stmt),))
            case Region(buffer, (start,)) if buffer.scope != "local":
                return replace(node, starts=(shorten(start, buffer, stmt),))
        return node

    body = tuple(visit(stmt, stmt) for stmt in kernel.body)
    if not lets:
        return kernel
    count = f"{len(lets)} offsets are" if len(lets) > 1 else "One offset is"
    remark(kernel, f"{count} now computed once per thread.")
    return replace(kernel, body=(*lets.values(), *body))
