"""The accesses that stand outside a loop and may still happen while it runs.

A pass that moves a statement within a loop cannot find all its dependences in the loop's body. After
`specialize_warps`, nothing in this consumer's loop writes `rows`, and yet it changes in every iteration:

    producer:  for k:  T.bulk_load(table[k], rows, full)
    consumer:  for k:  T.mbarrier_wait(full, ...)
                       T.copy(x[rows[2]], s)
"""

from __future__ import annotations

from workbench.ir.analysis.effects import Access, accesses, conditions_around
from workbench.ir.analysis.warps import threads_under
from workbench.ir.instructions import Asynchronous, Instruction
from workbench.ir.operation import Operation
from workbench.ir.rewrite import find, statements
from workbench.ir.stmt import For, Kernel


def concurrent_accesses(loop: For, kernel: Kernel) -> list[Access]:
    """The accesses of other threads and of pending operations. A loop that neither waits nor signals relies on none."""
    if not any(each.in_order for each in find(loop, Instruction)):
        return []
    inside = {id(stmt) for stmt in statements(loop.body)}
    outside = [use for use in accesses(kernel.body) if id(use.stmt) not in inside and use.buffer.scope != "local"]
    others = ~threads_under(conditions_around(loop, kernel.body), kernel)
    return [use for use in outside if is_in_flight(use) or (threads_under(use.conditions, kernel) & others).any()]


def is_in_flight(use: Access) -> bool:
    """Whether the access is still pending after its statement: it is an operand of an asynchronous operation."""
    operands = use.stmt.operands() if isinstance(use.stmt, Operation) else []
    return isinstance(use.stmt, Asynchronous) and any(use.buffer is region.buffer for region, _ in operands)
