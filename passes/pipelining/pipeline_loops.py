from __future__ import annotations

import math
from dataclasses import replace

from workbench.ir.arith.bounds import ranges_of
from workbench.ir.expr import Binary, Buffer, Const, Expr, Load, Region, Var
from workbench.ir.instructions import CommitGroup, WaitGroup
from workbench.ir.origin import descend
from workbench.ir.rewrite import adopt, exchange, find, substitute, variables
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Let, Stmt
from workbench.ir.support.phrases import counted
from workbench.passes.figures.pipeline import Action, Pipeline, Role
from workbench.passes.loops.simplify import tidy
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.pipelining import prefetch
from workbench.passes.pipelining.prefetch import Prefetch, in_version, listed
from workbench.passes.pipelining.registers import MAX_REGISTERS, REGISTER_FILE, fragment_registers
from workbench.passes.tile.operator import Site
from workbench.passes.tile.ops.copy import TileCopy
from workbench.passes.tile.ops.copy_async import NO_RUN, AsyncCopy, longest_run
from workbench.passes.tile.thread_ranges import collectives

_WORKING_REGISTERS = 80  # for addresses, and for the operands of `mma`


@block_pass("tile", when=prefetch.has_pipelines)
def pipeline_loops(kernel: Kernel, context: Context) -> Kernel:
    """Start each iteration's loads some iterations early, so that they arrive while the threads compute.

    A tile gets one version for each stage, and the versions are used in turn:

        for k in T.Pipelined(8, num_stages=3):      (start the loads of iterations 0 and 1)
            T.copy(A[k], a)                   ->    for k in range(8):
            use(a)                                      T.wait_group("copy", pending=1)
                                                        T.async_copy(A[k + 2], a[(k + 2) % 3])
                                                        use(a[k % 3])

    Where there is no `cp.async`, as on a T4, the next iteration's tile waits in registers instead.
    """
    replaced: set[Buffer] = set()
    while loops := [each for each in find(kernel, For) if prefetch.is_pipelined(each)]:
        loop, site = loops[-1], Site.of(kernel, context)
        site = next(
            (at for each, at in collectives(kernel.body, site) if any(each is stmt for stmt in loop.body)), site
        )
        asynchronous, held = _routes(loop, kernel, site)
        if not asynchronous and not held:
            remark(loop, f"Loop `{loop.var.name}` has nothing to load early, so its iterations run one after another.")
            kernel = exchange(kernel, loop, replace(loop, kind="serial", stages=0))
            continue
        doubled = _has_room_to_double(held, kernel, site)
        replaced |= {load.tile for load in asynchronous + held}
        body = _pipelined(loop, asynchronous, held, doubled)
        kernel = prefetch.without_unused(exchange(kernel, loop, tidy(body, ranges_of(body, site.ranges))), replaced)
        _explain(loop, asynchronous, held, doubled, kernel)
    return kernel


def _routes(loop: For, kernel: Kernel, site: Site) -> tuple[list[Prefetch], list[Prefetch]]:
    """The copies that use `cp.async`, and those that wait in registers."""
    asynchronous: list[Prefetch] = []
    held: list[Prefetch] = []
    for branch in (stmt for stmt in loop.body if isinstance(stmt, If)):
        for copy in filter(prefetch.is_load, find(branch, TileCopy)):
            remark(copy, f"`{copy.dst.buffer.name}` is not loaded early, because it stands under an `if`.")
    for load in prefetch.prefetches(loop, kernel):
        copy, name = load.copy, load.tile.name
        obstacle = f"num_stages is {loop.stages}" if loop.stages < 2 else prefetch.dependence(load, loop, kernel)
        reason = prefetch.needs_threads(copy, site.ranges)
        if site.target.capability < 80:
            reason = f"{site.target.name} has no `cp.async`"
        elif not reason and not longest_run(copy.src, copy.dst, load.layout, site.ranges):
            reason = f"`cp.async` cannot load it: {NO_RUN}"
        if reason and _registers_left([*held, load], kernel, site) < _WORKING_REGISTERS:
            obstacle = obstacle or f"{reason}, and the threads have too few registers to hold it"
        if obstacle:
            remark(copy, f"`{name}` is not loaded early, because {obstacle}.")
        elif reason:
            remark(copy, f"`{name}` is loaded one iteration early and waits in registers, because {reason}.")
            held.append(load)
        else:
            asynchronous.append(load)
    return asynchronous, held


