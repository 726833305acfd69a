from __future__ import annotations

from dataclasses import replace

from workbench.ir.analysis.safety.divisors import may_divide_by_zero
from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.arith.inequalities import excess, may_wrap
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import Binary, Expr, Load, Node, RuntimeCheck, Select, all_of, conjuncts
from workbench.ir.rewrite import find, rewrite, variables
from workbench.ir.stmt import Body, For, If, Kernel, guarded
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark


def _is_guarded(node: Node) -> bool:
    """Is this a loop whose whole body is one `if`, which reads no memory and is no bounds check?"""
    match node:
        case For(var, start, stop, (If(condition),)):
            reads_memory = find((start, stop, condition), Load)
            return var.dtype == "int32" and not reads_memory and not find(condition, RuntimeCheck)
    return False


@block_pass("cpu", when=lambda kernel: any(map(_is_guarded, find(kernel, For))))
def tighten_loops(kernel: Kernel, context: Context) -> Kernel:
    """Turn guards into loop bounds, so that no iteration is spent on finding that it has nothing to do.

        for xi in range(8):             ->      for xi in range(T.min(8, 100 - xo * 8)):
            if xo * 8 + xi < 100: ...               ...

    A loop-invariant test, which is the same on every iteration, moves out of the loop, where it may bound the next one.
    With an `else`, the loop is cut in two: the iterations that pass, and then those that fail.

    Known as loop bound tightening, with loop unswitching for invariant tests and index-set splitting for an `else`.
    """
    ranges = ranges_of(kernel, context.sizes)
    return rewrite(kernel, lambda node: _tightened(node, ranges), expressions=False)


def _tightened(loop: Node, ranges: Ranges) -> Body | None:
    if not isinstance(loop, For) or not _is_guarded(loop):
        return None
    (branch,) = loop.body
    assert isinstance(branch, If)
    start, stop = loop.start, loop.stop
    invariant: list[Expr] = []
    kept: list[Expr] = []
    for part in conjuncts(branch.condition):
        if may_divide_by_zero(part):
            kept.append(part)
        elif loop.var not in variables(part):
            invariant.append(part)
        elif not (limit := _limit(part, loop)) or may_wrap(part, ranges) or may_wrap(limit[1], ranges):
            kept.append(part)
        elif limit[0] == "stop":
            stop = simplify(Binary("min", stop, limit[1]), ranges)
        else:
            start = simplify(Binary("max", start, limit[1]), ranges)
    name = loop.var.name
    is_bounded = (start, stop) != (loop.start, loop.stop)
    if not branch.otherwise and len(kept) < len(conjuncts(branch.condition)):
        if is_bounded:
            remark(loop, f"Loop `{name}` now runs from `{start}` to `{stop}`, where its guard holds.")
        tight = replace(loop, start=start, stop=stop, body=guarded(all_of(kept), branch.body))
        return guarded(all_of(invariant), (tight,))
    if kept:
        remark(loop, f"Loop `{name}` keeps its guard, because `{kept[0]}` is no simple limit on `{name}`.")
        return None
    passing, failing = replace(loop, body=branch.body), replace(loop, body=branch.otherwise)
    if not is_bounded:
        unswitched = replace(branch, condition=all_of(invariant), body=(passing,), otherwise=(failing,))
        return (unswitched,) if invariant else None
    if start != loop.start or loop.kind not in ("serial", "rolled"):
        return None
    remark(loop, f"Loop `{name}` is cut in two at `{stop}`, where its test starts to fail.")
    cut: Expr = simplify(Binary("max", start, stop), ranges)
    if invariant:
        cut = Select(all_of(invariant), cut, start)
    pieces = replace(passing, stop=cut), replace(failing, start=cut)
    return tuple(stmt for piece in pieces for stmt in _tightened(piece, ranges) or (piece,))


def _limit(condition: Expr, loop: For) -> tuple[str, Expr] | None:
    """The condition solved for the loop's index: the "start" or the "stop" that it amounts to."""
    total = excess(condition)
    if total is None:
        return None
    factor = total.terms.get(loop.var, 0)
    rest = Linear({atom: each for atom, each in total.terms.items() if atom is not loop.var}, total.constant)
    if not factor or loop.var in variables(tuple(rest.terms)):
        return None
    if factor > 0:
        return "stop", (Linear({}, factor) - rest).expr() // factor
    return "start", (rest + Linear({}, -factor - 1)).expr() // -factor
