from __future__ import annotations

from workbench.ir.build import cast
from workbench.ir.errors import Error, located
from workbench.ir.expr import Load, Node
from workbench.ir.ops.directives import ComputeInline
from workbench.ir.ops.reduction import Accumulate, as_tuple
from workbench.ir.rewrite import exchange, find, statements, substitute
from workbench.ir.stmt import Schedule, Store
from workbench.ir.support.phrases import counted
from workbench.ir.text.printer import headline
from workbench.ir.verify import check_size
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import step
from workbench.passes.polyhedral.nest import Nest
from workbench.passes.schedule.stages import directives_on, has, pending, settings_of, stage_of, with_uses, without


@block_pass("stages", when=has(ComputeInline))
def inline_stages(schedule: Schedule, context: Context) -> Schedule:
    """Replace each read of a tensor by the formula for that element.

    The tensor then needs no memory and no loops, but an element that is read twice is computed twice.

        for i in range(9): p[i] = x[i] * 2
        for i in range(8):                      ->      for i in range(8):
            c[i] = p[i] + p[i + 1]                          c[i] = x[i] * 2 + x[i + 1] * 2

    Known as inlining, or forward substitution. It is `compute_inline` in Halide and TVM.
    """
    while directives := pending(schedule, ComputeInline):
        with located(directives[0].span):
            schedule = _inline(schedule, directives[0])
    return schedule


def _inline(schedule: Schedule, directive: ComputeInline) -> Schedule:
    stage = stage_of(schedule, directive.producer)
    nest, name = Nest.of(stage), directive.producer.name
    if nest.reduction:
        raise Error(f"`{name}` is a reduction, which needs a loop, so it cannot be inlined.", "compute_at.")
    allocs = nest.allocs_in(schedule)
    is_argument = len(allocs) < len(nest.buffers)
    for other in (*directives_on(nest, schedule), *settings_of(nest, schedule)):
        if other is not directive and not is_argument:
            message = f"`{name}` is inlined, so it has no loops and no memory for `{headline(other)}` to act on."
            raise Error(message, "dropping one of the two.", other.span)
    stores = {store.buffer: store for store in find(stage, Store)}
    reads = []

    def expand(read: Node) -> Node:
        if not isinstance(read, Load):
            return read
        reads.append(read)
        places = zip(stores[read.buffer].indices, read.indices, strict=True)
        return substitute(stores[read.buffer].value, {axis: cast(index, axis.dtype) for axis, index in places})

    unchanged = set(map(id, statements(schedule)))
    rest = schedule if is_argument else without(exchange(schedule, stage, ()), *allocs)
    inlined = with_uses(without(rest, directive), stores, expand)
    for stmt in statements(inlined):
        if id(stmt) not in unchanged and isinstance(stmt, Store | Accumulate):
            for value in as_tuple(stmt.value):
                check_size(value)
    why = f"The formula of `{name}` is written out wherever it was read, for {counted(len(reads), 'element')}."
    if is_argument:
        why += " It is an argument, so its own stage stays, for the caller."
    step(directive, headline(directive), why, result=inlined)
    return inlined
