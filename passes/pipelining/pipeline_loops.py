from __future__ import annotations

import math
from dataclasses import replace

from workbench.ir.arith.bounds import ranges_of
from workbench.ir.control_flow import exit_test
from workbench.ir.expr import Buffer, Region
from workbench.ir.instructions import CommitGroup, WaitGroup
from workbench.ir.rewrite import adopt, exchange, find
from workbench.ir.stmt import Alloc, Body, For, If, Kernel
from workbench.ir.support.phrases import counted
from workbench.passes.figures.pipeline import Action, Pipeline, Role
from workbench.passes.loops.simplify import tidy
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.pipelining import prefetch
from workbench.passes.pipelining.follow_plan import PlanFollower
from workbench.passes.pipelining.multi_buffer import in_version, multi_buffer, without_unused
from workbench.passes.pipelining.plans import HandPlan, is_planned
from workbench.passes.pipelining.prefetch import Prefetch, listed
from workbench.passes.pipelining.registers import MAX_REGISTERS, REGISTER_FILE, fragment_registers
from workbench.passes.pipelining.rotate import LoopPart, rotate
from workbench.passes.tile.operator import Site
from workbench.passes.tile.ops.copy import TileCopy
from workbench.passes.tile.ops.copy_async import AsyncCopy, longest_run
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
    In a loop that was planned by hand, every statement runs in the stage and the order that the plan gives it.
    """
    while loop := next(filter(is_planned, find(kernel, For)), None):
        kernel = _as_planned(loop, kernel, _site_of(loop, kernel, context))
    replaced: set[Buffer] = set()
    while loops := [each for each in find(kernel, For) if prefetch.is_pipelined(each)]:
        loop = loops[-1]
        site = _site_of(loop, kernel, context)
        asynchronous, held = _routes(loop, kernel, site)
        if not asynchronous and not held:
            remark(loop, f"Loop `{loop.var.name}` has nothing to load early, so its iterations run one after another.")
            kernel = exchange(kernel, loop, replace(loop, kind="serial", stages=0))
            continue
        doubled = _has_room_to_double(held, kernel, site)
        replaced |= {load.tile for load in asynchronous + held}
        body = _pipelined(loop, asynchronous, held, doubled)
        kernel = without_unused(exchange(kernel, loop, tidy(body, ranges_of(body, site.ranges))), replaced)
        _explain(loop, asynchronous, held, doubled, kernel)
    return kernel


def _site_of(loop: For, kernel: Kernel, context: Context) -> Site:
    site = Site.of(kernel, context)
    return next((at for each, at in collectives(kernel.body, site) if any(each is stmt for stmt in loop.body)), site)


def _as_planned(loop: For, kernel: Kernel, site: Site) -> Kernel:
    follower = PlanFollower(HandPlan(loop, kernel), site)
    body = follower.body()
    kernel = without_unused(exchange(kernel, loop, tidy(body, ranges_of(body, site.ranges))), set(follower.tiles))
    why = follower.explanation()
    remark(loop, why)
    step(loop, f"Pipeline loop {loop.var.name}", why, result=kernel, figure=follower.figure())
    return kernel


def _routes(loop: For, kernel: Kernel, site: Site) -> tuple[list[Prefetch], list[Prefetch]]:
    """The copies that use `cp.async`, and those that wait in registers."""
    asynchronous: list[Prefetch] = []
    held: list[Prefetch] = []
    for branch in (stmt for stmt in loop.body if isinstance(stmt, If)):
        why = "a `break` or `return` may end the loop first" if exit_test(loop) else "it stands under an `if`"
        for copy in filter(prefetch.is_load, find(branch, TileCopy)):
            remark(copy, f"`{copy.dst.buffer.name}` is not loaded early, because {why}.")
    for load in prefetch.prefetches(loop, kernel):
        copy, name = load.copy, load.tile.name
        obstacle = f"num_stages is {loop.stages}" if loop.stages < 2 else prefetch.dependence(load, loop, kernel)
        reason = prefetch.async_obstacle(load, site)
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
    allocs = {load.tile: multi_buffer(load.alloc, loop.stages) for load in asynchronous}
    allocs |= {load.tile: multi_buffer(load.alloc, 2 if doubled else 1) for load in held}
    registers = {load.tile: replace(load.tile, name=f"{load.tile.name}_next", scope="fragment") for load in held}
    parts: list[LoopPart] = []
    for load in held:
        drop = TileCopy(Region.whole(registers[load.tile]), load.copy.dst)
        parts.append(LoopPart((adopt(drop, load.copy.origin),), 0))
    if asynchronous:
        ahead = loop.stages - 1
        starts = tuple(AsyncCopy(load.copy.src, load.copy.dst, origin=load.copy.origin) for load in asynchronous)
        # A round with nothing left to load commits an empty group, so that the wait can count groups.
        commit = LoopPart((CommitGroup("copy"),), -ahead, is_guarded=False)
        parts += (LoopPart((WaitGroup("copy", ahead - 1),), 0), LoopPart(starts, -ahead), commit)
    parts += (LoopPart((replace(load.copy, dst=Region.whole(registers[load.tile])),), -1) for load in held)
    parts += (
        LoopPart((stmt,), 0) for stmt in loop.body if not any(stmt is load.written for load in asynchronous + held)
    )
    tiles = {tile: alloc.buffer for tile, alloc in allocs.items()}
    exact = replace(loop.var)
    parts = [replace(part, body=in_version(part.body, tiles, exact)) for part in parts]
    rotation = rotate(replace(loop, kind="serial", stages=0), parts, exact=exact)
    after = (WaitGroup("copy"),) if asynchronous else ()
    return *allocs.values(), *map(Alloc, registers.values()), *rotation.body, *after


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
