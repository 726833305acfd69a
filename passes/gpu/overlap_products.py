from __future__ import annotations

from dataclasses import replace

from workbench.ir.effects import accesses
from workbench.ir.expr import Buffer, Const, Load, Node
from workbench.ir.instructions import (
    BarrierArrive,
    BarrierWait,
    CommitGroup,
    PinRegisters,
    WaitGroup,
    Wgmma,
    WgmmaFence,
)
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Let, Store
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark


def _only_multiplies(loop: For) -> bool:
    """Whether each trip waits for a version of its tiles, multiplies them from shared memory, and gives it back."""
    match loop.body:
        case (
            *before,
            BarrierWait(),
            PinRegisters(total),
            WgmmaFence(),
            For() | Wgmma(),
            CommitGroup("wgmma"),
            WaitGroup("wgmma", 0),
            PinRegisters(),
            BarrierArrive(empty),
        ) if all(isinstance(stmt, Let | Store) for stmt in before):
            others = {use.buffer for use in accesses(tuple(before))}
            is_ring = len(empty.starts) == 1 and not isinstance(empty.starts[0], Const)
            return is_ring and total.buffer not in others and all(buffer.scope != "shared" for buffer in others)
    return False


@block_pass("thread", "gpu", when=lambda kernel: any(map(_only_multiplies, find(kernel, For))))
def overlap_products(kernel: Kernel, context: Context) -> Kernel:
    """Start each trip's `wgmma`s before the last trip's have finished, so that the tensor cores never stand idle.

    The threads then wait for the trip before, and it is that trip's version of the tiles which they give back:

        T.wgmma(a[k % 3], ...)                  T.wgmma(a[k % 3], ...)
        T.wait_group("wgmma")             ->    T.wait_group("wgmma", pending=1)
        T.mbarrier_arrive(empty[k % 3])         if held >= 0: T.mbarrier_arrive(empty[held])
                                                held = k % 3
    """

    def overlap(loop: Node) -> Body | None:
        if not isinstance(loop, For) or not _only_multiplies(loop):
            return None
        *before, pin, fence, products, commit, wait, last_pin, arrive = loop.body
        assert isinstance(arrive, BarrierArrive)
        held = Load(Buffer("held", (), "int32", "local"), ())
        give_back = If(held >= 0, (BarrierArrive(replace(arrive.barrier, starts=(held,))),))
        hold = Store(held.buffer, (), arrive.barrier.starts[0])
        body = (*before, fence, products, commit, WaitGroup("wgmma", 1), give_back, hold)
        remark(loop, f"Nothing else in loop `{loop.var.name}` uses the accumulator, so its products overlap.")
        return (
            Alloc(held.buffer),
            Store(held.buffer, (), Const(-1)),
            pin,
            replace(loop, body=body),
            wait,
            last_pin,
            give_back,
        )

    return rewrite(kernel, overlap, expressions=False)
