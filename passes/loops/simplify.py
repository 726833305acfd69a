from __future__ import annotations

from workbench.ir.arith import simplify as arith
from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.expr import Const, Node
from workbench.ir.rewrite import Tree, rewrite, substitute
from workbench.ir.stmt import Body, For, If, Kernel, While
from workbench.passes.manager import Context, block_pass


@block_pass(("thread", "cpu"))
def simplify(kernel: Kernel, context: Context) -> Kernel:
    """Tidy the index arithmetic, and drop the loops and branches that decide nothing.

    Every loop and thread index has a known range, and that settles most divisions and guards:

        (xo * 32 + xi) // 32      ->      xo              since 0 <= xi < 32
        for x in range(1): ...    ->      ...             with 0 in place of x

    Floating-point arithmetic is never rearranged, because that would change the result.

    Known as algebraic simplification and constant folding, guided by value-range analysis. It is Halide's Simplify.
    """
    return tidy(kernel, ranges_of(kernel, context.sizes))


def tidy(tree: Tree, ranges: Ranges) -> Tree:
    """What the pass does, for passes that clean up the code they generate."""
    return rewrite(arith.simplify(tree, ranges), _prune, expressions=False)


def _prune(node: Node) -> Body | None:
    match node:
        case If(Const(holds), then, otherwise):
            return then if holds else otherwise
        case If(_, (), ()) | For(body=()) | While(Const(0)):
            return ()
        case For(var, Const(start) as first, Const(stop), body) if stop <= start + 1:
            return substitute(body, {var: first}) if stop > start else ()
    return None
