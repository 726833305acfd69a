"""Intrinsics for real hardware. Each is declared with the same means that you have for your own."""

from __future__ import annotations

from typing import Any

from workbench.ir import promotion
from workbench.ir.errors import Error
from workbench.ir.instructions import dp4a as _dp4a  # noqa: F401 (registers T.dp4a)
from workbench.ir.instructions.warp_tiles import TILE
from workbench.ir.text.evaluator import LANGUAGE
from workbench.te import reducers
from workbench.te.axes import reduce_axis
from workbench.te.expressions import var
from workbench.te.intrinsics.declare import DeclaredBuffer, TensorIntrin, decl_buffer, decl_tensor_intrin
from workbench.te.tensor import Tensor, compute, placeholder

T: Any = LANGUAGE


def _anywhere(scopes: dict[Tensor, str], multiple: int = 1) -> dict[Tensor, DeclaredBuffer]:
    """For each tensor, a buffer whose rows may be any distance apart. Its offset is any `multiple` of elements."""
    buffers = {}
    for each, scope in scopes.items():
        strides = [var(f"{each.name}_stride"), 1][-each.ndim :]
        buffers[each] = decl_buffer(each.shape, each.dtype, each.name, strides, scope=scope, offset_factor=multiple)
    return buffers


def mma(dtype: str = "float16", transposed: bool = False) -> TensorIntrin:
    """A warp's matrix multiply-accumulate (MMA) of 16 × 16 tiles: `c[i, j] += float32(a[i, k]) * float32(b[k, j])`.

    With `transposed` it reads `b[j, k]`. All three tiles are in registers, through `load_tile` and `store_tile`.
    """
    a, b = (placeholder((TILE, TILE), dtype, name) for name in "ab")
    k = reduce_axis((0, TILE), "k")

    def element(i: Any, j: Any) -> Any:
        right = b[j, k] if transposed else b[k, j]
        return reducers.sum(a[i, k].astype("float32") * right.astype("float32"), axis=k)

    def statements(ins: Any, outs: Any) -> Any:
        def body() -> None:
            T.warp_fill(outs[0], 0.0)
            T.warp_mma(ins[0], ins[1], outs[0], transposed=transposed)

        def init() -> None:
            T.warp_fill(outs[0], 0.0)

        def update() -> None:
            T.warp_mma(ins[0], ins[1], outs[0], transposed=transposed)

        return body, init, update

    c = compute((TILE, TILE), element, "c")
    return decl_tensor_intrin(c.op, statements, "mma", _anywhere({a: "local", b: "local", c: "local"}))


def load_tile(dtype: str = "float16", scope: str = "shared") -> TensorIntrin:
    """A warp copies a 16 × 16 tile from `scope` into its registers: from shared memory, with one `ldmatrix`."""
    src = placeholder((TILE, TILE), dtype, "src")
    dst = compute((TILE, TILE), lambda i, j: src[i, j], "dst")

    def statements(ins: Any, outs: Any) -> Any:
        def body() -> None:
            T.warp_load(ins[0], outs[0])

        return body

    return decl_tensor_intrin(dst.op, statements, "load_tile", _anywhere({src: scope, dst: "local"}))


def store_tile(dtype: str = "float32", scope: str = "global") -> TensorIntrin:
    """A warp copies a 16 × 16 float32 tile from its registers to `scope`, converting it to `dtype`."""
    src = placeholder((TILE, TILE), "float32", "src")
    dst = compute((TILE, TILE), lambda i, j: src[i, j].astype(dtype), "dst")

    def statements(ins: Any, outs: Any) -> Any:
        def body() -> None:
            T.warp_store(ins[0], outs[0])

        return body

    return decl_tensor_intrin(dst.op, statements, "store_tile", _anywhere({src: "local", dst: scope}))


def dp4a(x_scope: str = "local", y_scope: str = "local", z_scope: str = "local", dtype: str = "int8") -> TensorIntrin:
    """One thread's dot product of four bytes: `z[0] += int32(x[k]) * int32(y[k])`."""
    x, y = (placeholder((4,), dtype, name) for name in "xy")
    k = reduce_axis((0, 4), "k")
    z = compute((1,), lambda i: reducers.sum(x[k].astype("int32") * y[k].astype("int32"), axis=k), "z")

    def statements(ins: Any, outs: Any) -> Any:
        (total,) = outs

        def body() -> None:
            total[0] = 0
            T.dp4a(ins[0], ins[1], total)

        def init() -> None:
            total[0] = 0

        def update() -> None:
            T.dp4a(ins[0], ins[1], total)

        return body, init, update

    binds = _anywhere({x: x_scope, y: y_scope}, multiple=4) | _anywhere({z: z_scope})
    return decl_tensor_intrin(z.op, statements, "dp4a", binds)


def gemv(
    rows: int = 4, depth: int = 64, dtype: str = "float32", lanes: int = 8, y_scope: str = "global"
) -> TensorIntrin:
    """A micro-kernel for a CPU: `y[i] += w[i, k] * x[k]` for a few rows, which share each load of `x`.

    One running sum would make every addition wait for the last. This keeps `lanes` partial sums for each row,
    which fill a vector register, and adds them up at the end.
    """
    if not (type(depth) is type(lanes) is int and lanes > 0 and depth % lanes == 0):
        raise Error(f"The depth must be a multiple of the number of lanes, but they are {depth!r} and {lanes!r}.")
    w, x = placeholder((rows, depth), dtype, "w"), placeholder((depth,), dtype, "x")
    k = reduce_axis((0, depth), "k")
    y = compute((rows,), lambda i: reducers.sum(w[i, k] * x[k], axis=k), "y")

    def statements(ins: Any, outs: Any) -> Any:
        (matrix, vector), (total,) = ins, outs

        def init() -> None:
            for row in T.unroll(rows):
                total[row] = 0

        def multiply(carries_on: bool) -> Any:
            def statement() -> None:
                partial = T.alloc_local((rows, lanes), promotion.for_sums(dtype))
                for row in T.unroll(rows):
                    for lane in T.vectorized(lanes):
                        partial[row, lane] = 0
                for step in T.serial(depth // lanes):
                    for row in T.unroll(rows):
                        for lane in T.vectorized(lanes):
                            partial[row, lane] += matrix[row, step * lanes + lane] * vector[step * lanes + lane]
                for row in T.unroll(rows):
                    if not carries_on:
                        total[row] = 0
                    for lane in T.unroll(lanes):
                        total[row] += partial[row, lane]

            return statement

        return multiply(carries_on=False), init, multiply(carries_on=True)

    return decl_tensor_intrin(y.op, statements, "gemv", _anywhere({w: "global", x: "global", y: y_scope}))
