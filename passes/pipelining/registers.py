"""How the warpgroups of a block share the register file, with `T.set_registers`.

Every thread starts with an equal share. What one warpgroup gives back goes to a pool, and one that asks for more
waits until the pool has it. So counts that add up to more than the block started with hang the GPU.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from workbench.ir.analysis.warps import active_mask
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.instructions import SetRegisters
from workbench.ir.instructions.wgmma import WARPGROUP
from workbench.ir.rewrite import bodies, find
from workbench.ir.stmt import Alloc, Body, If, Kernel, Pragma
from workbench.ir.text.printer import headline
from workbench.passes.notes import remark

REGISTER_FILE, MAX_REGISTERS = 65536, 255  # for a block, and for a thread
_GRAIN = 8
_PRODUCER_NEEDS = 24  # the fewest that a warpgroup can keep


def fragment_registers(kernel: Kernel) -> float:
    """How many of the block's registers its fragments take, if none is replicated."""
    return sum(alloc.buffer.nbytes for alloc in find(kernel, Alloc) if alloc.buffer.scope == "fragment") / 4


def equal_share(threads: int) -> int:
    return REGISTER_FILE // threads // _GRAIN * _GRAIN


def trade_registers(kernel: Kernel) -> tuple[Body, Body]:
    """The first line of a warpgroup of producers that joins this kernel, and that of its present threads.

    A block that trades takes the whole file and so runs alone, which pays only if its fragments are large.
    """
    threads = kernel.thread_count
    groups, share = threads // WARPGROUP, equal_share(threads + WARPGROUP)
    if threads % WARPGROUP or groups not in (2, 3) or 2 * fragment_registers(kernel) < share * threads:
        return (), ()
    pool = share * (groups + 1)
    taken = (pool - _PRODUCER_NEEDS) // groups // _GRAIN * _GRAIN
    kept = pool - groups * taken
    remark(kernel, f"Of {share} registers each, producers keep {kept}, so that consumers can have {taken}.")
    return (SetRegisters(kept),), (SetRegisters(taken, more=True),)


def check_trades(kernel: Kernel) -> None:
    """Refuses counts that would hang a GPU, or whose effect the hardware leaves undefined."""
    if not (trades := find(kernel, SetRegisters)):
        return
    threads, share = kernel.thread_count, equal_share(kernel.thread_count)
    if threads % WARPGROUP or share > MAX_REGISTERS:
        raise Error(
            f"Registers can be traded among three or more whole warpgroups of {WARPGROUP} threads, "
            f"and this block has {threads} threads.",
            f"leaving it out: in a smaller block each thread can have all {MAX_REGISTERS} registers anyway.",
            trades[0].span,
        )
    held, traded = np.full(threads // WARPGROUP, share), np.zeros(threads // WARPGROUP, bool)
    for trade, groups in _trades(kernel.body, np.ones(threads, bool), kernel):
        if (traded & groups).any():
            raise Error(
                "A warpgroup can set its registers only once.", "one T.set_registers for each role.", trade.span
            )
        if trade.count != share and trade.more != (trade.count > share):
            hint = f"more={not trade.more}."
            raise Error(
                f"Each thread starts with {share} registers here, and this sets {trade.count}.", hint, trade.span
            )
        held[groups], traded = trade.count, traded | groups
    if held.sum() > share * len(held):
        raise Error(
            f"The warpgroups would have {' + '.join(map(str, held))} = {held.sum()} registers a thread, but start with "
            f"{len(held)} × {share} = {share * len(held)}. On a GPU one of them would wait for ever.",
            "asking for fewer, or giving more back.",
            max(trades, key=lambda trade: trade.count).span,
        )


def _trades(body: Body, here: Array, kernel: Kernel) -> Iterator[tuple[SetRegisters, Array]]:
    """Each with the warpgroups that run it. `here` are the threads that run `body`."""
    for stmt in body:
        if isinstance(stmt, SetRegisters):
            groups = here.reshape(-1, WARPGROUP)
            if (groups.any(axis=1) != groups.all(axis=1)).any():
                raise Error("Only a part of a warpgroup runs this T.set_registers.", "all 128 threads.", stmt.span)
            yield stmt, groups[:, 0]
        elif isinstance(stmt, If) and (taken := active_mask(stmt.condition, kernel)) is not None:
            yield from _trades(stmt.body, here & taken, kernel)
            yield from _trades(stmt.otherwise, here & ~taken, kernel)
        elif isinstance(stmt, Pragma):
            yield from _trades(stmt.body, here, kernel)
        elif bodies(stmt) and (inside := find(stmt, SetRegisters)):
            raise Error(
                f"Under `{headline(stmt)}` it is not known which warpgroups set their registers, or how often.",
                "a branch on the thread's index itself, such as `if tx >= 256`.",
                inside[0].span,
            )
