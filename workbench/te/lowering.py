"""From a schedule's Python objects to its first snapshot: a loop nest for each stage, then the directives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.ir.build import Value, unwrap
from workbench.ir.errors import Error
from workbench.ir.expr import ONE, ZERO, Buffer, Const, Node, Var
from workbench.ir.module import Function, Module
from workbench.ir.ops.directives import Bind, Directive, StorePredicate
from workbench.ir.ops.stage_directives import CacheRead, CacheWrite, NewStage, Rfactor
from workbench.ir.origin import Origin, caller_span
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.stmt import Alloc, For, Schedule, Stmt, loop
from workbench.passes.polyhedral.nest import Nest
from workbench.te.axes import ThreadIndex
from workbench.te.intrinsics.lowering import Declarations
from workbench.te.recurrence import Scan
from workbench.te.stage import Stage
from workbench.te.tensor import Tensor, TensorOperation


def lower(
    ops: list[TensorOperation], stages: Mapping[TensorOperation, Stage], outputs: list[TensorOperation], args: Any
) -> Module:
    """`ops` are the formulas as they were written. `stages` also has those that the schedule has added."""
    scans = {op: op.cell(ops) for op in ops if isinstance(op, Scan)}
    aliases = {part: whole for scan in scans for part, whole in scan.aliases.items()}
    params = _parameters(list(dict.fromkeys((*ops, *stages))), outputs, aliases, args)
    names = {stage.written: _own_names(stage.written, aliases) for stage in stages.values()}
    for scan, cell in scans.items():
        for op in cell:
            names[op][op.axis[0].expr] = scan.scan_axis.expr

    def allocs(op: TensorOperation) -> list[Stmt]:
        return [Alloc(b, origin=Origin(op.span)) for b in op.buffers if b not in params and b not in aliases]

    body: list[Stmt] = [alloc for scan in scans for alloc in allocs(scan)]
    in_cells = {op for cell in scans.values() for op in cell}
    for op in ops:
        if isinstance(op, Scan):
            body += [*(alloc for each in scans[op] for alloc in allocs(each)), _steps(op, scans[op], names)]
        elif op.body and op not in in_cells:
            body += [*allocs(op), substitute(_nest(op, aliases).stmt(), names[op])]
    body += [alloc for stage in stages.values() if stage.made_by for alloc in allocs(stage.op)]

    intrinsics = Declarations()
    written: list[Directive] = []
    inits = {tensor.buffer: tensor.op.axis[0].expr for scan in scans for tensor in scan.init}
    for stage in stages.values():
        if stage.made_by:
            written.append(substitute(_naming_stages(stage.made_by, inits), names[stage.written]))
        for directive in intrinsics.directives(stage):
            owner = stage.hosts.get(type(directive), stage)
            written.append(substitute(_with_loops(directive, stage), names.get(owner.written, aliases)))
    body += sorted(written, key=lambda directive: directive.origin.id if directive.origin else 0)
    origin = Origin(caller_span())
    block = Schedule(tuple(body), origin=Origin(origin.span))
    return Module((*intrinsics.functions, Function(outputs[-1].name, params, (block,), origin=origin)))


def _nest(op: TensorOperation, aliases: Mapping[Buffer, Buffer]) -> Nest:
    """An operation's loop nest. A scan's init gets a guard, since a scan of run-time length may be shorter."""
    if op.buffer not in aliases or op.buffer.shape[0] == ONE:
        return op.nest()
    rows = aliases[op.buffer].shape[0]
    return op.nest() if isinstance(rows, Const) else op.nest().where(op.axis[0].expr < rows)


def _naming_stages(directive: NewStage, inits: Mapping[Any, Var]) -> NewStage:
    """Names a scan's init by its first loop. It writes the same tensor as the update, which that tensor names."""
    match directive:
        case CacheRead(readers=readers):
            return replace(directive, readers=tuple(inits.get(each, each) for each in readers))
        case CacheWrite(stage=stage) | Rfactor(stage=stage):
            return replace(directive, stage=inits.get(stage, stage))
    return directive


def _own_names(op: TensorOperation, aliases: Mapping[Buffer, Buffer]) -> dict[Any, Node]:
    """The renaming for one stage. One reduce_axis may serve several stages, but each needs a loop of its own."""
    return {**{axis.expr: Var(axis.name) for axis in op.reduce_axis}, **aliases}


def _steps(scan: Scan, cell: list[TensorOperation], names: Mapping[TensorOperation, dict[Any, Node]]) -> For:
    """A scan's loop over time, around the stages that run in each step."""
    nests = []
    for op in cell:
        nest = op.nest()
        nest = replace(nest, loops=nest.loops[1:]).where(op.axis[0].expr >= scan.init[0].buffer.shape[0])
        nests.append(substitute(nest.stmt(), names[op]))
    steps = replace(loop(scan.scan_axis.expr, scan.buffer.shape[0], tuple(nests)), origin=Origin(scan.span))
    scan.check_order(steps)
    return steps


def _with_loops(directive: Directive, stage: Stage) -> Directive:
    """Rewrites a store predicate from thread axes to the loops bound to them. Along any other, thread 0 stores."""
    if not isinstance(directive, StorePredicate):
        return directive
    bound = {each.axis: each.loop for each in stage.directives if isinstance(each, Bind)}
    return substitute(directive, {var: bound.get(var.name, ZERO) for var in find(directive, ThreadIndex)})


def _is_scalar(arg: object) -> bool:
    return isinstance(arg, Value) and isinstance(arg.expr, Var)


def _parameters(
    ops: Sequence[TensorOperation], outputs: Sequence[TensorOperation], aliases: Mapping[Buffer, Buffer], args: Any
) -> tuple[Buffer | Var, ...]:
    if not isinstance(args, list | tuple) or not all(isinstance(arg, Tensor) or _is_scalar(arg) for arg in args):
        raise Error("A schedule needs the list of its inputs and outputs.", "wb.compile(s, [image, blur]).")
    params = [arg.buffer if isinstance(arg, Tensor) else unwrap(arg) for arg in args]
    for op in ops:
        missing = [buffer for buffer in op.buffers[: op.num_outputs] if buffer not in (*params, *aliases)]
        if (op.is_input and missing) or (op in outputs and len(missing) == op.num_outputs):
            kind = "input" if op.is_input else "output"
            raise Error(f"`{op.name}` is an {kind}, but is not among the arguments.", "adding it.")
    for arg, param in zip(args, params, strict=True):
        if params.count(param) > 1:
            raise Error(f"`{param.name}` is among the arguments twice.")
        if param in aliases:
            raise Error(f"`{param.name}` is a part of the scan `{aliases[param].name}`.", "passing the scan instead.")
        if isinstance(arg, Tensor) and not arg.op.is_input and arg.op not in ops:
            raise Error(f"This schedule does not compute the argument `{arg.name}`.", "adding it to create_schedule.")
    sizes = variables(tuple(extent for param in params if isinstance(param, Buffer) for extent in param.shape))
    scalars = [param for param in params if isinstance(param, Var) and param not in sizes]
    limits = [(*op.buffer.shape, *(axis.extent for axis in op.reduce_axis)) for op in ops]
    used = variables(tuple(limit for group in limits for limit in group))
    if size := next((each for each in scalars if each in used), None):
        raise Error(f"`{size.name}` is a size, so the shape of an argument must give it.", "a tensor of that length.")
    if given := next((each for each in params if each in sizes), None):
        raise Error(f"`{given.name}` is read from the shape of an argument.", "leaving it out of the arguments.")
    return tuple(params)
