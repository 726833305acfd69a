from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench.ir.effects import written_buffers
from workbench.ir.expr import Load, Node, Var
from workbench.ir.instructions import SetRegisters, SyncThreads
from workbench.ir.instructions.wgmma import WARPGROUP
from workbench.ir.layout import Layout
from workbench.ir.origin import descend
from workbench.ir.rewrite import adopt, bodies, find, map_children, rewrite, variables
from workbench.ir.stmt import Body, For, If, Kernel, Let, Stmt
from workbench.ir.target import MAX_THREADS, WARP
from workbench.passes.gpu import prefetch
from workbench.passes.gpu.hopper import on_hopper, tma_obstacle
from workbench.passes.gpu.prefetch import MAX_REGISTERS, REGISTER_FILE, Prefetch, in_version
from workbench.passes.gpu.ring import Ring
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.tile.operator import Site

_PRODUCER_REGISTERS = 24


@on_hopper
@block_pass("tile", "tile", when=prefetch.has_pipelines)
def specialize_warps(kernel: Kernel, context: Context) -> Kernel:
    """Give a pipelined loop's loads to extra threads, the *producers*, so that the *consumers* only compute.

    One producer asks TMA for each tile, and runs ahead until every version is in use. Each version has two
    mbarriers: "full" tells the consumers that it has landed, and "empty" tells the producer that they are done.

        for k in T.Pipelined(n):          producer:  for k:  wait(empty[k % 3])
            T.copy(A[k], a)         ->                       T.bulk_load(A[k], a[k % 3], full[k % 3])
            use(a)                        consumer:  for k:  wait(full[k % 3])
                                                             use(a[k % 3]);  arrive(empty[k % 3])
    """
    site, consumers = Site.of(kernel, context), kernel.thread_count
    rings = {id(ring.loop): ring for ring in _Planner(kernel, site).rings(kernel.body)}
    if not rings:
        return kernel
    (thread,) = kernel.threads
    give, take = _trade_registers(kernel)
    counters = tuple(stmt for ring in rings.values() for stmt in ring.counter_setup())
    producer = (*give, If(thread.equals(consumers), (*counters, *_producer(kernel.body, rings))))
    consumer = (*take, *counters, *_consumer(kernel.body, rings, consumers))
    body = (
        *(alloc for ring in rings.values() for alloc in ring.allocations()),
        If(thread.equals(0), tuple(ring.initialisation(consumers) for ring in rings.values())),
        SyncThreads(),
        If(thread >= consumers, producer, consumer),
    )
    result = replace(kernel, block_shape=(consumers + WARPGROUP,), body=adopt(body, kernel.origin))
    result = prefetch.without_unused(result, {tile for ring in rings.values() for tile in ring.tiles})
    for ring in rings.values():
        why = (
            f"Thread {consumers} loads {prefetch.listed(ring.loads)} with TMA, up to {ring.loop.stages} "
            f"trip{'s' * (ring.loop.stages > 1)} ahead of the {consumers} threads that use them."
        )
        remark(ring.loop, why)
        step(ring.loop, f"Specialize loop {ring.loop.var.name}", why, result=result, figure=ring.figure())
    return result


