"""Connected components: which things belong together, given which are used together."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TypeVar

Member = TypeVar("Member", bound=Hashable)


def connected(links: Iterable[Iterable[Member]]) -> list[list[Member]]:
    """The groups that remain when links with a member in common are joined. Members stay in order of appearance.

    connected([[1, 2], [3], [2, 4]]) == [[1, 2, 4], [3]]
    """
    group_of: dict[Member, set[Member]] = {}
    for link in links:
        joined = set[Member]().union(*(group_of.setdefault(member, {member}) for member in link))
        group_of.update(dict.fromkeys(joined, joined))
    groups: dict[int, list[Member]] = {}
    for member, group in group_of.items():
        groups.setdefault(id(group), []).append(member)
    return list(groups.values())
