"""What the pictures of integer points share: sliders for the parameters, and a panel for each space."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import islpy as isl

from workbench.passes.polyhedral.isl_bridge import isl_identifier
from workbench.views.scans import PARAM, SET, relation_scans, scans_of, shadows_of

IN, OUT = isl.dim_type.in_, isl.dim_type.out
_ENDLESS = 64
"""How much of an axis or parameter to offer, where it has no end."""


class Parameters:
    """The parameters of one picture. `valid` has them all, and has points for the values that are worth showing."""

    def __init__(self, valid: isl.Set, fixed: Mapping[str, int] | None = None) -> None:
        self.names = [valid.get_dim_name(PARAM, at) or "" for at in range(valid.dim(PARAM))]
        settings = isl.Set.from_params(valid.params()).move_dims(SET, 0, PARAM, 0, len(self.names))
        wanted = [(fixed or {}).get(name) for name in self.names]
        offered = _bounded(settings, wanted)
        self.ranges = [extent(offered, at) for at in range(len(self.names))]
        self.values = dict(zip(self.names, typical_point(offered, wanted), strict=True))
        self.offered = offered.move_dims(PARAM, 0, SET, 0, len(self.names)).params()

    def fix(self, points: Any) -> Any:
        """A set or map at the sliders' first values."""
        for name, value in self.values.items():
            if (at := points.find_dim_by_name(PARAM, name)) >= 0:
                points = points.fix_val(PARAM, at, value).project_out(PARAM, at, 1)
        return points

    def sliders(self, labels: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
        return [
            {"name": name, "label": (labels or {}).get(name, ""), "low": low, "high": high, "value": value}
            for (name, value), (low, high) in zip(self.values.items(), self.ranges, strict=True)
        ]

    def space(self, title: str, points: isl.Set, axes: Sequence[str] | None = None) -> dict[str, Any]:
        """A panel that is wide enough for `points` at every setting of the sliders."""
        everywhere = points.intersect_params(self.offered)
        everywhere = _bounded(everywhere.project_out(PARAM, 0, everywhere.dim(PARAM)))
        ends = [extent(everywhere, axis) for axis in range(points.dim(SET))]
        names = axes or axis_names(points)
        return {
            "title": title,
            "axes": [{"name": name, "low": low, "high": high} for name, (low, high) in zip(names, ends, strict=True)],
            "start": typical_point(self.fix(points).intersect(everywhere)),
        }

    def stretching_sliders(self) -> list[dict[str, Any]]:
        """Sliders that grow to hold any value that is typed or selected. Their panels come from `fitted_space`."""
        return [slider | {"stretches": True} for slider in self.sliders()]

    def fitted_space(self, title: str, points: isl.Set, axes: Sequence[str] | None = None) -> dict[str, Any]:
        """A panel that follows the size of `points`, whatever the parameters are."""
        return self.space(title, points, axes) | {"pieces": shadows_of(points, self.names)}

    def layer(self, label: str, role: str, points: isl.Set, axes: Sequence[str] = ()) -> dict[str, Any]:
        """A set to draw. `role` is domain, context or focus, in order of emphasis."""
        text = str(named(points, axes).coalesce() if axes else points)
        return {"label": label, "role": role, "text": text, "scans": scans_of(points, self.names, known=0)}

    def relation(self, label: str, relation: isl.Map) -> dict[str, Any]:
        """A map to follow from either end."""
        forward = relation_scans(relation, self.names)
        backward = relation_scans(relation.reverse(), self.names)
        return {"label": label, "text": str(relation), "forward": forward, "backward": backward}


def with_parameters_of(points: isl.Set, *others: isl.Set | isl.Map) -> isl.Set:
    for other in others:
        points = points.align_params(other.get_space())
    return points


def extent(points: isl.Set, axis: int) -> tuple[int, int]:
    low, high = _ends(points, axis)
    if low is None:
        low = -_ENDLESS // 8 if high is None else high - _ENDLESS + 1
    return low, low + _ENDLESS - 1 if high is None else high


def _ends(points: isl.Set, axis: int) -> list[int | None]:
    if points.is_empty():
        return [0, 0]
    return [end.to_python() if end.is_int() else None for end in (points.dim_min_val(axis), points.dim_max_val(axis))]


def _bounded(points: isl.Set, wanted: Sequence[int | None] = ()) -> isl.Set:
    """A finite part of the set. Each axis is cut in turn, so that a later one that depends on it stays whole."""
    for axis in range(points.dim(SET)):
        low, high = extent(points, axis)
        if wanted and (value := wanted[axis]) is not None:
            low, high = min(low, value), max(high, value)
        points = points.lower_bound_val(SET, axis, _val(low)).upper_bound_val(SET, axis, _val(high))
    return points


def typical_point(points: isl.Set, wanted: Sequence[int | None] = ()) -> list[int]:
    """A point of a bounded set, a quarter of the way along each axis: at the edges a set loses its usual shape."""
    point = []
    for axis in range(points.dim(SET)):
        low, high = extent(points, axis)
        aim = wanted[axis] if wanted else None
        onwards = points.lower_bound_val(SET, axis, _val((3 * low + high + 2) // 4 if aim is None else aim))
        point.append(high if onwards.is_empty() else extent(onwards, axis)[0])
        points = points.fix_val(SET, axis, _val(point[-1]))
    return point


def _val(number: int) -> isl.Val:
    return isl.Val(str(number))


def axis_names(points: isl.Set) -> list[str]:
    return [points.get_dim_name(SET, axis) or f"i{axis}" for axis in range(points.dim(SET))]


def named(points: isl.Set, axes: Sequence[str]) -> isl.Set:
    for axis, name in enumerate(axes):
        points = points.set_dim_name(SET, axis, isl_identifier(name))
    return points


def readable(relation: isl.Map, inputs: Sequence[str]) -> isl.Map:
    """Named inputs and nameless outputs: isl prints `S[i] -> S[1 + i]`, and not `S[o0] -> S[o1 = 1 + o0]`."""
    name, count = relation.get_tuple_name(OUT), relation.dim(OUT)
    relation = relation.add_dims(OUT, count)
    for axis in range(count):
        relation = relation.equate(OUT, axis, OUT, count + axis)
    relation = relation.project_out(OUT, 0, count)
    for axis, spelling in enumerate(inputs):
        relation = relation.set_dim_name(IN, axis, isl_identifier(spelling))
    return relation.set_tuple_name(OUT, name) if name else relation
