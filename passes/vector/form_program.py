from __future__ import annotations

from dataclasses import replace

from workbench.ir.analysis.definitions import Definitions
from workbench.ir.errors import Error
from workbench.ir.expr import ONE, ZERO, Buffer, Load, Node
from workbench.ir.module import Function, Module
from workbench.ir.operation import Operation
from workbench.ir.ops.directives import Directive
from workbench.ir.origin import descend
from workbench.ir.rewrite import adopt, exchange, find, rewrite, statements, substitute, variables
from workbench.ir.stmt import Alloc, Body, For, Kernel, Let, Parallel, Pragma, Schedule, Stmt, While, loop, loop_nest
from workbench.ir.vector import UnitInstruction, one_program
from workbench.passes.manager import level_of, module_pass
from workbench.passes.notes import remark
from workbench.passes.tile.ops.copy import TileCopy
from workbench.passes.tile.ops.fill import Clear, Fill


def _is_formed(function: Function) -> bool:
    blocks = [level_of(block) for block in function.body if level_of(block)]
    names = (stmt for stmt in statements(function.body) if isinstance(stmt, Let) and not find(stmt.value, Load))
    return blocks == ["vector"] and not function.sizes and not any(names)


@module_pass(when=lambda module: not _is_formed(module.entry))
def form_program(module: Module) -> Module:
    """Put all of the function into one program for the vector unit, which has one core and no threads.

    Blocks and parallel loops become plain loops, copies and fills become regions, and every on-chip buffer goes to
    the unified buffer (UB). Named indices are written out, so that later passes can read the strides off each access.

        with T.Kernel(4) as b:          ->      for b in range(4):
            base = b * 64                           A[0] = X[b * 64]
            A[0] = X[base]

    Known as serialization of parallel loops, with forward substitution of the named indices.
    """
    function = module.entry
    if function.sizes:
        raise Error(
            f"The vector unit needs static shapes, but the size `{function.sizes[0].name}` is known only at run time.",
            "compiling once for each size.",
            function.span,
        )
    body = tuple(stmt for block in function.body for stmt in _contents(block))
    origin = descend(*(block.origin for block in function.body if level_of(block)))
    body = _plain(_as_regions(_into_ub(body)))
    return exchange(module, function, replace(function, body=one_program(body, origin)))


def _contents(block: Stmt) -> Body:
    match block:
        case Schedule(body):
            return body
        case Kernel(blocks, grid, threads, _, body):
            if variables(body) & set(threads):
                message = "The vector unit has no threads, but this kernel uses a thread index."
                raise Error(message, "a loop.", block.span)
            for var, extent in zip(blocks, grid, strict=True):
                body = substitute(body, {var: ZERO}) if extent == ONE else (loop(var, extent, body),)
            return adopt(body, block.origin)
    return (block,)


def _into_ub(body: Body) -> Body:
    moved: dict[Buffer, Buffer] = {}
    for alloc in find(body, Alloc):
        if alloc.buffer.scope not in ("ub", "global") and alloc.buffer.shape:
            moved[alloc.buffer] = replace(alloc.buffer, scope="ub")
            remark(alloc, f"`{alloc.buffer.name}` was {alloc.buffer.scope}. The unit's only on-chip memory is the UB.")
    bare = rewrite(body, lambda node: Alloc(node.buffer) if isinstance(node, Alloc) and node.buffer in moved else None)
    return substitute(bare, moved)


def _as_regions(body: Body) -> Body:
    """A copy or a fill becomes a loop nest, and gets a label unless it is all that a region holds."""

    def as_loop(operator: TileCopy | Fill | Clear) -> Body:
        if isinstance(operator, TileCopy) and operator.src.buffer is operator.dst.buffer:
            raise Error("The vector unit cannot copy a tile within one buffer.", "a second buffer.")
        if isinstance(operator, Clear):
            operator = replace(operator.as_fill(), origin=operator.origin)
        return adopt((operator.as_loop(),), operator.origin)

    def keep_label(node: Node) -> Pragma | None:
        match node:
            case Pragma(_, (TileCopy() | Fill() | Clear() as operator,)):
                return replace(node, body=as_loop(operator))
        return None

    def give_label(node: Node) -> Pragma | None:
        if not isinstance(node, TileCopy | Fill | Clear):
            return None
        label = "dma_copy"
        if not isinstance(node, TileCopy):
            label = "broadcast" if node.dst.buffer.scope == "ub" else "fill"
        remark(node, f"T.{node.name} becomes a `{label}` region.")
        return Pragma(label, as_loop(node))

    return rewrite(rewrite(body, keep_label, expressions=False), give_label, expressions=False)


def _plain(body: Body) -> Body:
    """`body` with every loop serial, and every name written out that does not read memory."""

    def lower(node: Node) -> Node | Body | None:
        match node:
            case For() if node.kind != "serial":
                return replace(node, kind="serial", stages=0, axis_extent=0)
            case Parallel(indices, extents, inner):
                return loop_nest(zip(indices, extents, strict=True), inner)
            case While():
                raise Error("The vector unit has no `while` loops.", "`for` over a fixed number of iterations.")
            case Directive():
                raise Error(f"T.{node.name} was never applied.", "checking that its loop still exists.")
            case Operation() if not isinstance(node, UnitInstruction):
                raise Error(f"The vector unit has no T.{node.name}.", 'plain loops inside `with T.pragma("..."):`.')
        return None

    return rewrite(Definitions(body, max_nodes=None).inlined(body), lower, expressions=False)
