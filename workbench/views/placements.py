"""The bounds inference of `compute_at`, one isl step at a time, at every level that could have been chosen."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import islpy as isl

from workbench.ir.errors import Error
from workbench.ir.expr import Const, Var
from workbench.passes.polyhedral.footprint import FootprintAnalysis, box_of
from workbench.passes.polyhedral.isl_bridge import bounded_effort, value_of
from workbench.passes.schedule.compute_at.placement import Placement
from workbench.views.estimates import count
from workbench.views.formulas import formula
from workbench.views.registry import PictureData, answer, draw, draws
from workbench.views.scans import PARAM, SET, relation_scans
from workbench.views.spaces import OUT, Parameters, axis_names, named, readable, with_parameters_of


@draws(FootprintAnalysis)
def transform_picture(transform: FootprintAnalysis) -> PictureData:
    points = transform.cdomain.identity()
    loops = [transform.ctransform.get_dim_name(OUT, at) or f"c{at}" for at in range(transform.ctransform.dim(OUT))]
    return _picture(transform, points, loops, axis_names(transform.cdomain))


@draws(Placement)
def placement_picture(placement: Placement) -> PictureData:
    transform = placement.transform
    # The consumer's own names for its axes went when its loops were split.
    same_rank = placement.writes.dim(OUT) == transform.pdomain.dim(SET)
    axes = axis_names(transform.pdomain if same_rank else placement.writes.range())
    return _picture(transform, placement.writes, placement.loops, axes) | {"slides": placement.slides}


@answer.register(FootprintAnalysis)
@answer.register(Placement)
def nests_at(figure: FootprintAnalysis | Placement, level: int | None = None) -> PictureData:
    """The loop nests for another level. isl is slow to generate them, so that waits until the reader asks."""
    if level is None:
        return draw(figure)
    return _nests((figure.transform if isinstance(figure, Placement) else figure).at_level(level))


def _picture(chosen: FootprintAnalysis, writes: isl.Map, loops: Sequence[str], axes: Sequence[str]) -> PictureData:
    transforms = {chosen.level: chosen}
    for level in set(range(len(loops))) - {chosen.level}:
        with contextlib.suppress(Error):  # a level that is too hard for isl could not have been chosen
            transforms[level] = chosen.at_level(level)
    with bounded_effort():
        innermost = transforms[max(transforms)]
        reading = Parameters(_sizes_first(innermost.adjusted_pdomain, innermost))
        parameters = Parameters(_sizes_first(innermost.slice, innermost), reading.values)
        consumer = named(chosen.cdomain.apply(writes), axes).coalesce()
        producer = chosen.pdomain
        reader, source = consumer.get_tuple_name() or "", producer.get_tuple_name() or ""
        reads = chosen.access.intersect_domain(chosen.cdomain).intersect_range(producer).apply_domain(writes)
        unused = innermost.parameters[chosen.level + 1 :]
        needed = parameters.fix(reads.range())
        picture = {
            "kind": "placement",
            "tab": "Domains",
            "title": f"footprint of {source}",
            "text": repr(chosen),
            "sliders": parameters.sliders(dict(zip(innermost.parameters, loops, strict=False))),
            "selection": {name: value for name, value in parameters.values.items() if name not in unused},
            "prefix": innermost.parameters,
            "consumer": _panel(f"consumer {reader}", consumer, parameters, axes),
            "producer": _panel(f"producer {source}", producer, parameters),
            "reads": parameters.relation("what each point reads", readable(reads.coalesce(), axes)),
            "root": _costs(box_of(parameters.fix(producer)), parameters.fix(producer)),
            "needed": count(needed).value if needed.is_bounded() else None,
        }
    levels = {chosen.level: _level(chosen, loops[chosen.level], writes, axes, parameters) | {"nests": _nests(chosen)}}
    for at in transforms.keys() - {chosen.level}:
        with contextlib.suppress(Error):
            levels[at] = _level(transforms[at], loops[at], writes, axes, parameters)
    return picture | {"levels": [levels[at] for at in sorted(levels)], "chosen": sorted(levels).index(chosen.level)}


def _panel(title: str, points: isl.Set, parameters: Parameters, axes: Sequence[str] | None = None) -> dict[str, Any]:
    return parameters.space(title, points, axes) | {"points": parameters.layer("all points", "domain", points)}


def _sizes_first(points: isl.Set, transform: FootprintAnalysis) -> isl.Set:
    """The parameter values for which there are `points`, with run-time sizes before loops."""
    valid = with_parameters_of(isl.Set.from_params(points.params()), *transform.inputs)
    for name in transform.parameters:
        valid = valid.move_dims(SET, valid.dim(SET), PARAM, valid.find_dim_by_name(PARAM, name), 1)
    return valid.move_dims(PARAM, valid.dim(PARAM), SET, 0, valid.dim(SET))


def _level(
    transform: FootprintAnalysis, loop: str, writes: isl.Map, axes: Sequence[str], parameters: Parameters
) -> dict[str, Any]:
    with bounded_effort():
        footprint = transform.adjusted_pdomain
        variables = {name: Var(name) for name in parameters.names}
        iterations = transform.needs.reverse()
        work = parameters.fix(iterations)
        shape = _largest_box(work)
        origin = [value_of(minimum, variables) for minimum in transform.access_minima]
        shape_formulas: list[Any] = shape
        if footprint.dim(PARAM) > len(transform.parameters):  # it has run-time sizes, so it follows their sliders
            sides = [Const(side) if isinstance(side, int) else value_of(side, variables) for side in transform.shape]
            shape_formulas = [formula(side, list(variables.values())) for side in sides]
        producer_axes = axis_names(transform.pdomain)
        return _costs(shape, work.wrap()) | {
            "loop": loop,
            "depth": transform.level + 1,
            "slice": parameters.layer("computed in this iteration", "context", transform.slice.apply(writes), axes),
            "footprint": parameters.layer("the footprint that it reads", "focus", footprint, producer_axes),
            "iterations": relation_scans(iterations, parameters.names),
            "origin": [formula(corner, list(variables.values())) for corner in origin],
            "originText": ", ".join(map(str, origin)),
            "shapeFormulas": shape_formulas,
            "upstream": transform.upstream_shape,
        }


def _largest_box(iterations: isl.Map) -> list[int | None]:
    """The extents of a buffer that fits any iteration's points. `iterations` maps a point to those that compute it."""
    spans = iterations.apply_range(iterations.reverse()).deltas()
    return [None if side is None else (side + 1) // 2 for side in box_of(spans)]


def _costs(shape: list[int | None], evaluations: isl.Set) -> dict[str, Any]:
    """The storage and the work of one placement. None stands for an unbounded amount."""
    work = count(evaluations) if evaluations.is_bounded() else None
    return {
        "shape": shape,
        "storage": None if None in shape else math.prod(side or 0 for side in shape),
        "evaluations": work and work.value,
        "exact": work is None or work.is_exact,
    }


def _nests(transform: FootprintAnalysis) -> dict[str, str]:
    stages = (transform.ptransform, transform.pdomain), (transform.ctransform, transform.cdomain)
    try:
        with bounded_effort():
            build = isl.AstBuild.from_context(isl.Set("{ : }"))
            orders = (times.intersect_domain(points).to_union_map() for times, points in stages)
            separate = "".join(build.node_from_schedule_map(order).to_C_str() for order in orders)
        code = {"separate": separate, "open": transform.open_c_code, "bound": transform.c_code}
    except Error as error:
        return {"refused": error.message}
    return code | {"transform": str(transform.adjusted_ptransform)}
