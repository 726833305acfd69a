"""Which loads a producer can take over, and the program that it runs to find them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from workbench.ir.analysis.effects import written_buffers
from workbench.ir.control_flow import controls, exit_test, known, open_ended_loops
from workbench.ir.expr import Load, Node, Var
from workbench.ir.instructions.wgmma import WARPGROUP
from workbench.ir.layout import Layout
from workbench.ir.origin import descend
from workbench.ir.rewrite import bodies, find, variables
from workbench.ir.stmt import Body, For, If, Kernel, Let, Stmt
from workbench.ir.target import MAX_THREADS, WARP
from workbench.passes.hopper.specialize_warps.circular_buffer import CircularBuffer
from workbench.passes.hopper.tma_copies import tma_obstacle
from workbench.passes.notes import at_line, remark
from workbench.passes.pipelining import prefetch
from workbench.passes.pipelining.multi_buffer import in_stage, multi_buffer
from workbench.passes.pipelining.plans import is_planned
from workbench.passes.pipelining.prefetch import Prefetch
from workbench.passes.tile.operator import Site

CircularBuffers = dict[int, CircularBuffer]
"""The circular buffer of each pipelined loop, by the loop's `id`."""


@dataclass(frozen=True)
class ProducerLoad:
    """A load in a pipelined `loop`, with the statements `around` that loop, and why no producer can take it, if so."""

    load: Prefetch
    loop: For
    around: Body
    obstacle: str | None


def producer_loads(kernel: Kernel, site: Site) -> list[ProducerLoad]:
    return list(_Planner(kernel, site).loads(kernel.body, ()))


def plan_circular_buffers(kernel: Kernel, site: Site) -> CircularBuffers:
    planner = _Planner(kernel, site)
    loads = list(planner.loads(kernel.body, ()))
    for loop, why in planner.refused_loops:
        remark(loop, f"This loop gets no producer, because {why}.")
    accepted: dict[int, list[ProducerLoad]] = {}
    for each in loads:
        if each.obstacle:
            remark(each.load.copy, f"`{each.load.tile.name}` is not loaded by TMA, because {each.obstacle}.")
        else:
            accepted.setdefault(id(each.loop), []).append(each)
    return {
        key: CircularBuffer(group[0].loop, [each.load for each in group], group[0].around, site.ranges)
        for key, group in accepted.items()
    }


def producer_program(body: Body, buffers: CircularBuffers) -> Body:
    """The backward slice of the loads: they, and just the loops, branches and names that they depend on."""
    kept: list[Stmt] = []
    for stmt in reversed(body):
        if buffer := buffers.get(id(stmt)):
            kept.insert(0, buffer.producer(producer_program(buffer.loop.body, buffers)))
        elif isinstance(stmt, Let) and stmt.var in variables(tuple(kept)):
            kept.insert(0, replace(stmt, origin=descend(stmt.origin)))
        elif any(id(loop) in buffers for loop in find(stmt, For)):
            names = ("body", "otherwise") if isinstance(stmt, If) else ("body",)
            sides: dict[str, Any] = {name: producer_program(getattr(stmt, name), buffers) for name in names}
            if prefetch.is_pipelined(stmt):
                sides |= {"kind": "serial", "stages": 0}
            kept.insert(0, replace(stmt, origin=descend(stmt.origin), **sides))
    return tuple(kept)


class _Planner:
    """A producer runs the kernel's loops and branches by itself, so they may use nothing that consumers compute."""

    def __init__(self, kernel: Kernel, site: Site) -> None:
        self.kernel = kernel
        self.site = site
        self.written = written_buffers(kernel.body)
        self.private: set[Var] = set(kernel.threads)
        self.refused_loops: list[tuple[Stmt, str]] = []

    def is_private(self, *nodes: Node) -> bool:
        """Whether they use a value that only the consumers have."""
        computed = any(load.buffer in self.written or load.buffer.scope != "global" for load in find(nodes, Load))
        return computed or not self.private.isdisjoint(variables(nodes))

    def loads(self, body: Body, around: Body) -> Iterator[ProducerLoad]:
        for stmt in body:
            if isinstance(stmt, Let) and self.is_private(stmt.value):
                self.private.add(stmt.var)
            if is_planned(stmt):
                why = "its plan asks for more than that all loads come first, and run ahead by one distance"
                self.refused_loops.append((stmt, why))
                continue
            if prefetch.is_pipelined(stmt) and stmt.stages > 0:
                if exit_test(stmt):
                    self.refused_loops.append((stmt, "only the consumers would learn that it ends early"))
                for load in prefetch.prefetches(stmt, self.kernel):
                    obstacle = prefetch.dependence(load, stmt, self.kernel) or self.obstacle(load, stmt, around)
                    yield ProducerLoad(load, stmt, around, obstacle)
            for inner in bodies(stmt):
                yield from self.loads(inner, (*around, stmt))

    def obstacle(self, load: Prefetch, loop: For, around: Body) -> str | None:
        """Why no producer can take over this load, if none can."""
        source = load.copy.src
        threads = self.kernel.thread_count
        staged = multi_buffer(load.alloc, loop.stages, aligned=True)
        copy = in_stage(load.copy, {load.tile: staged.buffer}, loop.var)
        if rule := tma_obstacle(copy, staged.layout if isinstance(staged.layout, Layout) else None, self.site):
            return rule
        if source.buffer in self.written:
            return f"this kernel also writes `{source.buffer.name}`, and a producer would not wait for that"
        if self.is_private(source, *(control for stmt in (*around, loop) for control in controls(known(stmt)))):
            return "which tiles are loaded depends on values that only the consumers have"
        for other in open_ended_loops(self.kernel.body):
            if any(buffer.scope in ("global", "shared") for buffer in written_buffers(other.body)):
                return f"the whole block may have to vote on when another loop ends{at_line(other)}"
        if len(self.kernel.threads) > 1 or threads % WARP or threads + WARPGROUP > MAX_THREADS:
            return f"producers can join only a row of whole warps, of up to {MAX_THREADS - WARPGROUP} threads"
        return None
