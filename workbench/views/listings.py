"""Highlighted text and diffs. Most lines recur from snapshot to snapshot, so each is sent only once."""

from __future__ import annotations

import functools
import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

from pygments.lexers.c_like import CudaLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Token

from workbench.ir.diff import Diff
from workbench.ir.origin import Origin, Source
from workbench.ir.text.printer import Line

_LEXERS: dict[str, Any] = {"python": PythonLexer, "cuda": CudaLexer}
_STYLES = {
    Token.Keyword: "k",
    Token.Operator.Word: "k",
    Token.Name.Decorator: "k",
    Token.Comment: "c",
    Token.String: "s",
    Token.Number: "n",
    Token.Name.Builtin: "f",
}


@functools.cache
def _lexer(language: str) -> Any:
    return _LEXERS[language]()


@functools.lru_cache(maxsize=20_000)
def highlighted(text: str, language: str) -> list[Any]:
    """`[text, start, stop, style, start, stop, style, ...]`, with positions in characters."""
    result: list[Any] = [text]
    for start, kind, word in _lexer(language).get_tokens_unprocessed(text + "\n"):
        style = next((style for family, style in _STYLES.items() if kind in family), None)
        if kind in Token.Name and (text[:start].endswith("T.") or text.startswith("T.", start)):
            style = "f"
        if style:
            result += [start, min(start + len(word), len(text)), style]
    return result


class Listings:
    """Collects the texts of one page. A listing is a list of `[line number in the table, origin id]`."""

    def __init__(self) -> None:
        self.lines: dict[tuple[str, str], int] = {}
        self.listings: list[list[tuple[int, int]]] = []
        self.numbers: dict[int, tuple[int, Sequence[Line]]] = {}
        self.origins: dict[int, Origin] = {}

    def add(self, lines: Sequence[Line], language: str = "python") -> int:
        if id(lines) not in self.numbers:
            self.numbers[id(lines)] = len(self.listings), lines
            self.listings.append([(self._line(line.text, language), self.origin(line.origin)) for line in lines])
        return self.numbers[id(lines)][0]

    def _line(self, text: str, language: str) -> int:
        return self.lines.setdefault((text, language), len(self.lines))

    def origin(self, origin: Origin | None) -> int:
        pending = [origin] if origin else []
        while pending:
            if (each := pending.pop()).id not in self.origins:
                self.origins[each.id] = each
                pending += each.parents
        return origin.id if origin else 0

    def diff(self, diff: Diff) -> dict[str, Any]:
        """A run of unchanged rows is `{same: [before, after, count]}`."""
        rows: list[Any] = []
        for same, group in itertools.groupby(diff.rows, key=lambda row: row.same):
            run = list(group)
            rows += (
                [{"same": [run[0].before, run[0].after, len(run)]}]
                if same
                else [[r.before, r.after, r.removed, r.added] for r in run]
            )
        return {"before": self.add(diff.before), "after": self.add(diff.after), "rows": rows}

    def data(self) -> dict[str, Any]:
        """Call it last. Of each source it keeps only the lines from the first that is used to the last."""
        used: dict[Source, list[int]] = {}
        for origin in self.origins.values():
            if origin.span and origin.span.text:
                used.setdefault(origin.span.source, []).extend((origin.span.line, origin.span.last))
        sources = []
        for source, numbers in used.items():
            text = textwrap.dedent("\n".join(source.lines[min(numbers) - 1 : max(numbers)]))
            sources.append(
                {"name": source.name, "first": min(numbers), "listing": self.add(list(map(Line, text.split("\n"))))}
            )
        position = {source: number for number, source in enumerate(used)}
        origins = {
            origin.id: {
                "parents": [parent.id for parent in origin.parents],
                "span": [position[span.source], span.line, span.last] if (span := origin.span) and span.text else None,
            }
            for origin in self.origins.values()
        }
        lines = [highlighted(*key) for key in self.lines]
        return {"lines": lines, "listings": self.listings, "sources": sources, "origins": origins}
