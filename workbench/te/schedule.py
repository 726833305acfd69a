"""Schedules. A primitive only writes down a directive; the passes in `passes/poly/` carry it out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.ir import directives
from workbench.ir.build import Value, unwrap
from workbench.ir.directives import Directive, LoopTransform
from workbench.ir.errors import Error, one_of
from workbench.ir.expr import Var
from workbench.ir.module import Function, Module
from workbench.ir.origin import Origin, caller_span
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, Alloc, Stmt, Store, loop
from workbench.ir.stmt import Schedule as ScheduleBlock
from workbench.te.tensor import Operation, Tensor


@dataclass(frozen=True)
class ThreadAxis:
    tag: str


def thread_axis(tag: str) -> ThreadAxis:
    """An axis of the GPU's grid or block, such as "blockIdx.x" or "threadIdx.y", to `bind` a loop to."""
    if tag not in BLOCK_AXES + THREAD_AXES:
        raise Error(f"{tag!r} is not a block or thread axis.", one_of(tag, BLOCK_AXES + THREAD_AXES))
    return ThreadAxis(tag)


class Stage:
    """The loops that compute one tensor: `s[tensor]`."""

    def __init__(self, op: Operation) -> None:
        self.op = op
        self.loops: list[Var] = [unwrap(axis) for axis in op.axis]
        """Those that exist now, in no particular order."""
        self.directives: list[Directive] = []

    def split(self, parent: Value, factor: int | None = None, nparts: int | None = None) -> tuple[Value, ...]:
        """Cut a loop in two. Returns (outer, inner), where inner has `factor` trips or outer has `nparts`."""
        var = self._own(parent)
        return self._add(directives.Split(var, unwrap(factor), unwrap(nparts)), f"{var.name}o", f"{var.name}i")

    def tile(self, x_parent: Value, y_parent: Value, x_factor: int, y_factor: int) -> tuple[Value, ...]:
        """Split two loops into tiles of x_factor × y_factor. Returns (x_outer, y_outer, x_inner, y_inner)."""
        x, y = self._own(x_parent), self._own(y_parent)
        names = f"{x.name}o", f"{y.name}o", f"{x.name}i", f"{y.name}i"
        return self._add(directives.Tile(x, y, unwrap(x_factor), unwrap(y_factor)), *names)

    def fuse(self, *axes: Value) -> Value:
        """Merge directly nested loops, outermost first, into one."""
        loops = tuple(map(self._own, axes))
        return self._add(directives.Fuse(loops), "_".join(var.name for var in loops))[0]

    def reorder(self, *axes: Value) -> None:
        """Put these loops in this order, outermost first."""
        self._add(directives.Reorder(tuple(map(self._own, axes))))

    def bind(self, ivar: Value, thread_ivar: ThreadAxis) -> None:
        """Give each trip of a loop to another block or thread."""
        if not isinstance(thread_ivar, ThreadAxis):
            raise Error("bind takes a loop and a thread axis.", 'bind(loop, te.thread_axis("threadIdx.x")).')
        self._add(directives.Bind(self._own(ivar), thread_ivar.tag))

    def unroll(self, var: Value) -> None:
        """Ask for one copy of the loop's body per trip."""
        self._add(directives.Unroll(self._own(var)))

    def compute_at(self, parent: Stage, scope: Value) -> None:
        """Compute this tensor inside loop `scope` of stage `parent`, and only the part that each trip reads."""
        if not isinstance(parent, Stage):
            raise Error("compute_at takes a stage and one of its loops.", "compute_at(s[consumer], loop).")
        directive = directives.ComputeAt(self.op.buffer, parent._own(scope))
        self.compute_root()
        self._add(directive)

    def compute_root(self) -> None:
        """Compute all of this tensor before its consumers start, which is the default."""
        self.directives = [each for each in self.directives if not isinstance(each, directives.ComputeAt)]

    def _own(self, axis: object) -> Var:
        var = unwrap(axis)
        if not isinstance(var, Var) or var not in self.loops:
            raise Error(
                f"`{axis}` is not a loop of stage `{self.op.name}`: it belongs to another, or was split or fused away.",
                f"one of {', '.join(each.name for each in self.loops)}.",
            )
        return var

    def _add(self, directive: Directive, *names: str) -> tuple[Value, ...]:
        directive = replace(directive, results=tuple(map(Var, names)), origin=Origin(caller_span()))
        directive.check()
        if isinstance(directive, LoopTransform) and names:
            self.loops = [var for var in self.loops if var not in directive.loops] + list(directive.results)
        self.directives.append(directive)
        return tuple(map(Value, directive.results))

    def nest(self) -> Stmt:
        """The stage before any directive: a loop for each axis, around one store."""
        assert self.op.body
        axes, origin = tuple(map(unwrap, self.op.axis)), Origin(self.op.span)
        nest: Stmt = Store(self.op.buffer, axes, self.op.body, origin=origin)
        for var, extent in reversed(list(zip(axes, self.op.buffer.shape, strict=True))):
            nest = replace(loop(var, extent, (nest,)), origin=Origin(self.op.span))
        return nest


