"""The domain view of any isl set or map: a panel of points for each space, and arrows for the maps between them.

It is named after the commonest such set, an iteration domain: the values that the variables of a loop nest take.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import islpy as isl

from workbench.ir.errors import Error
from workbench.passes.polyhedral.isl_bridge import bounded_effort
from workbench.te.time_limit import check_time_limit
from workbench.views.estimates import count
from workbench.views.registry import PictureData, draws
from workbench.views.scans import SET, scans_of
from workbench.views.spaces import Parameters, extent, with_parameters_of

MOST_SPACES = 12
_LEAST_DENSITY = 0.04

_SET = (
    "An *integer set* holds every point with whole-number coordinates that meets its conditions. "
    "The values that the variables of a loop nest take are such a set."
)
_MAP = (
    "A *map* is a set of pairs, each of which leads from one point to another. "
    "Unlike a function, it may lead from one point to several, or to none."
)
_PARAMETER = "A *parameter* is a number, such as a size, that is fixed but not yet known. Its slider tries a value."
_PLANE = "Only two axes fit on the page, so this is one *plane* of the points. The sliders above it choose which."


@draws(str)
def text_picture(text: str) -> PictureData:
    check_time_limit(text_picture, text)
    for kind, picture in (isl.UnionSet, _sets), (isl.UnionMap, _maps):
        try:
            parsed = kind(text.removeprefix("\ufeff"))
        except isl.Error:
            continue
        return picture(parsed)
    raise Error(f"{text[:80]!r} is not an isl set or map.", 'a text such as "[n] -> { [i, j] : 0 <= j <= i < n }".')


@draws(isl.BasicSet, isl.Set, isl.UnionSet, isl.BasicMap, isl.Map, isl.UnionMap)
def object_picture(subject: Any) -> PictureData:
    check_time_limit(text_picture, str(subject))
    return _sets(subject) if isinstance(subject, isl.BasicSet | isl.Set | isl.UnionSet) else _maps(subject)


def _sets(subject: Any) -> PictureData:
    with bounded_effort():
        sets = _members(subject.get_set_list()) if isinstance(subject, isl.UnionSet) else [subject]
        sets = [isl.Set.from_basic_set(each) if isinstance(each, isl.BasicSet) else each for each in sets]
        sets = [isl.Set.from_params(each) if each.is_params() else each for each in sets]
        return domain_picture("an integer set", sets, [], "focus") | {"text": str(subject)}


def _maps(subject: Any) -> PictureData:
    with bounded_effort():
        maps = _members(subject.get_map_list()) if isinstance(subject, isl.UnionMap) else [subject]
        maps = [isl.Map.from_basic_map(each) if isinstance(each, isl.BasicMap) else each for each in maps]
        spaces: list[isl.Set] = []
        for side in (side for each in maps for side in (each.domain(), each.range())):
            if (at := _position(side, spaces)) is None:
                spaces.append(side)
            else:
                spaces[at] = spaces[at].union(side).coalesce()
        return domain_picture("an integer map", spaces, maps, "domain") | {"text": str(subject)}


def domain_picture(
    title: str, sets: Sequence[isl.Set], maps: Sequence[isl.Map], role: str, sizes: dict[str, int] | None = None
) -> PictureData:
    """Each set is in a space of its own, and each map goes between two of those spaces, or within one."""
    if len(sets) > MOST_SPACES:
        raise Error(f"This has {len(sets)} spaces, and a picture has room for {MOST_SPACES}.", "showing a part of it.")
    valid = functools.reduce(isl.Set.union, [each.params() for each in sets] or [isl.Set("{ : }")])
    parameters = Parameters(with_parameters_of(valid, *maps), sizes)
    label = "the set" if role == "focus" else "all points"
    terms = [(_MAP if maps else _SET, True), (_PARAMETER, parameters.names), (_PLANE, _has_hidden_axes(sets))]
    return {
        "kind": "domain",
        "tab": "Domains",
        "title": title,
        "question": "Where does this map take each point?" if maps else "Which points are in this set?",
        "terms": [text for text, applies in terms if applies],
        "sliders": parameters.stretching_sliders(),
        "selection": parameters.values,
        "panels": [_panel(each, maps, label, role, parameters) for each in sets],
        "relations": [
            parameters.relation("the map", each)
            | {"from": _position(each.domain(), sets), "to": _position(each.range(), sets)}
            | {"pairs": scans_of(each.wrap(), parameters.names, known=0), "size": _size(each.wrap(), parameters)}
            for each in maps
        ],
    }


def _has_hidden_axes(sets: Sequence[isl.Set]) -> bool:
    return any(each.dim(SET) > 2 for each in sets)


def _panel(points: isl.Set, maps: Sequence[isl.Map], label: str, role: str, parameters: Parameters) -> dict[str, Any]:
    panel = parameters.fitted_space(_title(points), points.flatten())
    within = [each for each in maps if _position(each.domain(), [points]) == _position(each.range(), [points]) == 0]
    return panel | {
        "layers": [parameters.layer(label, role, points)],
        "size": _size(points, parameters),
        "drawn": _moving_axes(within, points.dim(SET), parameters),
    }


def _moving_axes(maps: Sequence[isl.Map], rank: int, parameters: Parameters) -> list[int]:
    """The two axes to open on: first those along which the maps move a point, and then the innermost."""
    steps = [parameters.fix(each).deltas() for each in maps] if rank > 2 else []
    ranked = sorted(range(rank), key=lambda axis: any(extent(each, axis) != (0, 0) for each in steps))
    return sorted([-2, -1, *ranked][-2:])  # a negative number stands for an axis that the space lacks


def _size(points: isl.Set, parameters: Parameters) -> dict[str, Any] | None:
    """The number of points at the sliders' first values, for a set too large for the page to count."""
    fixed = parameters.fix(points)
    if not all(piece.is_empty() or piece.is_bounded() for piece in fixed.get_basic_sets()):
        return None
    size = count(fixed)
    box = math.prod(high - low + 1 for low, high in (extent(fixed, axis) for axis in range(fixed.dim(SET))))
    if not size.is_exact and size.value < _LEAST_DENSITY * box:
        return None  # too few of the samples are in a sparse set for an estimate
    return {"total": size.value, "exact": size.is_exact}


def _members(members: Any) -> list[Any]:
    return sorted((members.get_at(at) for at in range(len(members))), key=str)


def _position(points: isl.Set, spaces: Sequence[isl.Set]) -> int | None:
    return next((at for at, each in enumerate(spaces) if each.get_space().has_equal_tuples(points.get_space())), None)


def _title(points: isl.Set) -> str:
    if points.is_wrapping():
        return f"[{_title(points.unwrap().domain())} → {_title(points.unwrap().range())}]"
    return points.get_tuple_name() or ""
