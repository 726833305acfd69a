"""The primitives that add a stage: each rewrites the formulas, so their work is there in the first snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.ir.arith.bounds import ranges_of
from workbench.ir.directives import Directive, LoopTransform, Reorder
from workbench.ir.errors import Error, located
from workbench.ir.expr import Buffer, Expr, Load, Var
from workbench.ir.origin import caller_span
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.text.printer import headline
from workbench.passes.poly.coordinates import transformed
from workbench.te.axes import Axis, ReduceAxis
from workbench.te.reducers import Reduction
from workbench.te.stage import Stage
from workbench.te.tensor import Operation, Tensor, new_buffers


def _axes(names: Sequence[str], shape: Sequence[Expr]) -> tuple[Axis, ...]:
    return tuple(Axis(Var(name), extent) for name, extent in zip(names, shape, strict=True))


def _reads(buffers: Sequence[Buffer], axes: Sequence[Axis]) -> tuple[Expr, ...]:
    return tuple(Load(buffer, tuple(axis.expr for axis in axes)) for buffer in buffers)


def cache_read(source: Tensor, scope: str, readers: Sequence[Stage]) -> Operation:
    """A copy of `source`, which the readers now read in its place."""
    for reader in readers:
        if all(load.buffer is not source.buffer for load in find(reader.op.body, Load)):
            names = ", ".join(tensor.name for tensor in reader.op.input_tensors) or "nothing"
            raise Error(f"`{reader.op.name}` does not read `{source.name}`. It reads {names}.", "caching one of those.")
    shape = source.buffer.shape
    axes = _axes([f"ax{at}" for at in range(len(shape))], shape)
    buffers = new_buffers(f"{source.name}.{scope}", shape, [source.dtype])
    cache = Operation(buffers, axes, _reads([source.buffer], axes), (source.op,))
    for reader in readers:
        body = substitute(reader.op.body, {source.buffer: cache.buffer})
        read = {load.buffer for load in find(body, Load)}
        inputs = tuple(op for op in (*reader.op.inputs, cache) if read.intersection(op.buffers))
        reader.op = replace(reader.op, body=body, inputs=inputs)
    return cache


def _twin(op: Operation, name: str, suffix: str) -> Operation:
    """The same formula, with tensors and axes of its own."""
    axes = _axes([axis.name + suffix for axis in op.axis], op.buffer.shape)
    renamed = {old.expr: new.expr for old, new in zip(op.axis, axes, strict=True)}
    return replace(
        op,
        buffers=new_buffers(name, op.buffer.shape, [buffer.dtype for buffer in op.buffers]),
        axis=axes,
        body=substitute(op.body, renamed),
        reduce_axis=tuple(ReduceAxis(axis.expr, substitute(axis.extent, renamed)) for axis in op.reduce_axis),
        span=op.span,
    )


def cache_write(stage: Stage, scope: str) -> Operation:
    """A stage that does the work, while `stage` only copies its results."""
    op = stage.op
    for directive in _on_reduction(stage):
        raise Error(
            f"cache_write moves the reduction out of `{op.name}`, so `{headline(directive)}` would lose its loop.",
            "calling cache_write first, and scheduling the stage that it returns.",
        )
    cache = _twin(op, f"{op.name}.{scope}", "_c")
    stage.op = replace(op, body=_reads(cache.buffers, op.axis), inputs=(cache,), reduce_axis=(), span=caller_span())
    stage.loops = [var for var in stage.loops if all(var is not axis.expr for axis in op.reduce_axis)]
    return cache


def _on_reduction(stage: Stage) -> list[Directive]:
    """The directives that name a reduction axis of the stage, or a part of one."""
    summed, found = {axis.expr for axis in stage.op.reduce_axis}, []
    for directive in stage.directives:
        if summed.intersection(directive.loops) and type(directive) not in stage.hosts:
            summed.update(directive.results)
            found.append(directive)
    return found


def rfactor(stage: Stage, factored: Var, position: int) -> Operation:
    """A stage with a partial result for each trip of `factored`, while `stage` only combines those."""
    op, consumed = stage.op, _on_reduction(stage)
    rank = len(op.axis)
    if type(position) is not int or not -rank - 1 <= position <= rank:
        raise Error(f"factor_axis must be from {-rank - 1} to {rank}, not {position!r}.")
    position %= rank + 1
    partial = _twin(op, f"{op.name}.rf", "_rf")
    nest = partial.nest()
    nest = replace(nest, loops=nest.loops[rank:])
    for directive in consumed:
        with located(directive.span):
            if isinstance(directive, Reorder):
                directive = replace(directive, order=tuple(var for var in directive.order if var in nest.vars))
            if not isinstance(directive, LoopTransform) or not set(directive.loops) <= set(nest.vars):
                message = (
                    f"rfactor gives `{op.name}` new reduction loops, so `{headline(directive)}` would lose its own."
                )
                raise Error(message, "calling rfactor first, and scheduling the two stages afterwards.")
            nest, _ = transformed(nest, directive)
    if factored not in nest.vars:
        raise Error(
            f"`{factored.name}` is not a reduction axis of `{op.name}`.", "an axis from te.reduce_axis, or a part."
        )
    nest = nest.simplified(ranges_of(nest.stmt())) if len(nest.loops) > 1 else nest
    extent, update = nest.extent(factored), nest.reduction
    assert update
    if variables(extent) & {*nest.vars, *(axis.expr for axis in partial.axis)}:
        raise Error(
            f"The length of `{factored.name}` varies, so it cannot be an axis of a tensor.", "splitting it first."
        )

    def with_new_axis(axes: Sequence[Axis], new: Axis) -> tuple[Axis, ...]:
        return (*axes[:position], new, *axes[position:])

    own, remaining = Axis(Var(f"{factored.name}_rf"), extent), ReduceAxis(Var(factored.name), extent)
    axes = with_new_axis(partial.axis, own)
    values = Reduction(update.values, (), op.combine, op.identities).only_where(nest.guard)
    shape = (*op.buffer.shape[:position], extent, *op.buffer.shape[position:])
    others = [each for each in nest.loops if each.var is not factored]
    partial = replace(
        partial,
        buffers=tuple(replace(buffer, shape=shape) for buffer in partial.buffers),
        axis=axes,
        body=substitute(values, {factored: own.expr}),
        reduce_axis=tuple(ReduceAxis(each.var, substitute(each.stop, {factored: own.expr})) for each in others),
    )
    body = _reads(partial.buffers, with_new_axis(op.axis, remaining))
    stage.op = replace(op, body=body, inputs=(partial,), reduce_axis=(remaining,))
    gone = {*nest.vars, *(var for each in consumed if not isinstance(each, Reorder) for var in each.loops)}
    stage.directives = [kept for each in stage.directives if (kept := _without(each, gone, consumed))]
    stage.loops = [*(var for var in stage.loops if var not in gone), remaining.expr]
    return partial


def _without(directive: Directive, gone: set[Var], consumed: list[Directive]) -> Directive | None:
    """What is left of a directive once the reduction's loops have gone. A reorder still holds among the others."""
    if all(directive is not each for each in consumed):
        return directive
    order = tuple(var for var in directive.loops if var not in gone)
    return replace(directive, order=order) if isinstance(directive, Reorder) and order else None
