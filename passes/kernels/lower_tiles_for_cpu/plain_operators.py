"""Tile operators as plain loops, for a block that is one core."""

from __future__ import annotations

from workbench.ir import build
from workbench.ir.expr import Binary, Buffer, Const, Expr, Load, Region, Select, Var, all_of, inside
from workbench.ir.operation import Operation
from workbench.ir.ops.reduction import identity_of
from workbench.ir.stmt import Alloc, Body, Store, guarded, loop, loop_nest
from workbench.passes.tile.aliasing import aliased_operands, through_a_copy, with_scalars_first
from workbench.passes.tile.operator import Operator, Site
from workbench.passes.tile.ops.cumsum import CumSum
from workbench.passes.tile.ops.elementwise import Elementwise
from workbench.passes.tile.ops.gemm import Gemm
from workbench.passes.tile.ops.reduce import Reduce, widened
from workbench.passes.tile.staging import staged


def as_loops(operation: Operation, site: Site) -> Body | None:
    """Simpler statements that do the same, which may hold other operators. None if there are none."""
    if named := with_scalars_first(operation):
        return named
    if isinstance(operation, Elementwise) and (apart := through_a_copy(operation, site.ranges)):
        return apart
    if (meaning := operation.meaning()) is not None:
        return meaning
    if isinstance(operation, CumSum) and operation.src == operation.dst:
        return _cumsum(operation)
    match operation:
        case Elementwise():
            return (operation.as_loop(),)
        case Gemm() if aliased_operands(operation):
            return staged(operation, "C", "fragment")
        case Gemm():
            return _gemm(operation)
        case Reduce():
            return _reduce(operation)
        case Operator():
            return operation.canonicalize(site)
    return None


def _read(region: Region, indices: tuple[Expr, ...], dtype: str) -> Expr:
    value = build.cast(Load(region.buffer, indices), dtype)
    return Select(all_of(inside(indices, region.buffer.shape)), value, Const(0, dtype))


def _write(region: Region, indices: tuple[Expr, ...], value: Expr) -> Body:
    store = Store(region.buffer, indices, build.cast(value, region.buffer.dtype))
    return guarded(all_of(inside(indices, region.buffer.shape)), (store,))


def _gemm(gemm: Gemm) -> Body:
    """A GEMM in i, k, j order, one row of sums at a time, so that the innermost loop walks along B and C."""
    rows, columns, depth = gemm.sizes
    dtype = widened(gemm.C, gemm.C)
    sums = Buffer("sums", (Const(columns),), dtype, "local")
    i, k, j = Var("i"), Var("k"), Var("j")
    first, last = Var("j"), Var("j")  # the loops that load and store the row
    a = _read(gemm.A, gemm.element(gemm.A, *((k, i) if gemm.transpose_A else (i, k))), dtype)
    b = _read(gemm.B, gemm.element(gemm.B, *((j, k) if gemm.transpose_B else (k, j))), dtype)
    start = Store(sums, (first,), _read(gemm.C, gemm.element(gemm.C, i, first), dtype))
    add = Store(sums, (j,), Binary("+", Load(sums, (j,)), Binary("*", a, b)))
    row = (
        Alloc(sums),
        loop(first, columns, (start,), "vectorized"),
        loop(k, depth, (loop(j, columns, (add,), "vectorized"),)),
        loop(last, columns, _write(gemm.C, gemm.element(gemm.C, i, last), Load(sums, (last,))), "vectorized"),
    )
    return (loop(i, rows, row),)


def _reduce(reduce: Reduce) -> Body:
    out = reduce.out
    rows = _Rows(reduce.src, reduce.axis, reduce.op, widened(reduce.src, out))
    place = out.element(tuple(var for var, extent in rows.others.items() if extent > 1))
    value = _read(reduce.src, rows.element(rows.along), rows.total.dtype)
    result = Binary(reduce.op, _read(out, place, value.dtype), rows.total)
    return rows.folded(build.unary("abs", value) if reduce.absolute else value, (), _write(out, place, result))


def _cumsum(scan: CumSum) -> Body:
    rows = _Rows(scan.src, scan.axis, "+", widened(scan.src, scan.dst))
    place = rows.element(Const(scan.src.extents[scan.axis] - 1) - rows.along if scan.reverse else rows.along)
    return rows.folded(_read(scan.src, place, rows.total.dtype), _write(scan.dst, place, rows.total), ())


class _Rows:
    """The lines of a region along one axis, each with a running total."""

    def __init__(self, region: Region, axis: int, op: str, dtype: str) -> None:
        self.region, self.axis, self.op = region, axis, op
        self.along = Var("k")
        self.total = Load(Buffer("total", (), dtype, "local"), ())
        self.others = {Var("i"): extent for at, extent in enumerate(region.extents) if at != axis}

    def element(self, position: Expr) -> tuple[Expr, ...]:
        offsets: list[Expr] = list(self.others)
        offsets.insert(self.axis, position)
        return tuple(start + offset for start, offset in zip(self.region.starts, offsets, strict=True))

    def folded(self, value: Expr, after_each: Body, after_all: Body) -> Body:
        total = self.total.buffer
        fold = Store(total, (), Binary(self.op, self.total, value))
        row = loop(self.along, self.region.extents[self.axis], (fold, *after_each))
        body: Body = (Alloc(total), Store(total, (), identity_of(self.op, total.dtype)), row, *after_all)
        return loop_nest(self.others.items(), body)
