"""Loop rotation, the mechanism behind every software pipeline here.

The caller cuts a loop's body into *parts*, lists them in the order in which they are to run, and gives each a *stage*.
In round `k` of the rotated loop, a part of stage `s` works on iteration `k - s`. So a negative stage runs early, and a
positive one runs late. For a load in stage -1, a computation in 0, a store in 1, and three iterations:

    round         -1        0           1           2           3
    stage -1      load(0)   load(1)     load(2)
    stage  0                compute(0)  compute(1)  compute(2)
    stage  1                            store(0)    store(1)    store(2)

    prologue        if 0 < n: load(0)
    steady state    for k in range(n):
                        if k + 1 < n: load(k + 1)
                        compute(k)
                        if k - 1 >= 0: store(k - 1)
    epilogue        if n - 1 >= 0: store(n - 1)

The guards make this right for any `n`, even one that is known only at run time or is less than the number of stages.
`tidy` drops those that always hold.

Rotation only moves statements. The caller must first see that no dependence is broken (`ir/analysis/conflicts.py`), and
make a circular buffer of each buffer that two iterations now use at once (`multi_buffer.py`).

Read more: Lam, "Software Pipelining: An Effective Scheduling Technique for VLIW Machines", PLDI 1988.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.ir.build import cast
from workbench.ir.expr import TRUE, Binary, Buffer, Const, Expr, Load, Node, Select, Var
from workbench.ir.origin import descend
from workbench.ir.rewrite import find, names, rewrite, statements, substitute, variables
from workbench.ir.stmt import Alloc, Body, For, Let, Stmt, Store, guarded


@dataclass(frozen=True)
class LoopPart:
    """Statements that run together. Unless it `is_guarded`, it also runs in rounds that have no iteration for it."""

    body: Body
    stage: int
    is_guarded: bool = True


@dataclass(frozen=True)
class Rotation:
    """A rotated loop. `setup` defines what the other three share."""

    setup: Body
    prologue: Body
    steady: For
    epilogue: Body

    @property
    def body(self) -> Body:
        return *self.setup, *self.prologue, self.steady, *self.epilogue


def rotate(
    loop: For,
    parts: Sequence[LoopPart],
    *,
    peel: bool = False,
    exact: Var | None = None,
    edges: Sequence[LoopPart] | None = None,
) -> Rotation:
    """Rotates `loop`, with `parts` in place of its body.

    With `peel`, the rounds in which a late part has nothing to do are peeled off into the prologue, so the steady state
    need not guard it. `edges` is the same work as `parts`, cut differently for the prologue and the epilogue.

    If `exact` is given, the parts use that name for their iteration's number, and an early part sees the loop's own
    variable clamped to the last iteration. Later passes know ranges and not conditions, so this spares them guarding
    against an iteration past the last.
    """
    limits, loop = _with_fixed_limits(loop)
    carried = _CarriedValues(parts)
    stages = sorted({0, *(part.stage for part in (*parts, *carried.moves))})
    peeled = stages[-1] if peel else 0
    rounds = _Rounds(loop, carried.added_to(parts), carried.added_to(edges or parts), exact, stages[0], peeled)
    # The pipeline fills one stage at a time.
    filling = itertools.pairwise(stage for stage in stages if stage <= peeled)
    prologue = tuple(stmt for first, end in filling for stmt in rounds.prologue(first, end))
    epilogue = tuple(stmt for offset in range(stages[-1]) for stmt in rounds.epilogue(offset))
    return Rotation((*limits, *carried.allocs), prologue, rounds.steady(), epilogue)


@dataclass(frozen=True)
class _Rounds:
    """Writes out the rounds of a rotated loop. `earliest` is the lowest stage, and `peeled` the last peeled one."""

    loop: For
    parts: Sequence[LoopPart]
    edges: Sequence[LoopPart]
    exact: Var | None
    earliest: int
    peeled: int

    def prologue(self, first: int, end: int) -> Body:
        """Rounds `first` up to `end`, in which the same stages are active. They count the earliest one's iterations."""
        start = self.loop.start + (first - self.earliest)
        var = replace(self.loop.var)
        counter = var if end - first > 1 else start
        body: list[Stmt] = []
        for part in _merged(part for part in self.edges if part.stage <= first):
            iteration = counter - (part.stage - self.earliest)
            body += self._on_iteration(part, iteration, iteration < self.loop.stop)
        if counter is var:
            body = [For(var, start, start + (end - first), tuple(body))]
        return copied(tuple(body))

    def steady(self) -> For:
        loop = self.loop
        body: list[Stmt] = []
        for part in _merged(self.parts):
            if part.stage < 0:
                iteration = loop.var + -part.stage
                clamps = self.exact is not None and isinstance(loop.stop, Const)
                body += self._on_iteration(part, iteration, iteration < loop.stop, clamps)
            else:
                iteration = loop.var - part.stage
                guard = iteration >= loop.start if part.stage > self.peeled else TRUE
                body += self._on_iteration(part, iteration, guard)
        return replace(loop, start=loop.start + self.peeled, body=tuple(body))

    def epilogue(self, offset: int) -> Body:
        """Round `stop + offset`. Its guards also skip what, in a very short loop, the prologue has run already."""
        stop = self.loop.stop
        body: list[Stmt] = []
        for part in _merged(part for part in self.edges if part.stage > offset):
            guard = stop - (max(part.stage, self.peeled) - offset) >= self.loop.start
            body += self._on_iteration(part, stop - (part.stage - offset), guard)
        return copied(tuple(body))

    def _on_iteration(self, part: LoopPart, iteration: Expr, guard: Expr, clamps: bool = False) -> Body:
        """The part for one iteration, under its guard. Definitions stay outside it, for the round's other parts."""
        var = self.loop.var
        values = {var: iteration, self.exact or var: iteration}
        guard = guard if part.is_guarded else TRUE
        body: list[Stmt] = []
        for defines, group in itertools.groupby(part.body, lambda stmt: isinstance(stmt, Alloc | Let)):
            run = tuple(group)
            if defines:
                body += (_defined_if(guard, stmt) for stmt in substitute(run, values))
            elif clamps and var in variables(run):
                clamped = Let(Var(f"{var.name}_next", var.dtype), Binary("min", iteration, self.loop.stop - 1))
                body += guarded(guard, (clamped, *substitute(run, values | {var: clamped.var})))
            else:
                body += guarded(guard, substitute(run, values))
        return tuple(body)


