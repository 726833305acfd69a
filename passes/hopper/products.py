"""Finds the statements that `lower_ops` made of a `T.gemm` with `wgmma`, for the passes that move its wait."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from workbench.ir.analysis.effects import accesses, written_buffers
from workbench.ir.expr import Buffer
from workbench.ir.instructions import (
    BarrierArrive,
    BarrierWait,
    CommitGroup,
    Instruction,
    PinRegisters,
    WaitGroup,
    Wgmma,
    WgmmaFence,
)
from workbench.ir.rewrite import Kind, find, variables
from workbench.ir.stmt import Alloc, Body, Kernel, Stmt


@dataclass(frozen=True)
class Product:
    """In program order. The wait for `start` comes between it and `last_pins`."""

    waits: Body
    """For its tiles to land."""
    first_pins: Body
    start: Body
    """The fence, the `wgmma`s and the commit."""
    last_pins: Body
    releases: tuple[BarrierArrive, ...]
    """These give its tiles back to the producer."""

    @property
    def registers(self) -> set[Buffer]:
        return _registers(self.start)

    @property
    def can_hold_its_tiles(self) -> bool:
        """Whether the producer has another version of each to load, while this one is kept for an iteration more.

        The mbarriers must take turns. If one is used on every iteration, a late arrival there would be a deadlock.
        """
        return all(
            release.barrier.buffer.static_shape > (1,) and variables(release.barrier) for release in self.releases
        )

    def begin(self) -> Body:
        return *self.waits, *self.first_pins, *self.start

    def finish(self, pending: int = 0) -> Body:
        return WaitGroup("wgmma", pending), *self.last_pins, *self.releases


def with_products(body: Body) -> list[Stmt | Product]:
    """`body`, with each product's statements gathered in one item."""
    items: list[Stmt | Product] = []
    rest = list(body)
    while rest:
        match rest[:4]:
            case [WgmmaFence(), work, CommitGroup("wgmma"), WaitGroup("wgmma", 0)] if find(work, Wgmma):
                start, rest = tuple(rest[:3]), rest[4:]
                first_pins, waits = _pop_run(items, -1, PinRegisters), _pop_run(items, -1, BarrierWait)
                last_pins = _pop_run(rest, 0, PinRegisters, most=len(_registers(start)))
                items.append(Product(waits[::-1], first_pins[::-1], start, last_pins, _pop_run(rest, 0, BarrierArrive)))
            case _:
                items.append(rest.pop(0))
    return items


def _pop_run(items: list[Any], end: int, kind: type[Kind], most: float = math.inf) -> tuple[Kind, ...]:
    """Takes statements of one kind off an end of a list."""
    taken: list[Kind] = []
    while items and isinstance(items[end], kind) and len(taken) < most:
        taken.append(items.pop(end))
    return tuple(taken)


def _registers(body: Body) -> set[Buffer]:
    return {use.buffer for use in accesses(body) if use.buffer.scope == "local" and use.region.shape}


def is_private_work(stmt: Stmt | Product, kernel: Kernel) -> bool:
    """Whether it uses only registers and constant arrays, so that its order among the waits and products is free."""
    if isinstance(stmt, Product) or any(each.in_order for each in find(stmt, Instruction)):
        return False
    if any(alloc.buffer.scope != "local" for alloc in find(stmt, Alloc)):
        return False
    in_memory = {use.buffer for use in accesses((stmt,)) if use.buffer.scope != "local"}
    return not in_memory or in_memory.isdisjoint(written_buffers(kernel.body))
