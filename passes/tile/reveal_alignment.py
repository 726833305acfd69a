from __future__ import annotations

import math
from dataclasses import replace

from workbench.ir.analysis.effects import accesses
from workbench.ir.arith.linear import Linear
from workbench.ir.expr import Expr, Load, Var
from workbench.ir.rewrite import exchange, find, substitute, variables
from workbench.ir.stmt import Kernel, Let
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark


def _factor(value: Expr) -> int:
    """The largest number that `value` is known to be a multiple of."""
    total = Linear.of(value)
    return math.gcd(total.constant, *total.terms.values())


def _hidden(kernel: Kernel) -> Let | None:
    """The first name for an even number that goes into an index of memory, directly or through later names."""
    lets = [let for let in find(kernel, Let) if let.var.dtype == "int32"]
    if not any(_factor(let.value) % 2 == 0 for let in lets):
        return None
    needed = variables(tuple(use.region for use in accesses(kernel.body) if use.buffer.scope in ("global", "shared")))
    for let in reversed(lets):
        if let.var in needed:
            needed |= variables(let.value)
    return next((let for let in lets if let.var in needed and _factor(let.value) % 2 == 0), None)


@block_pass("tile", when=lambda kernel: _hidden(kernel) is not None)
def reveal_alignment(kernel: Kernel, context: Context) -> Kernel:
    """Write out the names that hide an index's alignment.

    Wide accesses, `cp.async` and TMA each need an address that is known to be a multiple of their size.
    Later passes read that off the index, and a bare name tells them nothing:

        left = bx * 128
        T.copy(A[0, left], a)      ->      T.copy(A[0, bx * 128], a)

    Known as forward substitution. Triton gets the same facts from a divisibility analysis, AxisInfo.
    """
    while let := _hidden(kernel):
        factor = _factor(let.value)
        if factor and find(let.value, Load):  # memory may change, so it is still read where it was
            quotient = Var(f"{let.var.name}_over_{factor}")
            kept = replace(let, var=quotient, value=Linear.of(let.value).divmod(factor)[0].expr())
            kernel = substitute(exchange(kernel, let, kept), {let.var: quotient * factor})
        else:
            kernel = substitute(exchange(kernel, let, ()), {let.var: Linear.of(let.value).expr()})
        remark(let, f"`{let.var.name}` is written out, which shows that it is a multiple of {factor or 'anything'}.")
    return kernel