def _merged(parts: Iterable[LoopPart]) -> Iterator[LoopPart]:
    """Joins neighbouring parts of one stage, so that they share a guard."""
    for (stage, is_guarded), group in itertools.groupby(parts, lambda part: (part.stage, part.is_guarded)):
        yield LoopPart(tuple(stmt for part in group for stmt in part.body), stage, is_guarded)


def _with_fixed_limits(loop: For) -> tuple[Body, For]:
    """Names the limits that read memory. A loop reads them only once, but the guards repeat them."""
    lets = []
    for name in ("start", "stop"):
        limit = getattr(loop, name)
        if find(limit, Load):
            lets.append(Let(Var(name, limit.dtype), limit))
            loop = replace(loop, **{name: lets[-1].var})  # type: ignore[arg-type]
    return tuple(lets), loop


class _CarriedValues:
    """Names that a later stage uses, and so are loop-carried. Local variables pass them on at the end of each round."""

    def __init__(self, parts: Sequence[LoopPart]) -> None:
        self.allocs: list[Stmt] = []
        self.moves: list[LoopPart] = []
        self.values: dict[int, dict[Var, Expr]] = defaultdict(dict)
        """What stands for each name in each later stage."""
        for part in parts:
            for var in (stmt.var for stmt in part.body if isinstance(stmt, Let)):
                last_use = max(user.stage for user in parts if var in names(user.body))
                self._carry(var, range(part.stage, last_use))

    def _carry(self, var: Var, stages: range) -> None:
        value: Expr = var
        position = len(self.moves)
        for stage in stages:
            carrier = Buffer(f"last_{var.name}", (), var.dtype, "local")
            self.allocs.append(Alloc(carrier))
            self.moves.insert(position, LoopPart((Store(carrier, (), value),), stage))  # the oldest value moves first
            value = Load(carrier, ())
            self.values[stage + 1][var] = value

    def added_to(self, parts: Sequence[LoopPart]) -> list[LoopPart]:
        return [replace(part, body=substitute(part.body, self.values[part.stage])) for part in parts] + self.moves


def _defined_if(guard: Expr, stmt: Stmt) -> Stmt:
    """If-conversion: a definition stands outside its guard, but evaluates its value only where that holds."""
    if isinstance(stmt, Let) and guard != TRUE:
        return replace(stmt, value=Select(guard, stmt.value, cast(0, stmt.var.dtype)))
    return stmt


def copied(body: Body) -> Body:
    """A second copy of statements, which descends from the first and has names of its own."""

    def renew(node: Node) -> Node | None:
        return replace(node, origin=descend(node.origin)) if isinstance(node, Stmt) and node.origin else None

    twins = {name: replace(name) for stmt in statements(body) for name in stmt.binds()}
    return rewrite(substitute(body, twins), renew, expressions=False)
