"""The gate: a cheap guess, made before any layout exists, at whether some region will get its buffers padded.

A region whose loads walk through memory as its store does can keep its buffers dense. Any other is said to *count*.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.ir.errors import Error
from workbench.ir.expr import Var
from workbench.ir.rewrite import bodies
from workbench.ir.stmt import Body, Pragma
from workbench.passes.vector.regions import EXCLUDED, Address, Assignment, assignments, describe

MAX_LOADS = 4
SHUTS_AT = 2
"""The gate is open while fewer regions than this count."""


@dataclass(frozen=True)
class Vote:
    """Whether one region counts, and why."""

    region: Pragma
    counts: bool
    reason: str


def votes(body: Body) -> Iterator[Vote]:
    for stmt in body:
        if isinstance(stmt, Pragma) and stmt.label in EXCLUDED:
            yield Vote(stmt, False, "its label is on the exclusion list")
            continue
        if isinstance(stmt, Pragma):
            yield Vote(stmt, *_judge(only_assignment(stmt)))
        for inner in bodies(stmt):
            yield from votes(inner)


def only_assignment(region: Pragma) -> Assignment:
    found = list(assignments(region.body))
    if len(found) != 1:
        raise Error(
            f"Wrong store count: the {describe(region)} has {len(found)} stores, but a label stands for one "
            "kind of instruction, so a region must have exactly one.",
            "a `with T.pragma(...)` of its own for each store.",
            region.span,
        )
    return found[0]


def _judge(assignment: Assignment) -> tuple[bool, str]:
    store, *loads = assignment.addresses
    if not 0 < len(loads) <= MAX_LOADS:
        return False, f"it has {len(loads)} loads, and only regions with 1 to {MAX_LOADS} are looked at"
    loops = [loop.var for loop in assignment.loops]
    regular = [var for var in loops if all(_steps_forward(access, var) for access in (store, *loads))]
    expected = _signature(store, regular)
    for load in loads:
        if (found := _signature(load, regular)) != expected:
            return True, f"`{store}` has the signature {_text(expected)}, but `{load}` has {_text(found)}"
    return False, f"it is elementwise, since every access has the signature {_text(expected)}"


def _steps_forward(access: Address, var: Var) -> bool:
    stride = access.stride(var)
    return stride is not None and stride >= 0


def _signature(access: Address, loops: list[Var]) -> list[Var]:
    """The loops that an access uses, largest stride first. The sort is stable, so a tie goes to the outer one."""
    return sorted((var for var in loops if access.mentions(var)), key=lambda var: -access.index.terms[var])


def _text(signature: list[Var]) -> str:
    return f"({', '.join(var.name for var in signature)})"
