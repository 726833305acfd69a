from __future__ import annotations

from workbench.ir.directives import Directive
from workbench.ir.effects import accesses
from workbench.ir.errors import Error, located
from workbench.ir.expr import ONE, ZERO, Expr, Var, constant
from workbench.ir.origin import descend
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, Alloc, Body, For, Kernel, Schedule, Stmt
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark


@block_pass("stages", "schedule")
def form_kernels(schedule: Schedule, context: Context) -> Body:
    """Turn each loop nest into a kernel, and its bound loops into the kernel's grid and block.

    A bound loop disappears: its extent becomes a launch size, and its variable the block or thread index.
    What is left is the program of one thread.

        for xo in T.thread_binding(2, thread="blockIdx.x"):      ->      with T.Kernel(2, threads=32) as xo:
            for xi in T.thread_binding(32, thread="threadIdx.x"):            xi = T.get_thread_binding(0)

    A tensor that passes from one nest to another stays in global memory, and the host allocates it.
    """
    for stmt in schedule.body:
        if isinstance(stmt, Directive):
            raise Error(f"T.{stmt.name} was never applied.", "checking that its loop still exists.", stmt.span)
    return tuple(stmt if isinstance(stmt, Alloc) else _kernel(stmt) for stmt in schedule.body)


def _kernel(nest: Stmt) -> Kernel:
    *others, output = (access for access in accesses((nest,)) if access.writes)
    bound: dict[str, For] = {}
    for loop in find(nest, For):
        if loop.kind in BLOCK_AXES + THREAD_AXES:
            if all(loop is not own for own in output.loops):
                raise Error(
                    f"Loop `{loop.var.name}` fills a local buffer that each thread needs whole, so it cannot "
                    f"be bound to {loop.kind}.",
                    f"binding only the loops of `{output.buffer.name}`.",
                    loop.span,
                )
            if rival := bound.get(loop.kind):
                raise Error(
                    f"Both `{rival.var.name}` and `{loop.var.name}` are bound to {loop.kind}.",
                    "fusing them.",
                    loop.span,
                )
            if loop.start != ZERO:
                raise Error("A bound loop must start at 0.", span=loop.span)
            bound[loop.kind] = loop

    (blocks, grid), (threads, extents) = _launch_axes(bound, BLOCK_AXES), _launch_axes(bound, THREAD_AXES)
    causes = sorted(bound.values(), key=lambda loop: loop.kind not in THREAD_AXES)
    origin = descend(*(loop.origin for loop in causes), nest.origin)
    with located(origin.span):
        block_shape = tuple(constant(extent, "The number of threads") for extent in extents)
    body = rewrite(
        (nest,), lambda node: node.body if isinstance(node, For) and node.kind in bound else None, expressions=False
    )
    # Threads share no memory and each output element has one writer, so no barrier is missing.
    kernel = Kernel(blocks, grid, threads, block_shape, body, "thread", "explicit", origin=origin)

    name = output.buffer.name
    if not bound:
        remark(nest, f"No loop of `{name}` is bound, so one thread computes all of it. That is right, but slow.")
    else:
        remark(kernel, f"`{name}` runs as {' × '.join(map(str, grid))} blocks of {kernel.thread_count} threads.")
    for write in others:
        if idle := [loop for loop in bound.values() if all(loop is not own for own in write.loops)]:
            remark(
                write.stmt,
                f"`{write.buffer.name}` is computed outside loop `{idle[0].var.name}`, so each trip of that "
                "loop computes all of it again.",
            )
    return kernel


def _launch_axes(bound: dict[str, For], axes: tuple[str, ...]) -> tuple[tuple[Var, ...], tuple[Expr, ...]]:
    """The index and extent along x, y and z, as far as the last one that is used."""
    used = axes[: max((at + 1 for at, axis in enumerate(axes) if axis in bound), default=1)]
    indices = tuple(bound[axis].var if axis in bound else Var(axis[0] + axis[-1]) for axis in used)
    return indices, tuple(bound[axis].stop if axis in bound else ONE for axis in used)
