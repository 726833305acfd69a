"""`compute_at`, one isl step at a time, at every level that could have been chosen."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import islpy as isl

from workbench.ir.errors import Error
from workbench.ir.expr import Var
from workbench.passes.poly.footprint import ComputeAtTransform
from workbench.passes.poly.isl_bridge import bounded_effort, value_of
from workbench.passes.poly.placement import Placement
from workbench.views.formulas import formula
from workbench.views.registry import PictureData, draws
from workbench.views.scans import PARAM, SET, count, relation_scans
from workbench.views.spaces import OUT, Parameters, axis_names, named, readable, with_parameters_of


@draws(ComputeAtTransform)
def transform_picture(transform: ComputeAtTransform) -> PictureData:
    points = transform.cdomain.identity()
    loops = [transform.ctransform.get_dim_name(OUT, at) or f"c{at}" for at in range(transform.ctransform.dim(OUT))]
    return _picture(transform, points, loops, axis_names(transform.cdomain))


@draws(Placement)
def placement_picture(placement: Placement) -> PictureData:
    transform = placement.transform
    # The consumer's own names for its axes went when its loops were split.
    same_rank = placement.writes.dim(OUT) == transform.pdomain.dim(SET)
    axes = axis_names(transform.pdomain if same_rank else placement.writes.range())
    return _picture(transform, placement.writes, placement.loops, axes)


def _picture(chosen: ComputeAtTransform, writes: isl.Map, loops: Sequence[str], axes: Sequence[str]) -> PictureData:
    inputs = chosen.pdomain, chosen.cdomain, chosen.access, chosen.ptransform, chosen.ctransform
    transforms = {chosen.level: chosen}
    for level in set(range(len(loops))) - {chosen.level}:
        with contextlib.suppress(Error):  # a level that is too hard for isl could not have been chosen
            transforms[level] = ComputeAtTransform(*inputs, level)
    with bounded_effort():
        innermost = transforms[max(transforms)]
        parameters = Parameters(_sizes_first(innermost, *inputs))
        consumer, producer = named(chosen.cdomain.apply(writes), axes).coalesce(), chosen.pdomain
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
            "consumer": parameters.space(f"consumer {reader}", consumer, axes)
            | {"points": parameters.layer("all points", "domain", consumer)},
            "producer": parameters.space(f"producer {source}", producer)
            | {"points": parameters.layer("all points", "domain", producer)},
            "reads": parameters.relation("what each point reads", readable(reads.coalesce(), axes)),
            "root": _costs(_box(parameters.fix(producer)), parameters.fix(producer)),
            "needed": count(needed).value if needed.is_bounded() else None,
            "separate": _separate_nests(chosen),
            "chosen": sorted(transforms).index(chosen.level),
        }
    return picture | {
        "levels": [_level(transforms[at], loops[at], writes, axes, parameters) for at in sorted(transforms)]
    }


def _sizes_first(transform: ComputeAtTransform, *inputs: Any) -> isl.Set:
    valid = with_parameters_of(isl.Set.from_params(transform.slice.params()), *inputs)
    for name in transform.parameters:
        valid = valid.move_dims(SET, valid.dim(SET), PARAM, valid.find_dim_by_name(PARAM, name), 1)
    return valid.move_dims(PARAM, valid.dim(PARAM), SET, 0, valid.dim(SET))


def _level(
    transform: ComputeAtTransform, loop: str, writes: isl.Map, axes: Sequence[str], parameters: Parameters
) -> dict[str, Any]:
    with bounded_effort():
        footprint, variables = transform.adjusted_pdomain, {name: Var(name) for name in parameters.names}
        trips = transform.needs.reverse()
        work = parameters.fix(trips)
        shape = _largest_box(work)
        origin = [value_of(minimum, variables) for minimum in transform.access_minima]
        has_sizes = footprint.dim(PARAM) > len(transform.parameters)
        return _costs(shape, work.wrap()) | {
            "loop": loop,
            "depth": transform.level + 1,
            "slice": parameters.layer("computed in this trip", "context", transform.slice.apply(writes), axes),
            "footprint": parameters.layer(
                "the footprint that it reads", "focus", footprint, axis_names(transform.pdomain)
            ),
            "trips": relation_scans(trips, parameters.names),
            "origin": [formula(corner, list(variables.values())) for corner in origin],
            "originText": ", ".join(map(str, origin)),
            "shapeFormulas": [
                each if isinstance(each, int) else formula(value_of(each, variables), list(variables.values()))
                for each in transform.shape
            ]
            if has_sizes
            else shape,
            "upstream": transform.upstream_shape,
            "transform": str(transform.adjusted_ptransform),
            "open": transform.open_c_code,
            "bound": transform.c_code,
        }


def _largest_box(trips: isl.Map) -> list[int | None]:
    """`trips` maps a point to the trips that compute it, so two points meet in a buffer if they share a trip."""
    spans = trips.apply_range(trips.reverse()).deltas()
    return [None if side is None else (side + 1) // 2 for side in _box(spans)]


def _box(points: isl.Set) -> list[int | None]:
    sides = [points.dim_max_val(axis).sub(points.dim_min_val(axis)) for axis in range(points.dim(SET))]
    return [side.to_python() + 1 if side.is_int() else None for side in sides]


def _costs(shape: list[int | None], evaluations: isl.Set) -> dict[str, Any]:
    """None stands for an amount without a bound."""
    work = count(evaluations) if evaluations.is_bounded() else None
    return {
        "shape": shape,
        "storage": None if None in shape else math.prod(side or 0 for side in shape),
        "evaluations": work and work.value,
        "exact": work is None or work.is_exact,
    }


def _separate_nests(transform: ComputeAtTransform) -> str:
    stages = (transform.ptransform, transform.pdomain), (transform.ctransform, transform.cdomain)
    build = isl.AstBuild.from_context(isl.Set("{ : }"))
    return "".join(
        build.node_from_schedule_map(times.intersect_domain(points).to_union_map()).to_C_str()
        for times, points in stages
    )
