"""Which kernels are large enough for the passes that hide a block's waits, and the room that those have."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.ir.arith.bounds import bounds
from workbench.ir.layout import Layout
from workbench.ir.module import Function, Module
from workbench.ir.rewrite import find, statements
from workbench.ir.stmt import Alloc, For, Kernel, Parallel
from workbench.ir.target import Options
from workbench.passes import notes
from workbench.passes.hopper.tma_copies import HOPPER, on_hopper
from workbench.passes.loops.shuffle_reductions import shuffle_reductions
from workbench.passes.manager import Context, Pass, block_pass, level_of
from workbench.passes.pipelining.prefetch import is_load, is_pipelined
from workbench.passes.tile.operator import Operator
from workbench.passes.tile.ops.copy import TileCopy
from workbench.passes.tile.ops.copy_async import Transfer
from workbench.passes.tile.ops.fill import Fill
from workbench.passes.tile.ops.gemm import Gemm

_SMALL_THINGS = 1024  # bytes kept for mbarriers and alignment

Transform = Callable[[Kernel, Context], object]


def for_large_kernels(level: str, when: Callable[[Kernel, Options], bool]) -> Callable[[Transform], Pass]:
    """Like `block_pass`, for what pays only in a large kernel on sm_90. A small kernel's trace never shows it."""

    def is_wanted(kernel: Kernel, options: Options) -> bool:
        return level_of(kernel) == level and is_large(kernel, options) and when(kernel, options)

    def applies(module: Module) -> bool:
        return any(isinstance(each, Kernel) and is_wanted(each, module.options) for each in module.entry.body)

    def decorate(transform: Transform) -> Pass:
        @functools.wraps(transform)
        def where_wanted(kernel: Kernel, context: Context) -> object:
            return transform(kernel, context) if is_wanted(kernel, context.options) else kernel

        return on_hopper(replace(block_pass(level)(where_wanted), applies=applies))

    return decorate


def is_large(kernel: Kernel, options: Options) -> bool:
    """Whether it keeps a good part of the GPU busy, with each block alone on its multiprocessor.

    No other block is there to compute while such a block waits, so it has to hide its own waits.
    """
    return 4 * block_count(kernel) >= options.multiprocessors and 2 * shared_bytes(kernel) > HOPPER.shared_bytes


def block_count(kernel: Kernel) -> float:
    """Infinite if it is known only at run time."""
    return math.prod(bounds(extent, {}).high for extent in kernel.grid)


def shared_bytes(kernel: Kernel) -> int:
    """If no two tiles share bytes, and each that a pipelined loop loads has a version for every stage."""
    versions = {
        copy.dst.buffer: max(1, loop.stages)
        for loop in filter(is_pipelined, find(kernel, For))
        for copy in loop.body
        if isinstance(copy, TileCopy) and is_load(copy)
    }
    tiles = (alloc for alloc in find(kernel, Alloc) if alloc.buffer.scope == "shared")
    return sum(_padded_bytes(alloc) * versions.get(alloc.buffer, 1) for alloc in tiles)


def _padded_bytes(alloc: Alloc) -> int:
    elements = math.prod(alloc.buffer.static_shape)
    return alloc.buffer.nbytes // elements * (alloc.layout.size if isinstance(alloc.layout, Layout) else elements)


def spare_bytes(kernel: Kernel, context: Context, later_passes: Sequence[Pass]) -> int:
    """The shared memory that is sure to stay free."""
    return HOPPER.shared_bytes - _SMALL_THINGS - shared_bytes(kernel) - _scratch_bytes(kernel, context, later_passes)


def _scratch_bytes(kernel: Kernel, context: Context, later_passes: Sequence[Pass]) -> int:
    """What conversions and reductions will take, which a trial run shows. A plain product has neither."""
    fragments = [alloc for alloc in find(kernel, Alloc) if alloc.buffer.scope == "fragment"]
    work = (stmt for stmt in statements(kernel) if isinstance(stmt, Operator | Parallel))
    if len(fragments) <= 1 and all(isinstance(stmt, TileCopy | Transfer | Fill | Gemm) for stmt in work):
        return 0
    trial = Module((Function("trial", (), (kernel,)),), context.target, context.options)
    with notes.recording():
        for each in (*later_passes, shuffle_reductions):
            trial = each(trial)
    added = {alloc.buffer for alloc in find(trial, Alloc)} - {alloc.buffer for alloc in find(kernel, Alloc)}
    return sum(buffer.nbytes for buffer in added if buffer.scope == "shared")
