"""How a pass explains itself. Outside the pass manager these calls do nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from workbench.ir.module import Module
from workbench.ir.origin import Origin
from workbench.ir.stmt import Stmt


@dataclass(frozen=True)
class Remark:
    """A decision and its reason."""

    text: str
    origin: Origin | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Step:
    """One decision within a pass. `ir` is the module after it, and `figure` the isl objects or layouts it used."""

    title: str
    why: str
    origin: Origin | None = field(default=None, repr=False)
    ir: Module | None = field(default=None, repr=False)
    figure: object = field(default=None, repr=False)


@dataclass
class Notes:
    remarks: list[Remark] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    as_module: Callable[[Any], Module] = lambda module: module
    """Puts what a pass is working on, such as one kernel, back into its module."""
    earlier: tuple[Module, ...] = ()
    """The snapshots so far, latest first. They are for figures only: a pass never decides anything by them."""


_current: ContextVar[Notes | None] = ContextVar("notes", default=None)


@contextlib.contextmanager
def recording(earlier: tuple[Module, ...] = ()) -> Iterator[Notes]:
    notes = Notes(earlier=earlier)
    token = _current.set(notes)
    try:
        yield notes
    finally:
        _current.reset(token)


def current() -> Notes:
    return _current.get() or Notes()


def remark(about: Stmt | None, text: str) -> None:
    """Attach a sentence to the snapshot being made. Put names in `backticks`."""
    current().remarks.append(Remark(text, about.origin if about else None))


def step(
    about: Stmt | None, title: str, why: str, *, result: Stmt | Module | None = None, figure: object = None
) -> None:
    """Record one decision. `result` is the pass's kernel, schedule or module as it now stands."""
    notes = current()
    module = notes.as_module(result) if result else None
    notes.steps.append(Step(title, why, about.origin if about else None, module, figure))


def at_line(stmt: Stmt) -> str:
    return f" (line {stmt.span.line})" if stmt.span else ""
