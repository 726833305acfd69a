"""Schedule directives: requests to rearrange loops. They compute nothing, so the simulator ignores them.

A directive names loops by their variables. Those that it creates are its `results`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from workbench.ir.errors import Error, one_of
from workbench.ir.expr import Buffer, Var
from workbench.ir.operation import Operation, register
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES


@dataclass(frozen=True, slots=True)
class Directive(Operation):
    creates: ClassVar[int] = 0

    @property
    def loops(self) -> tuple[Var, ...]:
        """The loops that it acts on."""
        raise NotImplementedError

    def check(self) -> None:
        if not all(isinstance(var, Var) for var in self.loops) or not self.loops:
            raise Error(f"{self.name} takes loops.", "the axes of a stage, or the results of an earlier directive.")
        if len(set(self.loops)) != len(self.loops):
            raise Error(f"{self.name} was given the same loop twice.", "naming each loop once.")
        if len(self.results) != self.creates:
            raise Error(f"{self.name} creates {self.creates} loops, not {len(self.results)}.")
        self.check_settings()

    def check_settings(self) -> None:
        """Checks the arguments that are not loops."""


@dataclass(frozen=True, slots=True)
class LoopTransform(Directive):
    """Changes the order in which a stage visits its points."""


def _check_count(count: object, what: str) -> None:
    if type(count) is not int or not 0 < count < 2**31:
        raise Error(f"The {what} must be a positive integer, not {count!r}.", "a size such as 8 or 32.")


@register("split")
@dataclass(frozen=True, slots=True)
class Split(LoopTransform):
    """One loop becomes an outer one of `nparts` trips, or an inner one of `factor`, and another for the rest."""

    creates = 2
    loop: Var
    factor: int | None = None
    nparts: int | None = None

    @property
    def loops(self) -> tuple[Var, ...]:
        return (self.loop,)

    def check_settings(self) -> None:
        if (self.factor is None) == (self.nparts is None):
            raise Error("split needs either factor or nparts.", "split(axis, factor=8).")
        _check_count(self.nparts if self.factor is None else self.factor, "size of a split")


@register("tile")
@dataclass(frozen=True, slots=True)
class Tile(LoopTransform):
    """Splits two loops, and puts both outer parts before both inner ones."""

    creates = 4
    rows: Var
    columns: Var
    height: int
    width: int

    @property
    def loops(self) -> tuple[Var, ...]:
        return self.rows, self.columns

    def check_settings(self) -> None:
        _check_count(self.height, "height of a tile")
        _check_count(self.width, "width of a tile")


@dataclass(frozen=True, slots=True)
class _OnSeveralLoops(LoopTransform):
    order: tuple[Var, ...]

    @classmethod
    def build(cls, *loops: Any) -> Operation:
        return cls(tuple(loops[0]) if len(loops) == 1 and isinstance(loops[0], tuple | list) else loops)

    @property
    def loops(self) -> tuple[Var, ...]:
        return self.order


@register("fuse")
@dataclass(frozen=True, slots=True)
class Fuse(_OnSeveralLoops):
    """Directly nested loops become one."""

    creates = 1


@register("reorder")
@dataclass(frozen=True, slots=True)
class Reorder(_OnSeveralLoops):
    """The named loops swap places among themselves, into the order given."""


@dataclass(frozen=True, slots=True)
class Mark(Directive):
    """Sets the `kind` of one loop."""

    loop: Var

    @property
    def loops(self) -> tuple[Var, ...]:
        return (self.loop,)

    @property
    def kind(self) -> str:
        raise NotImplementedError


@register("unroll_loop")
@dataclass(frozen=True, slots=True)
class Unroll(Mark):
    """Asks for one copy of the body per trip."""

    @property
    def kind(self) -> str:
        return "unroll"


@register("bind")
@dataclass(frozen=True, slots=True)
class Bind(Mark):
    """Gives each trip of a loop to another block or thread."""

    axis: str

    @property
    def kind(self) -> str:
        return self.axis

    def check_settings(self) -> None:
        if self.axis not in BLOCK_AXES + THREAD_AXES:
            raise Error(f"{self.axis!r} is not a block or thread axis.", one_of(self.axis, BLOCK_AXES + THREAD_AXES))


@register("compute_at")
@dataclass(frozen=True, slots=True)
class ComputeAt(Directive):
    """Moves the stage that writes `producer` inside a loop of a stage that reads it."""

    producer: Buffer
    loop: Var

    @property
    def loops(self) -> tuple[Var, ...]:
        return (self.loop,)

    def check_settings(self) -> None:
        if not isinstance(self.producer, Buffer):
            raise Error("compute_at takes a tensor and a loop.", "T.compute_at(rows, xi).")
