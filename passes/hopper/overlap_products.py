from __future__ import annotations

from dataclasses import replace

from workbench.ir.expr import Buffer, Const, Load, Node
from workbench.ir.instructions import BarrierArrive, WaitGroup, WgmmaFence
from workbench.ir.rewrite import find, names, rewrite
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Stmt, Store
from workbench.passes.hopper.products import Product, is_private_work, with_products
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark


def _sole_product(loop: For, kernel: Kernel) -> tuple[Body, Product] | None:
    """The loop's one GEMM, if each iteration waits for a stage of its tiles, multiplies them and gives it back."""
    if not any(isinstance(stmt, WgmmaFence) for stmt in loop.body):
        return None
    *items, product = with_products(loop.body)
    if not isinstance(product, Product) or not all(is_private_work(item, kernel) for item in items):
        return None
    before = tuple(item for item in items if isinstance(item, Stmt))
    is_ring = len(product.waits) == len(product.releases) == 1 and product.can_hold_its_tiles
    reads_only_tiles = len(product.registers) == 1
    return (before, product) if is_ring and reads_only_tiles and product.registers.isdisjoint(names(before)) else None


@block_pass("thread", when=lambda kernel: any(_sole_product(loop, kernel) for loop in find(kernel, For)))
def overlap_products(kernel: Kernel, context: Context) -> Kernel:
    """Start each iteration's `wgmma`s before those of the last have finished, so that the tensor cores never idle.

    The threads then wait for the iteration before, and it is that iteration's version of the tiles which they give
    back:

        T.wgmma(a[k % 3], ...)                  T.wgmma(a[k % 3], ...)
        T.wait_group("wgmma")             ->    T.wait_group("wgmma", pending=1)
        T.mbarrier_arrive(empty[k % 3])         if held >= 0: T.mbarrier_arrive(empty[held])
                                                held = k % 3
    """

    def overlap(loop: Node) -> Body | None:
        if not isinstance(loop, For) or not (found := _sole_product(loop, kernel)):
            return None
        before, product = found
        (release,) = product.releases
        held = Load(Buffer("held", (), "int32", "local"), ())
        give_back = If(held >= 0, (BarrierArrive(replace(release.barrier, starts=(held,))),))
        hold = Store(held.buffer, (), release.barrier.starts[0])
        iteration = (*before, *product.waits, *product.start, WaitGroup("wgmma", 1), give_back, hold)
        remark(loop, f"Nothing else in loop `{loop.var.name}` uses the accumulator, so its products overlap.")
        return (
            Alloc(held.buffer),
            Store(held.buffer, (), Const(-1)),
            *product.first_pins,
            replace(loop, body=iteration),
            WaitGroup("wgmma"),
            *product.last_pins,
            give_back,
        )

    return rewrite(kernel, overlap, expressions=False)
