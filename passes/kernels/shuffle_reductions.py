from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from workbench.ir import dtypes
from workbench.ir.analysis.divergence import Divergence
from workbench.ir.analysis.effects import Access, accesses
from workbench.ir.arith.bounds import ranges_of
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import grid, tabulate
from workbench.ir.build import cast
from workbench.ir.expr import Binary, Buffer, Expr, Load, Node, Region, all_of, conjuncts, inside
from workbench.ir.instructions.shuffle import Shuffle
from workbench.ir.rewrite import exchange, find, names, rewrite, statements, substitute
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Pragma, Stmt, Store, guarded
from workbench.ir.target import WARP
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark
from workbench.passes.schedule.lower_reductions.thread_reduction import LABEL


def _reductions(kernel: Kernel) -> list[Pragma]:
    return [each for each in find(kernel, Pragma) if each.label == LABEL]


@block_pass("thread", when=lambda kernel: bool(_reductions(kernel)))
def shuffle_reductions(kernel: Kernel, context: Context) -> Kernel:
    """Keep each thread's partial result in a register, and combine those of a warp by shuffles.

    The 32 threads of a warp can read each other's registers, with no memory and no barrier:

        if t < 16:                      ->      T.shuffle(other, own, (t + 16) % 32)
            p[t] = p[t] + p[t + 16]             if t < 16: own = own + other

    Only what must pass from one warp to another still goes through shared memory.
    """
    for at in range(len(_reductions(kernel))):
        reduction = _reductions(kernel)[at]
        allocs = tuple(itertools.takewhile(lambda stmt: isinstance(stmt, Alloc), reduction.body))
        cells = [alloc.buffer for alloc in find(allocs, Alloc)]
        start = next((use for use in accesses(kernel.body, buffers=cells) if use.writes), None)
        if not start:
            continue
        if reason := _obstacle(kernel, reduction, start):
            remark(reduction, f"`{cells[0].name}` stays in shared memory, because {reason}.")
            continue
        body = _Registers(kernel, cells, start.region.starts).converted(allocs, reduction.body[len(allocs) :])
        rest = "Warps then meet in shared memory." if cells[0] in names(body) else "It needs no barrier."
        remark(reduction, f"Each thread keeps its part of `{cells[0].name}` in a register, for shuffles. {rest}")
        kernel = exchange(kernel, reduction, replace(reduction, body=body))
    return kernel


def _obstacle(kernel: Kernel, reduction: Pragma, start: Access) -> str | None:
    """`start` is the store of the identity to a thread's own cell."""
    axes = [thread for thread, count in zip(kernel.threads, kernel.block_shape, strict=True) if count > 1]
    indices, divergence = start.region.starts, Divergence(kernel)
    if kernel.thread_count % WARP:
        return f"{kernel.thread_count} threads leave a warp incomplete"
    if len(set(indices)) < len(indices) or not set(axes) <= set(indices) <= set(kernel.threads):
        return "its elements do not belong to one thread each"
    for stmt in statements(kernel):
        tests = (stmt.condition,) if isinstance(stmt, If) else (stmt.start, stmt.stop) if isinstance(stmt, For) else ()
        if divergence.varies(tests) and any(each is reduction for each in statements(stmt)):
            return "some threads of a warp may not get here"
    return None


class _Registers:
    """Moves the `cells` to registers. `own` are the indices of a thread's own element in each."""

    def __init__(self, kernel: Kernel, cells: list[Buffer], own: tuple[Expr, ...]) -> None:
        self.kernel, self.own, self.ranges = kernel, own, ranges_of(kernel)
        self.registers = {each: Buffer(f"{each.name}_own", (), each.dtype, "local") for each in cells}
        self.threads = grid(dict(zip(kernel.threads, kernel.block_shape, strict=True)))

    def converted(self, allocs: Body, work: Body) -> Body:
        done: list[Stmt] = [Alloc(register) for register in self.registers.values()]
        if isinstance(work[0], If):  # an idle thread takes part in the shuffles, so it needs a value too
            work = (*work[0].body, *work[1:])
        for at, stmt in enumerate(work):
            uses = list(accesses((stmt,), buffers=self.registers))
            foreign = [use for use in uses if not self._same(use, 1)]
            before_stores = list(itertools.takewhile(lambda use: not use.writes, uses))
            if not all(use in before_stores and not use.loops and self._same(use, WARP) for use in foreign):
                return (*done, *allocs, *self._spilled(), *work[at:])
            done += self._with_shuffles(stmt, foreign)
        return tuple(done)

    def _owner(self, use: Access) -> Expr:
        return substitute(self.kernel.thread_index, dict(zip(self.own, use.region.starts, strict=True)))

    def _same(self, use: Access, group: int) -> bool:
        """Is the owner of the element always among the same `group` neighbours as the thread that uses it?"""
        if not self._is_known(use.region.starts):
            return False
        tests = [part for each in use.conditions for part in conjuncts(each) if self._is_known((part,))]
        apart = Binary("!=", self._owner(use) // group, self.kernel.thread_index // group)
        return not tabulate(all_of([*tests, apart]), self.threads).any()

    def _is_known(self, exprs: tuple[Expr, ...]) -> bool:
        return names(exprs) <= set(self.kernel.threads)

    def _with_shuffles(self, stmt: Stmt, foreign: list[Access]) -> Iterator[Stmt]:
        received: dict[Load, Expr] = {}
        for use in {use.region: use for use in foreign}.values():
            dtype = use.buffer.dtype
            word = dtype if dtypes.size_of(dtype) >= 4 else "float32" if dtype in dtypes.FLOATS else "int32"
            other, lane = Buffer("other", (), word, "local"), simplify(self._owner(use) % WARP, self.ranges)
            yield Alloc(other)
            yield Shuffle(Region.whole(other), cast(Load(self.registers[use.buffer], ()), word), lane)
            received[Load(use.buffer, use.region.starts)] = cast(Load(other, ()), dtype)

        def in_register(node: Node) -> Node | None:
            if isinstance(node, Load | Store) and node.buffer in self.registers:
                own = replace(node, buffer=self.registers[node.buffer], indices=())
                return received.get(node, own) if isinstance(node, Load) else own
            return None

        yield rewrite(stmt, in_register)

    def _spilled(self) -> Body:
        stores = tuple(Store(cell, self.own, Load(register, ())) for cell, register in self.registers.items())
        exists = all_of(inside(self.own, next(iter(self.registers)).shape))
        return guarded(simplify(exists, self.ranges), stores)
