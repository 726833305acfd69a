"""The difference between two printed snapshots, line by line and token by token.

Lines with the same text match, whatever their indentation. The others are paired by origin, so an
edited statement stands beside its old self even when little of its text survives.
"""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.ir.text.printer import Line

Marks = tuple[tuple[int, int], ...]
_TOKEN = re.compile(r"\w+(?:\.\w+)*|//|\S")
_MAX_TOKENS = 400  # matching is quadratic, and nobody reads a longer line token by token


@dataclass(frozen=True, slots=True)
class Row:
    """A line number on each side, or None, and the character ranges that changed."""

    before: int | None
    after: int | None
    removed: Marks = ()
    added: Marks = ()
    same: bool = False


class Diff:
    """Has `.rows`, `.added` and `.removed`. As a string it is a unified diff, and it is false if nothing changed."""

    def __init__(self, before: Sequence[Line], after: Sequence[Line]) -> None:
        self.before, self.after = before, after
        self.rows = list(self._rows())
        self.added = sum(not row.same and row.after is not None for row in self.rows)
        self.removed = sum(not row.same and row.before is not None for row in self.rows)

    def __bool__(self) -> bool:
        return bool(self.added or self.removed)

    def __str__(self) -> str:
        sides = [line.text for line in self.before], [line.text for line in self.after]
        return "\n".join(difflib.unified_diff(*sides, "before", "after", lineterm="", n=2))

    __repr__ = __str__

    def _rows(self) -> Iterator[Row]:
        texts = [line.text.lstrip() for line in self.before], [line.text.lstrip() for line in self.after]
        for same, old, new in _runs(*texts):
            if same:
                yield from (Row(a, b, same=True) for a, b in zip(old, new, strict=True))
            else:
                yield from self._changed(old, new)

    def _changed(self, old: range, new: range) -> Iterator[Row]:
        known = {origin.id for at in old if (origin := self.before[at].origin)}
        was = _families(self.before, old, known)
        now = _families(self.after, new, known)
        for same, left, right in _runs([key for key, _ in was], [key for key, _ in now]):
            olds = [was[at][1] for at in left]
            news = [now[at][1] for at in right]
            if same:
                for old_lines, new_lines in zip(olds, news, strict=True):
                    yield from self._side_by_side(old_lines, new_lines)
            else:
                yield from self._side_by_side([*itertools.chain(*olds)], [*itertools.chain(*news)])

    def _side_by_side(self, old: list[int], new: list[int]) -> Iterator[Row]:
        """Pairs up lines. Those that a pass put in front of a statement are additions, with nothing beside them."""
        origin = self.before[old[0]].origin if old else None
        inserted = next((count for count, at in enumerate(new) if origin and self.after[at].origin is origin), 0)
        for a, b in itertools.zip_longest([None] * inserted + old, new):
            yield Row(a, b) if a is None or b is None else Row(a, b, *_marks(self.before[a].text, self.after[b].text))


def _families(lines: Sequence[Line], numbers: range, known: set[int]) -> list[tuple[int, list[int]]]:
    """Runs of lines that descend from the same one of the `known` origins."""

    def ancestor(at: int) -> int:
        origin = lines[at].origin
        while origin and origin.id not in known and origin.parents:
            origin = origin.parents[-1]
        return origin.id if origin else 0

    return [(key, list(run)) for key, run in itertools.groupby(numbers, ancestor)]


def _runs(before: Sequence[object], after: Sequence[object]) -> Iterator[tuple[bool, range, range]]:
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=len(after) > 500)
    for tag, a, b, c, d in matcher.get_opcodes():
        yield tag == "equal", range(a, b), range(c, d)


def _marks(before: str, after: str) -> tuple[Marks, Marks]:
    old, new = list(_TOKEN.finditer(before)), list(_TOKEN.finditer(after))
    if max(len(old), len(new)) > _MAX_TOKENS:
        return (), ()
    changed = [(a, b) for same, a, b in _runs([t[0] for t in old], [t[0] for t in new]) if not same]
    if 2 * sum(len(a) for a, _ in changed) > len(old) and 2 * sum(len(b) for _, b in changed) > len(new):
        return (), ()  # a rewritten line, in which a bracket that survives means nothing
    return _spans(old, [a for a, _ in changed]), _spans(new, [b for _, b in changed])


def _spans(tokens: list[re.Match[str]], runs: list[range]) -> Marks:
    return tuple((tokens[run[0]].start(), tokens[run[-1]].end()) for run in runs if run)
