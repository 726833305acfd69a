"""What `break`, `continue` and `return` mean. The IR has no jumps, so the reader turns them into flags and branches.

    for i in range(n):                  looping = True
        if x[i] == 0:                   for i in range(n):
            continue            ->          if looping:
        if x[i] < 0:                            if x[i] != 0:
            break                                   if x[i] < 0:
        total += x[i]                                   looping = False
                                                    else:
                                                        total += x[i]

Every body then has one entry and one exit, so no analysis has to know of jumps. What a jump skips stands under a
condition, and is treated like any other branch: it is divergent if only some threads jump. A GPU does much the same,
since a thread that leaves a loop only drops out of its warp's active mask. `control_flow.exit_test` is what lets the
loop end at once.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from workbench.ir import dtypes
from workbench.ir.analysis.effects import written_buffers
from workbench.ir.control_flow import is_flag_test
from workbench.ir.errors import Error
from workbench.ir.expr import FALSE, TRUE, Binary, Buffer, Expr, Load, Unary, all_of, conjuncts
from workbench.ir.functions import OPPOSITES
from workbench.ir.origin import Origin
from workbench.ir.rewrite import adopt, names
from workbench.ir.stmt import Alloc, Body, For, If, Pragma, Stmt, Store, While


class Exit:
    """Where a jump leads: to the end of an iteration, a loop, a macro or a kernel. The code up to there is its region.

    While the region is being read, a jump is only a store that clears the flag. `lowered` then makes it skip the rest.
    """

    def __init__(self, name: str, takes_value: bool = False) -> None:
        self.flag = Buffer(name, (), "bool", "local")
        self.takes_value = takes_value
        self.jumps: list[tuple[Stmt, Any]] = []
        """The jumps that depend on run-time values, each with what it returns."""

    def jump(self, origin: Origin, value: Any = None) -> Store:
        store = Store(self.flag, (), FALSE, origin=origin)
        self.jumps.append((store, value))
        return store

    def is_always_taken(self, body: Body) -> bool:
        """Whether no thread gets to the end of `body`."""
        return any(map(self._always_jumps, body))

    def lowered(self, origin: Origin, *parts: Body) -> Body:
        """The region, which consists of `parts` that share no names. A flag that nothing tests is left out."""
        if not self.jumps:
            return sum(parts, ())
        parts = tuple(part for part in parts if part)
        region: list[Stmt] = []
        may_have_left = False
        for number, part in enumerate(parts, 1):
            body = self._body(part, is_last=number == len(parts))
            region += self._unless_left(body) if may_have_left else body
            may_have_left = may_have_left or self._may_jump(part)
        if self.flag in names(tuple(region)):
            region[:0] = Alloc(self.flag), Store(self.flag, (), TRUE)
        return adopt(tuple(region), origin)

    def _body(self, body: Body, is_last: bool) -> Body:
        """Puts what follows a jump under a condition. If the body `is_last` in the region, no flag need be cleared."""
        first = next((at for at, stmt in enumerate(body) if self._may_jump((stmt,))), None)
        if first is None:
            return body
        *before, stmt = body[: first + 1]
        rest = body[first + 1 :]
        if isinstance(stmt, Store):
            return tuple(before) if is_last else (*before, stmt)
        # If one side of a branch always jumps, the rest belongs to the other side.
        if isinstance(stmt, If) and self.is_always_taken(stmt.body):
            return *before, self._inside(replace(stmt, otherwise=stmt.otherwise + rest), is_last)
        if isinstance(stmt, If) and self.is_always_taken(stmt.otherwise):
            return *before, self._inside(replace(stmt, body=stmt.body + rest), is_last)
        return *before, self._inside(stmt, is_last and not rest), *self._unless_left(self._body(rest, is_last))

    def _inside(self, stmt: Stmt, is_last: bool) -> Stmt:
        match stmt:
            case If(condition):
                then = self._body(stmt.body, is_last)
                otherwise = self._body(stmt.otherwise, is_last)
                if otherwise and not then:
                    return replace(stmt, condition=_negated(condition), body=otherwise, otherwise=())
                return replace(stmt, body=then, otherwise=otherwise)
            case Pragma():
                return replace(stmt, body=self._body(stmt.body, is_last))
            case For():
                return replace(stmt, body=self._unless_left(self._body(stmt.body, is_last=False)))
            case While(condition):
                return replace(stmt, condition=self._and(condition), body=self._body(stmt.body, is_last=False))
        raise Error("A jump cannot leave this statement.", "an `if` around what is to be skipped.", stmt.span)

    def _unless_left(self, body: Body) -> Body:
        match body:
            case ():
                return ()
            case (If(condition, _, ()) as branch,) if is_flag_test(condition):
                return (replace(branch, condition=self._and(condition)),)
        return (If(Load(self.flag, ()), body),)

    def _and(self, condition: Expr) -> Expr:
        """`flag and condition`, in that order, since a thread that has left must not evaluate the condition."""
        return all_of([Load(self.flag, ()), *conjuncts(condition)])

    def _may_jump(self, body: Body) -> bool:
        return self.flag in written_buffers(body)

    def _always_jumps(self, stmt: Stmt) -> bool:
        match stmt:
            case Store(buffer):
                return buffer is self.flag
            case If(_, then, otherwise):
                return self.is_always_taken(then) and self.is_always_taken(otherwise)
            case Pragma(_, body):
                return self.is_always_taken(body)
        return False


Exits = dict[str, Exit | str]
"""For "break", "continue" and "return", where it leads, or else why it has no meaning here."""


class Jumped(Exception):
    """Ends the reading of the statements that a jump skips.

    If a run-time loop or branch is open, `Reader.block` catches it and emits the jump. Otherwise it gets as far as
    the unrolled loop or the macro that it leaves, and so is taken at compile time.
    """

    def __init__(self, target: Exit, value: Any = None) -> None:
        self.target = target
        self.value = value


def jump_to(exits: Exits, word: str, value: Any = None) -> Jumped:
    target = exits.get(word, "there is no loop around it")
    if isinstance(target, str):
        hint = "an `if` around what is to be skipped"
        if word != "continue" and isinstance(exits.get("continue"), Exit):
            hint = "`continue`, which ends one iteration, or a plain loop over range(...)"
        raise Error(f"`{word}` cannot stand here, because {target}.", f"{hint}.")
    if value is not None and not target.takes_value:
        raise Error("A kernel cannot return a value from here.", "writing it to a parameter, then a bare `return`.")
    return Jumped(target, value)


def _negated(condition: Expr) -> Expr:
    match condition:
        case Unary("not", operand):
            return operand
        case Binary(op, left, right) if op in OPPOSITES and left.dtype not in dtypes.FLOATS:  # a NaN fails both
            return Binary(OPPOSITES[op], left, right)
    return Unary("not", condition)
