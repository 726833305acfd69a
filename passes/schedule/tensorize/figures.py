"""What the steps and the refusals of `tensorize` have to show."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.errors import Error
from workbench.ir.expr import Expr

HOLDS = "✓ holds"


def refusal(cause: str, message: str, hint: str = "", figure: object = None) -> Error:
    """`cause` is one of the names that docs/tensorize.md lists."""
    return Error(f"{cause}: {message}", hint, figure=figure)


@dataclass(frozen=True)
class Finding:
    subject: str
    declared: str
    actual: str
    outcome: str
    fits: bool = True


@dataclass(frozen=True)
class Findings:
    """What the intrinsic declares, beside what the loop nest offers."""

    title: str
    rows: tuple[Finding, ...]


@dataclass(frozen=True)
class Formula:
    """A computation as one tree: the root says what happens to the values below it."""

    root: str
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Trees:
    """The intrinsic's formula and the loop nest's. `difference` leads from the root to where they first differ."""

    name: str
    declared: Formula
    found: Formula
    difference: tuple[int, ...] | None
