from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import islpy as isl

from workbench.ir.arith.bounds import bounds, ranges_of, upto
from workbench.ir.arith.simplify import simplify
from workbench.ir.directives import ComputeAt
from workbench.ir.effects import Access, accesses
from workbench.ir.errors import Error, located
from workbench.ir.expr import Buffer, Const, Expr, Load, Node, Var, inside
from workbench.ir.rewrite import exchange, find, rewrite, substitute
from workbench.ir.stmt import Alloc, For, Schedule, Stmt, Store
from workbench.ir.text.printer import headline
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.poly.footprint import ComputeAtTransform
from workbench.passes.poly.isl_bridge import Translator, bounded_effort, membership, trips, value_of
from workbench.passes.poly.nest import Nest, missing_loop, stages_of
from workbench.passes.poly.transform_loops import apply_transforms


@dataclass(frozen=True)
class Placement:
    """A step's figure. The transform's consumer points are loop coordinates; `writes` maps them to elements."""

    transform: ComputeAtTransform
    writes: isl.Map
    loops: tuple[str, ...]


@block_pass("stages", "schedule")
def compute_at(schedule: Schedule, context: Context) -> Schedule:
    """Move a producer inside its consumer's loop, and compute only what each trip of that loop reads.

    That part is the producer's footprint. It is small enough to stay in registers, so the tensor
    never travels to memory and back. The price is that points in several footprints are computed again.

        for i in range(17): p[i] = ...           for o in range(4):
        for o in range(4):                 ->        for i in range(5): p[i] = ...
            for i in range(4):                       for i in range(4):
                c[..] = p[o*4+i] + p[o*4+i+1]            c[..] = p[i] + p[i + 1]

    Consumers are placed before their producers, because a footprint depends on where its readers are.
    """
    directives = {directive.producer: directive for directive in find(schedule, ComputeAt)}
    for stage in reversed(stages_of(schedule) if directives else []):
        if directive := directives.pop(Nest.of(stage).buffer, None):
            with located(directive.span), bounded_effort():
                schedule = _attach(schedule, stage, directive, context)
    for directive in find(schedule, ComputeAt):
        raise Error(f"`{directive.producer.name}` is not a stage that is still to be placed.", span=directive.span)
    return schedule


def _attach(schedule: Schedule, stage: Stmt, directive: ComputeAt, context: Context) -> Schedule:
    nest, name = Nest.of(stage), directive.producer.name
    alloc = next((each for each in find(schedule, Alloc) if each.buffer is nest.buffer), None)
    if alloc is None:
        raise Error(
            f"`{name}` is an argument, so all of it must be computed and kept.", "leaving it out of the arguments."
        )
    reads, prefix = _readers(schedule, directive)
    figure = _analyse(nest, reads, prefix, context)
    transform, host = figure.transform, prefix[-1]

    frozen = ", ".join(f"`{loop.var.name}` as `{cp}`" for loop, cp in zip(prefix, transform.parameters, strict=True))
    why = (
        f"Hold the enclosing loops still by making them isl parameters: {frozen}. What those iterations read of "
        f"`{name}` is the footprint."
    )
    step(directive, f"{headline(directive)}: find the footprint", why, figure=figure)

    origin, shape, guard = _box(nest, transform, prefix, context)
    ranges = ranges_of(prefix[0], context.sizes) | {
        var: upto(bounds(extent, context.sizes).high) for var, extent in zip(nest.vars, shape, strict=True)
    }
    shifted = {var: corner + var for var, corner in zip(nest.vars, origin, strict=True)}
    loops = tuple(replace(loop, stop=extent) for loop, extent in zip(nest.loops, shape, strict=True))
    placed = Nest(loops, simplify(guard, ranges), simplify(substitute(nest.store, shifted), ranges)).stmt()
    schedule = exchange(exchange(schedule, stage, ()), directive, ())
    schedule = exchange(schedule, host, host := replace(host, body=(placed, *host.body)))
    size, corner = " × ".join(map(str, shape)), ", ".join(map(str, origin))
    why = (
        f"Every footprint fits in a box of {size} that starts at `{name}[{corner}]`. The stage's loops now cover "
        "that box."
    )
    step(directive, f"Move {name} into loop {host.var.name}", why, result=schedule, figure=figure)

    small = Buffer(name, shape, nest.buffer.dtype, "local")

    def rebase(node: Node) -> Node | None:
        if isinstance(node, Load | Store) and node.buffer is nest.buffer:
            indices = tuple(index - corner for index, corner in zip(node.indices, origin, strict=True))
            return replace(node, buffer=small, indices=simplify(indices, ranges))
        return None

    placed, *rest = rewrite(host.body, rebase)
    schedule = exchange(
        exchange(schedule, alloc, ()), host, replace(host, body=(replace(alloc, buffer=small), placed, *rest))
    )
    why = (
        f"Only one box is needed at a time, so `{name}` shrinks to {size}, and each index into it loses the box's "
        "corner."
    )
    step(directive, f"Shrink {name} and rebase its indices", why, result=schedule, figure=figure)
    whole = " × ".join(map(str, nest.buffer.shape))
    remark(directive, f"`{name}` takes {size} elements of local memory, in place of {whole} in global memory.")
    return apply_transforms(schedule, placed, context)


