"""The lines of per-thread code that read an element, compute with it, and write it back.

Threads may store one value to one place together. But if two of them run `total[0] += x[tx]`, both read the old total,
and one of the two sums is lost. That is a race even if the sums happen to be equal, so the values cannot reveal it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import assert_never

from workbench.ir.analysis.definitions import Definitions
from workbench.ir.analysis.divergence import Divergence
from workbench.ir.analysis.effects import Access, own_accesses
from workbench.ir.analysis.warps import active_mask
from workbench.ir.control_flow import exhaustive
from workbench.ir.expr import Binary, Buffer, Const, Expr, Load, Node, Region, Unary, Var, conjuncts
from workbench.ir.instructions import SyncThreads
from workbench.ir.operation import Operation
from workbench.ir.rewrite import find, mentions_buffer, names, variables
from workbench.ir.stmt import (
    Alloc,
    AsyncGemm,
    Body,
    For,
    If,
    Kernel,
    Let,
    Parallel,
    Pragma,
    Schedule,
    Stmt,
    Store,
    While,
)


@dataclass(frozen=True)
class Update:
    """A store outside any `T.Parallel` loop, whose value comes from the element that it overwrites."""

    write: Access
    is_uniform: bool
    """Whether all threads work out the same thing, as in `y[bx] += total[0]`."""
    is_counter: bool
    """Whether it only adds a constant, with no data involved, as in `count[0] += 1`."""

    @property
    def may_be_lost(self) -> bool:
        """A uniform update happens once for the block. But a counter in memory is there to count the threads."""
        return not self.is_uniform or (self.is_counter and self.write.buffer.scope != "fragment")


def updates_in(kernel: Kernel) -> list[Update]:
    """Finds a kernel's read-modify-write statements. With explicit barriers it need not: a race is then plain."""
    if kernel.barriers == "explicit" or kernel.thread_count == 1:
        return []
    sources = _Sources(follows_locals=kernel.level == "tile")
    found = list(sources.updates(kernel.body, (), ()))
    if kernel.level != "tile" or not found:
        # Registers may now hold a fragment that all threads agree on, so only the thread's index is known to vary.
        return [Update(write, not sources.mentions(write.stmt, kernel.threads), False) for write, _ in found]
    divergence = Divergence(kernel)

    def is_uniform(write: Access) -> bool:
        tests = (part for condition in write.conditions for part in conjuncts(condition))
        deciders = (*(test for test in tests if active_mask(test, kernel) is None), *(loop.var for loop in write.loops))
        return not divergence.varies((write.stmt, *deciders))

    return [Update(write, is_uniform(write), is_counter) for write, is_counter in found]


class _Sources:
    """Follows values through names, variables and tiles, so that `old = s[0]; s[0] = old + x` is an update too.

    A barrier between the two loses no fewer updates. It only shows that all threads are meant to read the same old
    value, so that a count of one for the whole block is no mistake.
    """

    def __init__(self, follows_locals: bool) -> None:
        self.follows_locals = follows_locals
        self.definitions = Definitions(with_loads=True, max_nodes=50)
        self.expand = self.definitions.expand
        self.read_into: dict[Var | Buffer | Region, set[Region]] = {}
        self.before_a_barrier: set[Var] = set()

    def updates(
        self, body: Body, loops: tuple[For, ...], conditions: tuple[Expr, ...]
    ) -> Iterator[tuple[Access, bool]]:
        """Each update, and whether it is a counter."""
        for stmt in exhaustive(body):
            match stmt:
                case Let(var, value):
                    self.read_into[var] = self.elements(value)
                    self.definitions.add(var, value)
                case Store(buffer, _, value) if buffer.scope == "local":
                    kept = self.read_into.get(buffer, set()) if math.prod(buffer.static_shape) > 1 else set()
                    self.read_into[buffer] = kept | self.elements(value) if self.follows_locals else set()
                case Store(buffer, indices, value) if self.element(buffer, indices) in self.elements(value):
                    *_, write = own_accesses(stmt, loops, conditions)
                    yield write, self.is_counter(stmt, loops, conditions)
                case Store(buffer, indices, value) if buffer.scope == "shared" and self.follows_locals:
                    self.read_into[self.element(buffer, indices)] = self.elements(value)
                case SyncThreads():
                    self.before_a_barrier |= self.definitions.values.keys()
                case If(condition, then, otherwise):
                    yield from self.updates(then, loops, (*conditions, condition))
                    yield from self.updates(otherwise, loops, (*conditions, Unary("not", condition)))
                case For():
                    yield from self.updates(stmt.body, (*loops, stmt), conditions)
                case While(condition, inside):
                    yield from self.updates(inside, loops, (*conditions, condition))
                case Pragma(_, inside) | AsyncGemm(inside):
                    yield from self.updates(inside, loops, conditions)
                case Alloc() | Store() | Operation() | Parallel() | Kernel() | Schedule():
                    pass
                case _:
                    assert_never(stmt)

    def mentions(self, stmt: Stmt, indices: tuple[Var, ...]) -> bool:
        return not variables(self.expand(stmt)).isdisjoint(indices)

    def element(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Region:
        return Region.run(buffer, self.expand(indices), 1)

    def elements(self, tree: Node | tuple[Node, ...]) -> set[Region]:
        """The elements in the block's or in global memory that a value is computed from."""
        loaded = {self.element(load.buffer, load.indices) for load in find(tree, Load) if load.buffer.scope != "local"}
        return loaded.union(*(self.read_into.get(name, ()) for name in (*names(tree), *loaded)))

    def is_counter(self, store: Store, loops: tuple[For, ...], conditions: tuple[Expr, ...]) -> bool:
        if not variables(store.value).isdisjoint(self.before_a_barrier):
            return False
        match self.expand(store.value):
            case Binary("+" | "-", Load(), Const()) | Binary("+", Const(), Load()):
                indices = self.expand(store.indices)
                stays = variables(indices).isdisjoint(loop.var for loop in loops)
                return stays and not mentions_buffer((*indices, *self.expand(conditions)))
        return False
