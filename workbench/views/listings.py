"""Texts and diffs. Most lines recur from snapshot to snapshot, so each is sent only once."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

from workbench.ir.diff import Diff
from workbench.ir.origin import Origin, Source
from workbench.ir.text.printer import Line


class Listings:
    """The tables of one page, which only grow. A listing's rows are `[number in the table of lines, origin id]`."""

    def __init__(self) -> None:
        self._lines: dict[str, int] = {}
        self._listings: list[dict[str, Any]] = []
        self._numbers: dict[int, tuple[int, Sequence[Line]]] = {}
        self._origins: dict[int, dict[str, Any]] = {}
        self._sources: dict[int, tuple[Source, set[int]]] = {}

    def add(self, lines: Sequence[Line], language: str = "python") -> int:
        if id(lines) not in self._numbers:
            self._numbers[id(lines)] = len(self._listings), lines
            rows = [(self._lines.setdefault(text, len(self._lines)), self.origin(origin)) for text, origin in lines]
            self._listings.append({"language": language, "rows": rows})
        return self._numbers[id(lines)][0]

    def origin(self, origin: Origin | None) -> int:
        pending = [origin] if origin else []
        while pending:
            each = pending.pop()
            if each.id not in self._origins:
                self._origins[each.id] = {"parents": [parent.id for parent in each.parents], "span": self._span(each)}
                pending += each.parents
        return origin.id if origin else 0

    def _span(self, origin: Origin) -> tuple[int, int, int] | None:
        span = origin.span
        if span is None or not span.text:
            return None
        if id(span.source) not in self._sources:  # hashing a long source for every statement would be slow
            twin = next((known for known in self._sources.values() if known[0] == span.source), None)
            self._sources[id(span.source)] = twin or (span.source, set())
        source, used = self._sources[id(span.source)]
        used.update((span.line, span.last))
        return list(self._sources).index(id(source)), span.line, span.last

    def diff(self, diff: Diff, language: str = "python") -> dict[str, Any]:
        """A diff as plain data, in which a run of unchanged rows is `{same: [before, after, count]}`."""
        rows: list[Any] = []
        for same, group in itertools.groupby(diff.rows, key=lambda row: row.same):
            run = list(group)
            if same:
                rows.append({"same": [run[0].before, run[0].after, len(run)]})
            else:
                rows += [[row.before, row.after, row.removed, row.added] for row in run]
        sides = {"before": self.add(diff.before, language), "after": self.add(diff.after, language)}
        return sides | {"rows": rows, "added": diff.added, "removed": diff.removed}

    def since(self, lines: int = 0, listings: int = 0, origins: int = 0) -> dict[str, Any]:
        """The entries that the browser lacks, given how many of each table it has."""
        return {
            "from": {"lines": lines, "listings": listings},
            "lines": list(self._lines)[lines:],
            "listings": self._listings[listings:],
            "origins": {str(number): origin for number, origin in list(self._origins.items())[origins:]},
            "sources": [
                _excerpt(source, used) | {"number": number}
                for number, (key, (source, used)) in enumerate(self._sources.items())
                if key == id(source)
            ],
        }


def _excerpt(source: Source, used: set[int]) -> dict[str, Any]:
    """Only the lines from the first that is used to the last: the rest of a user's file is not ours to pass on."""
    text = textwrap.dedent("\n".join(source.lines[min(used) - 1 : max(used)]))
    return {"name": source.name, "first": min(used), "lines": text.split("\n")}
