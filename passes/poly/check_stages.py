from __future__ import annotations

import islpy as isl

from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.arith.simplify import proves
from workbench.ir.arith.tables import tabulate
from workbench.ir.effects import Access, accesses
from workbench.ir.errors import Error
from workbench.ir.expr import Unary, inside
from workbench.ir.stmt import Schedule
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark
from workbench.passes.poly.isl_bridge import Translator, bounded_effort, trips
from workbench.passes.poly.nest import stages_of


@block_pass("stages", "schedule")
def check_stages(schedule: Schedule, context: Context) -> Schedule:
    """Prove that no stage reads outside a tensor.

    A stage is a set of integer points and a formula for each. The points that would read out of
    range are a set too, and isl can tell whether it is empty without visiting any of them:

        { rows[y, x] : 0 <= x < 64 and x + 2 >= 66 }  is empty

    Every later pass relies on this, and changes only the order and the place in which points are computed.
    """
    ranges = ranges_of(schedule, context.sizes)
    for stage in stages_of(schedule):
        *reads, write = accesses((stage,))
        if all([_is_in_range(read, ranges, context) for read in reads]):
            remark(write.stmt, f"All {len(reads)} reads of stage `{write.buffer.name}` stay in range.")
    return schedule


def _is_in_range(read: Access, ranges: Ranges, context: Context) -> bool:
    translator = Translator(context.sizes)
    proved = True
    for limit in inside(read.region.starts, read.buffer.shape):
        if proves(limit, ranges):
            continue
        dims, known = [loop.var for loop in read.loops], [*trips(read.loops), *read.conditions]
        with bounded_effort():
            bad = translator.set("", dims, [*known, Unary("not", limit), *(size >= 1 for size in context.sizes)])
            if bad.is_empty():
                continue
            if all(map(translator.is_affine, (limit, *known))):
                raise _out_of_range(read, bad.lexmin().sample_point(), context)
        proved = False
    if not proved:
        remark(read.stmt, f"A read of `{read.buffer.name}` is not affine, so only the simulator can check its range.")
    return proved


def _out_of_range(read: Access, point: isl.Point, context: Context) -> Error:
    places = (isl.dim_type.param, list(context.sizes)), (isl.dim_type.set, [loop.var for loop in read.loops])
    values = {
        var: point.get_coordinate_val(kind, at).to_python() for kind, dims in places for at, var in enumerate(dims)
    }
    element, shape = (
        [str(tabulate(each, values)) for each in part] for part in (read.region.starts, read.buffer.shape)
    )
    return Error(
        f"At {', '.join(f'{var.name} = {value}' for var, value in values.items())}, this stage reads "
        f"{read.buffer.name}[{', '.join(element)}], but that tensor's shape is ({', '.join(shape)}).",
        "a smaller stage, a larger input, or te.if_then_else around the read.",
        read.stmt.span,
    )
