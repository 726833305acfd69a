"""A stage's loop nest, taken apart so that its loops can be rearranged."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.directives import Directive
from workbench.ir.errors import Error
from workbench.ir.expr import TRUE, ZERO, Buffer, Expr, Var
from workbench.ir.origin import descend
from workbench.ir.stmt import For, If, Schedule, Stmt, Store


@dataclass(frozen=True)
class Nest:
    """Rectangular loops that start at 0, a guard that picks the stage's points out of that box, and its store."""

    loops: tuple[For, ...]
    guard: Expr
    store: Store

    @staticmethod
    def of(stmt: Stmt) -> Nest:
        match stmt:
            case For(start=start, body=(inner,)) if start == ZERO:
                nest = Nest.of(inner)
                return replace(nest, loops=(stmt, *nest.loops))
            case If(condition, (Store() as store,), ()):
                return Nest((), condition, store)
            case Store():
                return Nest((), TRUE, stmt)
        raise Error("A stage must be nested loops that start at 0, around one store.", span=stmt.span)

    @property
    def buffer(self) -> Buffer:
        return self.store.buffer

    @property
    def vars(self) -> list[Var]:
        return [loop.var for loop in self.loops]

    def position(self, var: Var) -> int:
        if var not in self.vars:
            raise missing_loop(var, self.vars)
        return self.vars.index(var)

    def stmt(self) -> Stmt:
        inner: Stmt = (
            self.store if self.guard == TRUE else If(self.guard, (self.store,), origin=descend(self.store.origin))
        )
        for loop in reversed(self.loops):
            inner = replace(loop, body=(inner,))
        return inner


def missing_loop(var: Var, existing: list[Var]) -> Error:
    return Error(
        f"There is no loop `{var.name}` here: it was split or fused away, or belongs to another stage.",
        f"one of {', '.join(each.name for each in existing)}." if existing else "",
    )


def stages_of(schedule: Schedule) -> list[Stmt]:
    return [stmt for stmt in schedule.body if isinstance(stmt, For | If | Store)]


def directives_on(nest: Nest, schedule: Schedule) -> list[Directive]:
    """The directives that name a stage's loops, or the loops that those directives create."""
    own, found = set(nest.vars), []
    for stmt in schedule.body:
        if isinstance(stmt, Directive) and stmt.loops[0] in own:
            own.update(stmt.results)
            found.append(stmt)
    return found
