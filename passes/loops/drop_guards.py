from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from workbench.ir.analysis.effects import accesses, written_buffers
from workbench.ir.analysis.reaching_definitions import why_guards_matter
from workbench.ir.analysis.safety.divisors import may_divide_by_zero
from workbench.ir.analysis.work import statements_run
from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import depends_only_on
from workbench.ir.build import cast
from workbench.ir.expr import Binary, Buffer, Const, Expr, Load, Node, Region, RuntimeCheck, Var, all_of, conjuncts
from workbench.ir.instructions import Move
from workbench.ir.rewrite import exchange, find, rewrite, statements
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Stmt, Store, guarded
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark

MAX_STATEMENTS = 50_000


def _candidates(kernel: Kernel) -> list[For]:
    """The outermost unrolled loops in which a thread, on its own, passes several guarded stages through registers."""
    nests = [each for each in find(kernel, For) if kernel.barriers == "explicit" and _is_candidate(each)]
    inner = {id(stmt) for each in nests for stmt in statements(each.body)}
    return [each for each in nests if id(each) not in inner]


def _is_candidate(nest: For) -> bool:
    is_unrolled = nest.kind == "unroll" and all(map(_is_plain, statements(nest)))
    if not is_unrolled or statements_run([nest], {}) > MAX_STATEMENTS:
        return False
    unrolled = {each.var for each in find(nest, For)}
    stages = [stmt for stmt in nest.body if _registers(stmt)]
    return len(stages) > 1 and not all(depends_only_on(each.condition, unrolled) for each in find(nest, If))


def _is_plain(stmt: Stmt) -> bool:
    match stmt:
        case For(_, Const(), Const(), _, "unroll") | Alloc() | Store() | Move():
            return True
    return isinstance(stmt, If) and not stmt.otherwise and not find(stmt.condition, Load)


def _registers(stmt: Stmt) -> set[Buffer]:
    return {buffer for buffer in written_buffers((stmt,)) if buffer.scope == "local"}


@block_pass("thread", when=lambda kernel: bool(_candidates(kernel)))
def drop_guards(kernel: Kernel, context: Context) -> Kernel:
    """Let a thread compute past the edge of an array, as long as the results stay in its registers.

    No load can start before the branch that guards it. Without branches, the loads of many unrolled
    rows are on their way at once. So an index is clamped instead, and only the last store keeps its guard:

        if y + r < 100: a[r] = x[y + r]             a[r] = x[T.min(y + r, 99)]
        if y + r < 100: b[r] = a[r] * 2      ->     b[r] = a[r] * 2
        if y + r < 100: out[y + r] = b[r]           if y + r < 100: out[y + r] = b[r]

    That would be wrong for a sum, so each read's reaching definition, the store whose value it gets, must be one
    that ran anyway. Tests that unrolling settles cost nothing, and stay.

    Known as if-conversion by speculative execution, with clamped addresses to make the speculated loads safe.
    """
    ranges = ranges_of(kernel, context.sizes)
    for nest in _candidates(kernel):
        if reason := _hazard(nest, kernel) or why_guards_matter(nest, _registers(nest), ranges):
            remark(nest, f"Loop `{nest.var.name}` keeps its guards, because {reason}.")
        else:
            unrolled = {each.var for each in find(nest, For)}
            kernel = exchange(kernel, nest, tuple(_unguarded((nest,), (), unrolled, ranges)))
            remark(nest, f"In loop `{nest.var.name}`, only the stores to memory still test for the edge.")
    return kernel


def _hazard(nest: For, kernel: Kernel) -> str | None:
    """The reason, if any, why the statements that fill registers cannot safely run past the edge."""
    if find(nest, RuntimeCheck):
        return "a bounds check in it might fail past the edge"
    read_outside = {use.buffer for use in accesses(exchange(kernel, nest, ()).body) if use.reads}
    if live_out := _registers(nest) & read_outside:
        return f"`{min(buffer.name for buffer in live_out)}` is read outside it"
    changing = written_buffers(kernel.body) - _registers(nest)
    fills = tuple(stmt for stmt in statements(nest) if isinstance(stmt, Store | Move) and _registers(stmt))
    for use in accesses(fills):
        if use.buffer in changing:
            return f"it reads `{use.buffer.name}`, which may be unwritten past the edge"
        if use.buffer.scope != "local" and not _can_clamp(use.region):
            return f"a read of `{use.buffer.name}` cannot be clamped"
    if may_divide_by_zero(nest):
        return "it might divide by zero past the edge"
    return None


def _can_clamp(region: Region) -> bool:
    """Clamping needs an index for each axis. A wide load must also stay aligned, so a row must hold whole runs."""
    if len(region.starts) != len(region.buffer.shape) or find(region.starts, Load):
        return False
    if not region.shape:
        return True
    row = region.buffer.shape[-1]
    return isinstance(row, Const) and row.value % region.shape[-1] == 0


def _unguarded(body: Body, edges: tuple[Expr, ...], unrolled: set[Var], ranges: Ranges) -> Iterator[Stmt]:
    """`body` without its edge tests. `edges` are those removed around it, which still guard each store to memory."""
    for stmt in body:
        match stmt:
            case If(condition, then):
                settled = [part for part in conjuncts(condition) if depends_only_on(part, unrolled)]
                others = [part for part in conjuncts(condition) if part not in settled]
                yield from guarded(all_of(settled), tuple(_unguarded(then, (*edges, *others), unrolled, ranges)))
            case For():
                yield replace(stmt, body=tuple(_unguarded(stmt.body, edges, unrolled, ranges)))
            case Alloc():
                yield stmt
            case _ if _registers(stmt):
                yield rewrite(stmt, lambda node: _clamped(node, ranges)) if edges else stmt
            case _:
                yield from guarded(all_of(edges), (stmt,))


def _clamped(node: Node, ranges: Ranges) -> Node | None:
    match node:
        case Load(buffer, indices) if buffer.scope == "global":
            return Load(buffer, _within(Region.run(buffer, indices, 1), ranges)) if indices else None
        case Region(buffer) if buffer.scope == "global":
            return replace(node, starts=_within(node, ranges))
    return None


def _within(region: Region, ranges: Ranges) -> tuple[Expr, ...]:
    """The start of the nearest region that lies in the buffer."""
    starts = []
    for start, extent, size in zip(region.starts, region.extents, region.buffer.shape, strict=True):
        last = cast(size - extent, start.dtype)
        starts.append(simplify(Binary("min", Binary("max", start, Const(0, start.dtype)), last), ranges))
    return tuple(starts)