class Schedule:
    """The stages behind some outputs, producers first. As a cell's last line it draws them."""

    def __init__(self, outputs: Sequence[Operation]) -> None:
        self.outputs = list(outputs)
        self.ops = _producers_first(self.outputs)
        self.stages = {op: Stage(op) for op in self.ops if op.body}

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation) or op not in self.stages:
            names = ", ".join(each.name for each in self.stages)
            raise Error(f"This schedule does not compute `{getattr(op, 'name', op)}`.", f"one of its stages: {names}.")
        return self.stages[op]

    def lower(self, args: Any) -> Module:
        """The schedule as IR. `args` are the tensors that the compiled function takes, in order."""
        if not isinstance(args, list | tuple) or not all(isinstance(arg, Tensor) for arg in args):
            raise Error("A schedule needs the list of its inputs and outputs.", "wb.compile(s, [image, blur]).")
        given = [arg.op for arg in args]
        for op in self.ops:
            if op not in given and (op in self.outputs or op not in self.stages):
                raise Error(
                    f"`{op.name}` is an {'output' if op.body else 'input'}, but is not among the arguments.",
                    "adding it.",
                )
        for op in given:
            if given.count(op) > 1:
                raise Error(f"`{op.name}` is among the arguments twice.")
            if op.body and op not in self.stages:
                raise Error(
                    f"This schedule does not compute the argument `{op.name}`.", "adding it to create_schedule."
                )
        body: list[Stmt] = []
        for op, stage in self.stages.items():
            body += [stage.nest()] if op in given else [Alloc(op.buffer, origin=Origin(op.span)), stage.nest()]
        written = [directive for stage in self.stages.values() for directive in stage.directives]
        body += sorted(written, key=lambda directive: directive.origin.id if directive.origin else 0)
        origin = Origin(caller_span())
        block = ScheduleBlock(tuple(body), origin=Origin(origin.span))
        return Module((Function(self.outputs[-1].name, tuple(op.buffer for op in given), (block,), origin=origin),))


def create_schedule(ops: Operation | Tensor | Sequence[Operation | Tensor]) -> Schedule:
    """A schedule for one output's `.op`, or a list of them. At first each stage is a plain loop nest."""
    outputs: list[Any] = [
        op.op if isinstance(op, Tensor) else op for op in (ops if isinstance(ops, list | tuple) else [ops])
    ]
    if not outputs or not all(isinstance(op, Operation) and op.body for op in outputs):
        raise Error("create_schedule takes the results of te.compute.", "te.create_schedule(blur.op).")
    return Schedule(outputs)


def _producers_first(outputs: list[Operation]) -> list[Operation]:
    ordered: dict[Operation, None] = {}
    pending = outputs[::-1]
    while pending:
        if waiting := [op for op in pending[-1].inputs if op not in ordered]:
            pending += waiting[::-1]
        else:
            ordered[pending.pop()] = None
    return list(ordered)
