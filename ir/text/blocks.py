"""What `for` and `with` mean. A loop over Python values is unrolled; any other becomes a loop of the IR."""

from __future__ import annotations

import ast
import contextlib
import math
from collections.abc import Iterable, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.ir.arith.simplify import ceildiv
from workbench.ir.errors import Error
from workbench.ir.expr import Const, Var
from workbench.ir.layout import Fragment
from workbench.ir.origin import Origin
from workbench.ir.stmt import For, Kernel, Parallel, Pragma, Schedule
from workbench.ir.text import block_words as words
from workbench.ir.text.assignments import declare, held
from workbench.ir.text.definitions import assigned_names
from workbench.ir.text.python_calls import from_python

if TYPE_CHECKING:
    from workbench.ir.text.statements import Reader

MAX_STATEMENTS = 200_000


def check_statement_count(count: int) -> None:
    if count > MAX_STATEMENTS:
        raise Error(f"Unrolled, this function has more than {MAX_STATEMENTS:,} statements.", "a loop over a range.")


def unroll(reader: Reader, target: ast.expr, iterations: Iterable[Any], nodes: list[ast.stmt]) -> None:
    outer_copies, outer_positions = reader.copies, reader.unrolled
    if isinstance(iterations, Sized):  # an iterator is not run ahead: what it gives may depend on the loop's body
        reader.copies *= len(iterations)
        check_statement_count(reader.copies * len(nodes))
    try:
        for position, item in enumerate(
            held(reader, from_python(tuple(iterations))) if isinstance(iterations, Sized) else iterations
        ):
            reader.unrolled = (*outer_positions, position)
            reader.assign(target, from_python(item))
            reader.inline(nodes)
    finally:  # a macro may return from inside
        reader.copies = outer_copies
        reader.unrolled = outer_positions


def read_loop(reader: Reader, target: ast.expr, iterations: Any, nodes: list[ast.stmt]) -> None:
    if isinstance(iterations, Iterable) and not isinstance(iterations, str):
        unroll(reader, target, iterations, nodes)
        return
    if any(each.first_value is not None for each in reader.scope.bindings.values()):
        reader.scope.start_loop(assigned_names(nodes))
    with contextlib.nullcontext() if reader.in_schedule else reader.scope.block():
        match iterations:
            case words.ParallelHeader(extents=extents, layout=layout, width=width):
                layout = Fragment.dealt(extents, reader.thread_count, width) if width and reader.thread_axes else layout
                indices = declare(reader, target, ["int32"] * len(extents))
                reader.emit(Parallel(indices, extents, reader.block(nodes, scoped=False), layout))
            case words.grid(extents=counts) if counts:
                indices = declare(reader, target, [count.dtype for count in counts])
                stops = [held(reader, count) for count in counts]
                nest = reader.block(nodes, scoped=False)
                for index, count in zip(indices[::-1], stops[::-1], strict=True):
                    nest = (For(index, Const(0, count.dtype), count, nest, origin=Origin(reader.span)),)
                reader.emitted += nest
            case words.LoopHeader(start, stop, step, kind, stages, plan):
                (var,) = declare(reader, target, [stop.dtype])
                if step != 1:
                    start = held(reader, start)
                    reader.scope.bind(var.name, start + var * step)
                    start, stop = Const(0, stop.dtype), ceildiv(stop - start if step > 0 else start - stop, abs(step))
                opening = (replace(plan, origin=Origin(reader.span)),) if plan else ()
                reader.emit(For(var, start, stop, opening + reader.block(nodes, scoped=False), kind, stages))
            case _:
                raise Error("This is not something that a kernel can loop over.", "range, T.Parallel or T.Pipelined.")


def read_region(reader: Reader, header: Any, target: ast.expr | None, nodes: list[ast.stmt]) -> None:
    if isinstance(header, words.pragma):
        reader.emit(Pragma(header.label, reader.block(nodes)))
        return
    if not isinstance(header, words.ScheduleHeader | words.KernelHeader):
        raise Error("`with` must be followed by T.Kernel(...) or T.pragma(...).", "`for`, if this is meant as a loop.")
    if reader.thread_axes or reader.in_schedule:
        raise Error("Kernels and schedules cannot be nested.", "one `with` block after another.")
    with reader.scope.block():
        match header:
            case words.ScheduleHeader():
                reader.in_schedule = True
                reader.emit(Schedule(reader.block(nodes), header.device))
                reader.in_schedule = False
            case words.KernelHeader(grid=grid, block_shape=shape):
                blocks = declare(reader, target, ["int32"] * len(grid)) if target else tuple(Var("block") for _ in grid)
                reader.thread_axes, reader.thread_count, reader.threads = len(shape), math.prod(shape), {}
                body = reader.block(nodes, scoped=False)
                threads, reader.thread_axes = tuple(map(reader.thread_index, range(len(shape)))), 0
                reader.emit(Kernel(blocks, grid, threads, shape, body, header.level, header.barriers))