def _readers(schedule: Schedule, directive: ComputeAt) -> tuple[list[Access], tuple[For, ...]]:
    """Every read of the producer, and the loops that will enclose it."""
    name, var = directive.producer.name, directive.loop
    if all(loop.var is not var for loop in find(schedule, For)):
        raise missing_loop(var, [])
    reads = [access for access in accesses(schedule.body) if access.buffer is directive.producer and access.reads]
    outside = [read for read in reads if all(loop.var is not var for loop in read.loops)]
    if len(outside) == len(reads):
        raise Error(f"Nothing inside loop `{var.name}` reads `{name}`.", f"a loop of a stage that reads `{name}`.")
    if outside:
        reader = next(each for each in find(outside[0].stmt, Store))
        raise Error(
            f"`{name}` would exist only inside loop `{var.name}`, but stage `{reader.buffer.name}` reads it "
            "outside that loop.",
            f"computing `{reader.buffer.name}` at `{var.name}` too, or leaving `{name}` where it is.",
        )
    loops = reads[0].loops
    return reads, loops[: [loop.var for loop in loops].index(var) + 1]


def _analyse(producer: Nest, reads: list[Access], prefix: tuple[For, ...], context: Context) -> Placement:
    """Put the question to isl. Readers in shallower nests get extra loops of one trip, so that all share a space."""
    translator, depth = Translator(context.sizes), max(len(read.loops) for read in reads)
    (consumer,) = find(reads[-1].stmt, Store)
    name, source = consumer.buffer.name, producer.buffer.name
    maps = []
    for read in reads:
        padding = [Var("unused") for _ in range(depth - len(read.loops))]
        dims = [*(loop.var for loop in read.loops), *padding]
        conditions = [*trips(read.loops), *read.conditions, *(var.equals(0) for var in padding)]
        maps.append(translator.map(name, dims, source, read.region.starts, conditions))
        if not all(translator.is_affine(index >= 0) for index in read.region.starts):
            remark(read.stmt, f"An index into `{source}` is not affine, so the footprint spans that whole axis.")
    access = functools.reduce(isl.Map.union, maps).coalesce()
    pdomain = translator.set(source, producer.vars, [*trips(producer.loops), producer.guard])
    cdomain = access.domain()
    ptransform, ctransform = (isl.Map.identity(domain.get_space().map_from_set()) for domain in (pdomain, cdomain))
    transform = ComputeAtTransform(pdomain, cdomain, access, ptransform, ctransform, level=len(prefix) - 1)
    writes = translator.map(name, dims, name, consumer.indices, conditions)
    return Placement(transform, writes, tuple(loop.var.name for loop in prefix))


def _box(
    producer: Nest, transform: ComputeAtTransform, prefix: tuple[For, ...], context: Context
) -> tuple[tuple[Expr, ...], tuple[Expr, ...], Expr]:
    """The corner and shape of a box around the footprint, and the test for a place in the box to be in it."""
    translator = Translator([*context.sizes, *(loop.var for loop in prefix)])
    for loop, parameter in zip(prefix, transform.parameters, strict=True):
        translator.names.alias(loop.var, parameter)
    variables = {translator.names[var]: var for var in translator.parameters}
    if None in transform.largest_shape:
        raise Error(
            f"The footprint of `{producer.buffer.name}` grows with a run-time size.", "computing it at an inner loop."
        )
    shape = tuple(Const(extent or 0) for extent in transform.largest_shape)
    origin = tuple(simplify(value_of(minimum, variables)) for minimum in transform.access_minima)
    places = [corner + var for corner, var in zip(origin, producer.vars, strict=True)]
    to_element = translator.map("", producer.vars, producer.buffer.name, places)
    box = translator.set("", producer.vars, [*trips(prefix), *inside(producer.vars, shape)])
    needed = transform.adjusted_pdomain.apply(to_element.reverse())
    return origin, shape, membership(needed, producer.vars, variables, given=box)
