"""The versions of a pipelined loop's tiles, and the mbarriers by which a producer and its consumers share them.

Turn n uses version n % stages for the (n // stages)-th time, and that count's parity names the phase to wait for.
The producer waits for the phase before, which on a fresh barrier has always ended.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.simplify import simplify
from workbench.ir.build import cast
from workbench.ir.control_flow import exhaustive, is_loop
from workbench.ir.expr import ZERO, Buffer, Const, Expr, Load, Region, Var
from workbench.ir.instructions import BarrierArrive, BarrierExpect, BarrierInit, BarrierWait
from workbench.ir.instructions.mbarrier import BARRIER_DTYPE
from workbench.ir.origin import descend
from workbench.ir.rewrite import adopt, find, statements
from workbench.ir.stmt import Alloc, Body, For, Let, Stmt, Store, loop
from workbench.passes.figures.pipeline import Action, Pipeline, Role
from workbench.passes.pipelining import prefetch
from workbench.passes.pipelining.multi_buffer import in_version, multi_buffer
from workbench.passes.pipelining.prefetch import Prefetch
from workbench.passes.tile.ops.copy_tma import BulkLoad


@dataclass(frozen=True)
class _Channel:
    """Tiles that the same statements use, from `first_use` to `last_use`, and that therefore share their barriers."""

    loads: list[Prefetch]
    full: Buffer
    empty: Buffer
    first_use: int
    last_use: int


def _turn_formula(pipelined: For, around: Body, ranges: Ranges) -> Expr | None:
    """Turns go on counting from one run of the loop to the next. Without a formula, a variable counts them."""
    iteration, iterations = cast(pipelined.var - pipelined.start, "int32"), prefetch.iteration_count(pipelined)
    match around:
        case _ if find(pipelined.start, Load):
            return None
        case (For(outer, Const(0)),) if (
            iterations and outer.dtype == "int32" and ranges[outer].high * iterations < 2**30
        ):
            return simplify(outer * iterations + iteration)
    return None if any(map(is_loop, exhaustive(around))) else simplify(iteration)


class Ring:
    def __init__(self, pipelined: For, loads: list[Prefetch], around: Body, ranges: Ranges) -> None:
        """`around` has the loops and branches that the pipelined loop stands in."""
        self.loop, self.loads = pipelined, loads
        self.versions = [multi_buffer(load.alloc, pipelined.stages, aligned=True) for load in loads]
        self.tiles = {load.tile: alloc.buffer for load, alloc in zip(loads, self.versions, strict=True)}
        formula = _turn_formula(pipelined, around, ranges)
        self.counter = None if formula else Buffer("turns", (), "int32", "local")
        self.turn = formula or Var("turn")
        self.by_statement = {id(load.written): load for load in loads}
        groups = [(span, list(group)) for span, group in itertools.groupby(loads, self._span)]
        self.channels = []
        for span, group in groups:
            is_alone = len(groups) == 1 and not any(map(prefetch.is_pipelined, statements(pipelined.body)))
            prefix, shape = "" if is_alone else f"{group[0].tile.name}_", (Const(pipelined.stages),)
            full, empty = (Buffer(prefix + name, shape, BARRIER_DTYPE, "shared") for name in ("full", "empty"))
            self.channels.append(_Channel(group, full, empty, *span))

    def _span(self, load: Prefetch) -> tuple[int, int]:
        """The places in the loop's body of the first and the last statement that use a tile."""
        copied, *users = (at for at, stmt in enumerate(self.loop.body) if prefetch.uses(stmt, {load.tile}))
        return min(users, default=copied), max(users, default=copied)

    def allocations(self) -> Body:
        barriers = (Alloc(buffer) for channel in self.channels for buffer in (channel.full, channel.empty))
        return adopt((*self.versions, *barriers), self.loop.origin)

    def counter_setup(self) -> Body:
        return (Alloc(self.counter), Store(self.counter, (), ZERO)) if self.counter else ()

    def initialisation(self, consumers: int) -> Stmt:
        stage = Var("stage")
        counts = [pair for channel in self.channels for pair in ((channel.full, 1), (channel.empty, consumers))]
        inits = tuple(BarrierInit(Region(buffer, (stage,), (1,)), Const(count)) for buffer, count in counts)
        return adopt(loop(stage, self.loop.stages, inits, "unroll"), self.loop.origin)

    def producer(self, inner: Body) -> For:
        """`inner` is what it does for the pipelined loops inside this one."""
        body: list[Stmt] = []
        for channel in self.channels:
            full, size = self._barrier(channel.full), sum(load.tile.nbytes for load in channel.loads)
            body += [BarrierWait(self._barrier(channel.empty), self._parity(1)), BarrierExpect(full, Const(size))]
            body += [BulkLoad(each.copy.src, each.copy.dst, full, origin=each.copy.origin) for each in channel.loads]
        iteration = self._iteration([*body, *inner])
        return replace(self.loop, body=iteration, kind="serial", stages=0, origin=descend(self.loop.origin))

    def consumer(self, work: Body) -> For:
        """`work` has a statement for each of the loop's. It stays a pipelined loop if TMA cannot do all its loads."""
        body: list[Stmt] = []
        for at, stmt in enumerate(work):
            body += [BarrierWait(self._barrier(c.full), self._parity(0)) for c in self.channels if c.first_use == at]
            body += [] if id(stmt) in self.by_statement else [stmt]
            body += [BarrierArrive(self._barrier(c.empty)) for c in self.channels if c.last_use == at]
        rest = self.loop if any(map(prefetch.is_load, body)) else replace(self.loop, kind="serial", stages=0)
        return replace(rest, body=self._iteration(body))

    def _barrier(self, barriers: Buffer) -> Region:
        return Region(barriers, (simplify(self.turn % self.loop.stages),), (1,))

    def _parity(self, behind: int) -> Expr:
        return simplify((self.turn // self.loop.stages + behind) % 2)

    def _iteration(self, body: list[Stmt]) -> Body:
        if self.counter and isinstance(self.turn, Var):
            body = [
                Let(self.turn, Load(self.counter, ()) % (2 * self.loop.stages)),
                Store(self.counter, (), self.turn + 1),
                *body,
            ]
        return adopt(in_version(tuple(body), self.tiles, self.turn), self.loop.origin)

    def figure(self) -> Pipeline:
        loading, using = [], []
        for channel in self.channels:
            names = ", ".join(load.tile.name for load in channel.loads)
            loading += [Action("wait", f"wait {channel.empty.name}"), Action("load", f"TMA {names}")]
        for at, stmt in enumerate(self.loop.body):
            using += [Action("wait", f"wait {c.full.name}") for c in self.channels if c.first_use == at]
            if id(stmt) not in self.by_statement and prefetch.uses(stmt, set(self.tiles)):
                using.append(prefetch.use_action(stmt))
            using += [Action("signal", f"arrive {c.empty.name}") for c in self.channels if c.last_use == at]
        roles = Role("producer", tuple(loading)), Role("consumers", tuple(using))
        return Pipeline(self.loop.var.name, self.loop.stages, prefetch.iteration_count(self.loop), roles)
