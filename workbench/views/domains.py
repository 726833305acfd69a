"""The domain view of any isl set or map: a panel of points for each space, and arrows for the maps between them.

It is named after the commonest such set, an iteration domain: the values that the variables of a loop nest take.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import islpy as isl

from workbench.ir.errors import Error
from workbench.passes.polyhedral.isl_bridge import bounded_effort
from workbench.te.time_limit import check_time_limit
from workbench.views.registry import PictureData, draws
from workbench.views.spaces import Parameters, with_parameters_of

MOST_SPACES = 12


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
    return {
        "kind": "domain",
        "tab": "Domains",
        "title": title,
        "sliders": parameters.sliders(),
        "selection": parameters.values,
        "panels": [
            parameters.space(_title(each), each.flatten()) | {"layers": [parameters.layer(label, role, each)]}
            for each in sets
        ],
        "relations": [
            parameters.relation("the map", each)
            | {"from": _position(each.domain(), sets), "to": _position(each.range(), sets)}
            for each in maps
        ],
    }


def _members(members: Any) -> list[Any]:
    return sorted((members.get_at(at) for at in range(len(members))), key=str)


def _position(points: isl.Set, spaces: Sequence[isl.Set]) -> int | None:
    return next((at for at, each in enumerate(spaces) if each.get_space().has_equal_tuples(points.get_space())), None)


def _title(points: isl.Set) -> str:
    if points.is_wrapping():
        return f"[{_title(points.unwrap().domain())} → {_title(points.unwrap().range())}]"
    return points.get_tuple_name() or ""
