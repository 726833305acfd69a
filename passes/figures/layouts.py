"""Figures of layout inference."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.layout import Fragment


@dataclass(frozen=True)
class Conflict:
    """Two layouts demanded of one buffer, each with who demands it, and an element on which they disagree."""

    buffer: str
    first: tuple[str, Fragment]
    second: tuple[str, Fragment]
    element: tuple[int, ...]


@dataclass(frozen=True)
class Use:
    """An operator, such as "T.gemm (line 11)", and the names of the tiles that it reads and writes."""

    operator: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]


@dataclass(frozen=True)
class Decision:
    """`use` is a position in `Inference.uses`, or None where no operator chose, as for an annotated layout."""

    buffer: str
    use: int | None
    level: str
    because: str


@dataclass(frozen=True)
class Inference:
    """A kernel's operators and tiles, and the decisions that have been made so far, in order."""

    uses: tuple[Use, ...]
    decisions: tuple[Decision, ...]
