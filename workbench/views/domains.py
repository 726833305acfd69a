"""The domain view: isl sets as text and as points, with a slider for each parameter.

A picture has panels, and a panel has layers: sets in one space, each drawn over the one before.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import islpy as isl

from workbench.ir.expr import Var
from workbench.passes.poly.compute_at import Placement
from workbench.passes.poly.footprint import IN, PARAM, SET, ComputeAtTransform
from workbench.passes.poly.isl_bridge import bounded_effort, isl_identifier, membership, value_of
from workbench.passes.poly.transform_loops import LoopOrder
from workbench.views.formulas import formula
from workbench.views.registry import draws

_UNBOUNDED = 40
"""How much of an endless axis or parameter to offer."""


@dataclass(frozen=True)
class Layer:
    label: str
    points: isl.Set
    role: str
    """One of domain, context and focus, in order of emphasis."""


@draws(isl.Map, isl.BasicMap)
def map_picture(relation: isl.Map) -> dict[str, Any]:
    return set_picture(relation.wrap().flatten())


@draws(isl.Set, isl.BasicSet)
def set_picture(points: isl.Set) -> dict[str, Any]:
    points = isl.Set.from_basic_set(points) if isinstance(points, isl.BasicSet) else points
    with bounded_effort():
        drawn, extra = points, points.dim(SET) - 2
        if extra > 0:  # the leading axes get sliders
            for axis, name in enumerate(_axis_names(points)[:extra]):
                drawn = _with_parameter(drawn, f"_{name}", axis)
        layers = [Layer("the set", drawn, "focus")]
        picture = _picture(
            "An integer set", drawn, {}, [(points.get_tuple_name() or "", _axis_names(points), layers, None)]
        )
        picture["panels"][0]["layers"][0]["text"] = str(points)
        return picture


@draws(LoopOrder)
def order_picture(order: LoopOrder) -> dict[str, Any]:
    with bounded_effort():
        loops = [order.points.get_dim_name(IN, axis) or f"loop{axis}" for axis in range(order.points.dim(IN))]
        frozen = [order.points.domain()]
        for axis, name in enumerate(loops):
            frozen.append(_with_parameter(frozen[-1], name, axis))
        outer = ", ".join(loops[: order.outer_loops])
        layers = [
            Layer("the stage's points", order.points.range(), "domain"),
            Layer(f"one trip of {outer}", frozen[order.outer_loops].apply(order.points), "context"),
            Layer("one trip of every loop", frozen[-1].apply(order.points), "focus"),
        ]
        name = layers[0].points.get_tuple_name() or ""
        return _picture(f"loops of {name}", frozen[-1], {}, [(name, order.axes, layers, None)])


@draws(Placement, ComputeAtTransform)
def placement_picture(placement: Placement | ComputeAtTransform) -> dict[str, Any]:
    with bounded_effort():
        transform = placement.transform if isinstance(placement, Placement) else placement
        consumer, current, footprint = transform.cdomain, transform.slice, transform.adjusted_pdomain
        labels, axes = {}, _axis_names(consumer)
        if isinstance(placement, Placement):
            consumer, current = consumer.apply(placement.writes), current.apply(placement.writes)
            labels, axes = dict(zip(transform.parameters, placement.loops, strict=True)), _axis_names(consumer)
            if len(axes) == footprint.dim(SET):  # the consumer's own names went when its loops were split
                axes = _axis_names(transform.pdomain)
        reader, producer = consumer.get_tuple_name() or "", footprint.get_tuple_name() or ""
        slices = [Layer("all points", consumer, "domain"), Layer("computed in this iteration", current, "context")]
        reads = [
            Layer("all points", transform.pdomain, "domain"),
            Layer("the footprint that it reads", footprint, "focus"),
        ]
        box = None if None in transform.largest_shape else transform.largest_shape
        panels = [
            (f"consumer {reader}", axes, slices, None),
            (f"producer {producer}", _axis_names(transform.pdomain), reads, box),
        ]
        return _picture(f"footprint of {producer}", transform.slice, labels, panels)


def _picture(title: str, valid: isl.Set, labels: dict[str, str], panels: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    """`valid` has every parameter, and is not empty for the values that are worth showing."""
    for _, _, layers, _ in panels:
        for layer in layers:
            valid = valid.align_params(layer.points.get_space())
    names = [valid.get_dim_name(PARAM, at) or "" for at in range(valid.dim(PARAM))]
    every_setting = settings = isl.Set.from_params(valid.params()).move_dims(SET, 0, PARAM, 0, len(names))
    sliders = []
    for at, name in enumerate(names):
        low, high = _extent(settings, at)
        # Start away from the edges, where a set shows its usual shape.
        start = settings.lower_bound_val(SET, at, (3 * low + high + 2) // 4)
        value = _extent(settings if start.is_empty() else start, at)[0]
        settings = settings if settings.is_empty() else settings.fix_val(SET, at, value)
        whole = _extent(every_setting, at)
        sliders.append(
            {"name": name, "label": labels.get(name, ""), "low": whole[0], "high": max(whole[1], value), "value": value}
        )
    return {
        "kind": "domain",
        "tab": "Domains",
        "title": title,
        "sliders": sliders,
        "panels": [_panel(names, *panel) for panel in panels],
    }


def _panel(
    parameters: list[str], title: str, axes: Sequence[str], layers: list[Layer], box: list[int] | None
) -> dict[str, Any]:
    variables = {name: Var(name) for name in parameters}
    dims = [Var(name) for name in axes]
    order = [*variables.values(), *dims]
    everywhere, last = layers[0].points, layers[-1].points
    everywhere = everywhere.project_out(PARAM, 0, everywhere.dim(PARAM))
    extents = [_extent(everywhere, axis) for axis in range(len(dims))]
    corner = [
        formula(value_of(last.dim_min(axis), variables), order)
        if not last.is_empty() and last.dim_has_lower_bound(SET, axis)
        else low
        for axis, (low, _) in enumerate(extents)
    ]
    return {
        "title": title,
        "axes": [{"name": name, "low": low, "high": high} for name, (low, high) in zip(axes, extents, strict=True)],
        "corner": corner,
        "box": box,
        "layers": [
            {
                "label": layer.label,
                "role": layer.role,
                "text": str(_named(layer.points, axes).coalesce()),
                "test": formula(membership(layer.points, dims, variables), order),
            }
            for layer in layers
        ],
    }


def _extent(points: isl.Set, axis: int) -> tuple[int, int]:
    low, high = (
        end.to_python() if end.is_int() else None for end in (points.dim_min_val(axis), points.dim_max_val(axis))
    )
    if low is None:
        low = -_UNBOUNDED // 2 if high is None else high - _UNBOUNDED
    return low, low + _UNBOUNDED if high is None else high


def _axis_names(points: isl.Set) -> list[str]:
    return [points.get_dim_name(SET, axis) or f"i{axis}" for axis in range(points.dim(SET))]


def _named(points: isl.Set, axes: Sequence[str]) -> isl.Set:
    for axis, name in enumerate(axes):
        points = points.set_dim_name(SET, axis, isl_identifier(name))
    return points


def _with_parameter(points: isl.Set, name: str, axis: int) -> isl.Set:
    """The points whose coordinate on `axis` is a new parameter."""
    at = points.dim(PARAM)
    return points.add_dims(PARAM, 1).set_dim_name(PARAM, at, name).equate(PARAM, at, SET, axis)