def _registers_left(held: list[Prefetch], kernel: Kernel, site: Site) -> float:
    """For each thread. An element that is loaded by itself takes a whole register, however small it is."""
    used = fragment_registers(kernel)
    for load in held:
        in_runs = longest_run(load.copy.src, load.copy.dst, None, site.ranges)
        used += max(load.tile.nbytes / 4, 0 if in_runs else math.prod(load.tile.static_shape))
    return min(MAX_REGISTERS, REGISTER_FILE // kernel.thread_count) - used / site.threads


def _has_room_to_double(held: list[Prefetch], kernel: Kernel, site: Site) -> bool:
    """A second version saves a barrier on each iteration.

    A quarter of the memory is left for what later passes need.
    """
    tiles = [alloc.buffer for alloc in find(kernel, Alloc) if alloc.buffer.scope == "shared"]
    return sum(tile.nbytes for tile in (*tiles, *(load.tile for load in held))) <= site.target.shared_bytes * 3 // 4


def _pipelined(loop: For, asynchronous: list[Prefetch], held: list[Prefetch], doubled: bool) -> Body:
    limits = [Let(Var(name, end.dtype), end) for name, end in (("start", loop.start), ("stop", loop.stop))]
    start, stop = (let.var if find(let.value, Load) else let.value for let in limits)
    allocs = {load.tile: prefetch.versions(load, loop.stages) for load in asynchronous}
    allocs |= {load.tile: prefetch.versions(load, 2 if doubled else 1) for load in held}
    tiles = {tile: alloc.buffer for tile, alloc in allocs.items()}
    registers = {load.tile: replace(load.tile, name=f"{load.tile.name}_next", scope="fragment") for load in held}

    def for_iteration(iteration: Expr, copies: list[Stmt]) -> Body:
        """The copies as that iteration would make them, if there is such an iteration."""
        if not copies:
            return ()
        index, named = iteration, tuple[Stmt, ...]()
        if isinstance(stop, Const) and loop.var in variables(iteration):
            # Later passes know ranges and not conditions. This spares them guarding against an iteration past the last.
            index = Var(f"{loop.var.name}_next", iteration.dtype)
            named = (Let(index, Binary("min", iteration, stop - 1)),)
        fresh = tuple(replace(copy, origin=descend(copy.origin)) for copy in copies)
        return (If(iteration < stop, (*named, *in_version(substitute(fresh, {loop.var: index}), tiles, iteration))),)

    starts: list[Stmt] = [AsyncCopy(load.copy.src, load.copy.dst, origin=load.copy.origin) for load in asynchronous]
    fetches: list[Stmt] = [replace(load.copy, dst=Region.whole(registers[load.tile])) for load in held]
    drops = tuple(adopt(TileCopy(Region.whole(registers[load.tile]), load.copy.dst), load.copy.origin) for load in held)
    work = tuple(stmt for stmt in loop.body if not any(stmt is load.written for load in asynchronous + held))
    before, top, after = for_iteration(start, fetches), for_iteration(loop.var + 1, fetches), tuple[Stmt, ...]()
    if asynchronous:
        ahead, early = loop.stages - 1, Var(loop.var.name, loop.var.dtype)
        before = (For(early, start, start + ahead, (*for_iteration(early, starts), CommitGroup("copy"))), *before)
        top = (WaitGroup("copy", ahead - 1), *for_iteration(loop.var + ahead, starts), CommitGroup("copy"), *top)
        after = (WaitGroup("copy"),)
    body = (*in_version(drops, tiles, loop.var), *top, *in_version(work, tiles, loop.var))
    return (
        *(let for let in limits if let.var in (start, stop)),
        *allocs.values(),
        *map(Alloc, registers.values()),
        *before,
        replace(loop, start=start, stop=stop, body=body, kind="serial", stages=0),
        *after,
    )


def _explain(loop: For, asynchronous: list[Prefetch], held: list[Prefetch], doubled: bool, kernel: Kernel) -> None:
    sentences = []
    if held:
        versions = (
            "two versions, so that one barrier an iteration is enough" if doubled else "room for only one version"
        )
        sentences.append(
            f"Each iteration loads the next one's {listed(held)} into registers. Shared memory has {versions}."
        )
    if asynchronous:
        sentences.append(
            f"`cp.async` loads {listed(asynchronous)} "
            f"{counted(loop.stages - 1, 'iteration')} early, into {loop.stages} "
            "versions. Each iteration waits for its own tile only, "
            "and refills the version that the iteration before has used."
        )
    why, figure = " ".join(sentences), _figure(loop, asynchronous, held, doubled)
    remark(loop, why)
    step(loop, f"Pipeline loop {loop.var.name}", why, result=kernel, figure=figure)


def _figure(loop: For, asynchronous: list[Prefetch], held: list[Prefetch], doubled: bool) -> Pipeline:
    ahead, barrier = loop.stages - 1, Action("wait", "sync_threads")
    iteration = [  # each action, with whether this loop has it
        (barrier, held and not doubled),
        (Action("load", f"store {_names(held)}"), held),
        (Action("wait", f"wait_group {ahead - 1}"), asynchronous),
        (barrier, True),
        (Action("load", f"cp.async {_names(asynchronous)}", ahead), asynchronous),
        (Action("fetch", f"load {_names(held)} to registers", 1), held),
    ]
    tiles = {load.tile for load in asynchronous + held}
    users = [stmt for stmt in loop.body if not prefetch.is_load(stmt) and prefetch.uses(stmt, tiles)]
    role = Role("all warps", (*(action for action, happens in iteration if happens), *map(prefetch.use_action, users)))
    versions = loop.stages if asynchronous else 2 if doubled else 1
    return Pipeline(loop.var.name, versions, prefetch.iteration_count(loop), (role,))


def _names(loads: list[Prefetch]) -> str:
    return ", ".join(load.tile.name for load in loads)