class _Planner:
    """A producer runs the kernel's loops and branches by itself, so they may use nothing that consumers compute."""

    def __init__(self, kernel: Kernel, site: Site) -> None:
        self.kernel, self.site = kernel, site
        self.written = written_buffers(kernel.body)
        self.private: set[Var] = set(kernel.threads)

    def is_private(self, *nodes: Node) -> bool:
        computed = any(load.buffer in self.written or load.buffer.scope != "global" for load in find(nodes, Load))
        return computed or not self.private.isdisjoint(variables(nodes))

    def rings(self, body: Body, repeats: bool = False, hidden: bool = False) -> Iterator[Ring]:
        for stmt in body:
            if isinstance(stmt, Let) and self.is_private(stmt.value):
                self.private.add(stmt.var)
            controls = (
                (stmt.start, stmt.stop) if isinstance(stmt, For) else (stmt.condition,) if isinstance(stmt, If) else ()
            )
            inside = hidden or self.is_private(*controls)
            if isinstance(stmt, For) and stmt.kind == "pipelined" and stmt.stages > 0:
                if loads := [
                    each for each in prefetch.prefetches(stmt, self.kernel) if self.accepts(each, stmt, inside)
                ]:
                    yield Ring(stmt, loads, repeats)
                    continue
            for inner in bodies(stmt):
                yield from self.rings(inner, repeats or isinstance(stmt, For), inside)

    def accepts(self, load: Prefetch, loop: For, hidden: bool) -> bool:
        source, threads = load.copy.src, self.kernel.thread_count
        obstacle = prefetch.dependence(load, loop, self.kernel)
        if not obstacle:
            versions = prefetch.versions(load, loop.stages, aligned=True)
            copy = in_version(load.copy, {load.tile: versions.buffer}, loop.var)
            obstacle = tma_obstacle(copy, versions.layout if isinstance(versions.layout, Layout) else None, self.site)
        if not obstacle and source.buffer in self.written:
            obstacle = f"this kernel also writes `{source.buffer.name}`, and a producer would not wait for that"
        if not obstacle and (hidden or self.is_private(source)):
            obstacle = "which tiles are loaded depends on values that only the consumers have"
        if not obstacle and (len(self.kernel.threads) > 1 or threads % WARP or threads + WARPGROUP > MAX_THREADS):
            obstacle = f"producers can join only a row of whole warps, of up to {MAX_THREADS - WARPGROUP} threads"
        if obstacle:
            remark(load.copy, f"`{load.tile.name}` is not loaded by TMA, because {obstacle}.")
        return not obstacle


def _producer(body: Body, rings: dict[int, Ring]) -> Body:
    """The loads, and just the loops, branches and names that lead to them."""
    kept: list[Stmt] = []
    for stmt in reversed(body):
        if id(stmt) in rings:
            kept.insert(0, rings[id(stmt)].producer())
        elif isinstance(stmt, Let) and stmt.var in variables(tuple(kept)):
            kept.insert(0, replace(stmt, origin=descend(stmt.origin)))
        elif any(id(loop) in rings for loop in find(stmt, For)):
            sides: dict[str, Any] = {"kind": "serial", "stages": 0} if prefetch.is_pipelined(stmt) else {}
            sides |= {
                name: _producer(getattr(stmt, name), rings) for name in ("body", "otherwise") if hasattr(stmt, name)
            }
            kept.insert(0, replace(stmt, origin=descend(stmt.origin), **sides))
    return tuple(kept)


def _consumer(body: Body, rings: dict[int, Ring], threads: int) -> Body:
    def visit(node: Stmt) -> Stmt:
        return rings[id(node)].consumer() if id(node) in rings else map_children(node, visit) if bodies(node) else node

    def without_producers(node: Node) -> Node | None:
        return replace(node, barrier=1, threads=threads) if isinstance(node, SyncThreads) and not node.barrier else None

    return rewrite(tuple(map(visit, body)), without_producers, expressions=False)


def _trade_registers(kernel: Kernel) -> tuple[Body, Body]:
    """Every thread starts with an equal share of the register file, which is more than a producer needs.

    A block that trades takes the whole file and so runs alone, which pays only if its fragments are large.
    """
    groups, rest = divmod(kernel.thread_count, WARPGROUP)
    share = REGISTER_FILE // (kernel.thread_count + WARPGROUP) // 8 * 8
    if (
        rest
        or share > MAX_REGISTERS
        or groups > 3
        or 2 * prefetch.fragment_registers(kernel) < share * kernel.thread_count
    ):
        return (), ()
    taken = (share * (groups + 1) - _PRODUCER_REGISTERS) // groups // 8 * 8
    remark(
        kernel, f"Of {share} registers each, producers keep {_PRODUCER_REGISTERS}, so that consumers can have {taken}."
    )
    return (SetRegisters(_PRODUCER_REGISTERS),), (SetRegisters(taken, more=True),)
