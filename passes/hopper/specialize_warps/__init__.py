from __future__ import annotations

from dataclasses import replace

from workbench.ir.expr import Node
from workbench.ir.instructions import SyncThreads
from workbench.ir.instructions.sync import NAMED_BARRIERS
from workbench.ir.instructions.wgmma import WARPGROUP
from workbench.ir.rewrite import adopt, bodies, find, map_children, rewrite, statements, substitute
from workbench.ir.stmt import Body, If, Kernel, RoleSplit, Stmt
from workbench.ir.support.phrases import counted
from workbench.passes.hopper.large_kernels import is_small, why_not_large
from workbench.passes.hopper.specialize_warps.producers import Rings, plan_rings, producer_program
from workbench.passes.hopper.tma_copies import on_hopper
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.pipelining import prefetch
from workbench.passes.pipelining.multi_buffer import without_unused
from workbench.passes.pipelining.plans import with_plain_pipelines
from workbench.passes.pipelining.registers import reallocate_registers
from workbench.passes.tile.operator import Site


@on_hopper
@block_pass("tile", when=prefetch.has_pipelines)
def specialize_warps(kernel: Kernel, context: Context) -> Kernel:
    """Give a pipelined loop's loads to extra threads, the *producers*, so that the *consumers* only compute.

    One producer asks TMA for each tile, and runs ahead until every version is in use. Each version has two
    mbarriers: "full" tells the consumers that it has landed, and "empty" tells the producer that they are done.

        for k in T.Pipelined(n):          producer:  for k:  wait(empty[k % 3])
            T.copy(A[k], a)         ->                       T.bulk_load(A[k], a[k % 3], full[k % 3])
            use(a)                        consumer:  for k:  wait(full[k % 3])
                                                             use(a[k % 3]);  arrive(empty[k % 3])
    """
    given = kernel
    kernel = with_plain_pipelines(kernel)
    site, consumers = Site.of(kernel, context), kernel.thread_count
    rings = plan_rings(kernel, site)
    if not rings:
        return given
    (thread,) = kernel.threads
    give, take = reallocate_registers(kernel)
    counters = tuple(stmt for ring in rings.values() for stmt in ring.counter_setup())
    producer = (*give, If(thread.equals(consumers), (*counters, *producer_program(kernel.body, rings))))
    # With names of its own, what only one thread counts there is not taken to differ among the consumers.
    producer = substitute(producer, {name: replace(name) for stmt in statements(producer) for name in stmt.binds()})
    consumer = (*take, *counters, *_consumer_program(kernel.body, rings, consumers))
    body = (
        *(alloc for ring in rings.values() for alloc in ring.allocations()),
        If(thread.equals(0), tuple(ring.initialisation(consumers) for ring in rings.values())),
        SyncThreads(),
        RoleSplit(thread >= consumers, producer, consumer),
    )
    result = replace(kernel, block_shape=(consumers + WARPGROUP,), body=adopt(body, kernel.origin))
    result = without_unused(result, {tile for ring in rings.values() for tile in ring.tiles})
    for ring in rings.values():
        why = (
            f"Thread {consumers} loads {prefetch.listed(ring.loads)} with TMA, up to "
            f"{counted(ring.loop.stages, 'iteration')} ahead of the {consumers} threads that use them."
        )
        remark(ring.loop, why)
        step(ring.loop, f"Specialize loop {ring.loop.var.name}", why, result=result, figure=ring.figure())
    if is_small(result, context.target, context.options):
        reason = why_not_large(result, context.target, context.options)
        remark(kernel, f"The passes for large kernels, such as `persist_blocks`, are skipped, because {reason}.")
    return result


def _consumer_program(body: Body, rings: Rings, threads: int) -> Body:
    def visit(node: Stmt) -> Stmt:
        if ring := rings.get(id(node)):
            return ring.consumer(tuple(map(visit, ring.loop.body)))
        return map_children(node, visit) if bodies(node) else node

    number = min(set(NAMED_BARRIERS) - {each.barrier for each in find(body, SyncThreads)}, default=1)

    def without_producers(node: Node) -> Node | None:
        if isinstance(node, SyncThreads) and not node.barrier:
            return replace(node, barrier=number, threads=threads)
        return None

    return rewrite(tuple(map(visit, body)), without_producers, expressions=False)
