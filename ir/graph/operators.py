"""Operations to which the layout tag means nothing. They see a row-major array, as NumPy does."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from workbench.ir.build import binary, unary
from workbench.ir.expr import ZERO, Expr, Var, row_major, unravel
from workbench.ir.graph.compute import Compute, FormulaTensor, NodeStage
from workbench.ir.graph.node import GraphNode, Shape, expect_dtype, expect_integers
from workbench.ir.graph.types import TensorType, refusal
from workbench.ir.operation import register


def _broadcast(left: Shape, right: Shape, what: str) -> Shape:
    try:
        return np.broadcast_shapes(left, right)
    except ValueError:
        hint = "extents that are equal or 1, counting from the last axis. The layout tag moves no axis here."
        raise refusal("bad shape", f"{what} cannot broadcast {list(left)} with {list(right)}.", hint) from None


@dataclass(frozen=True)
class _OfOne(Compute):
    takes = (TensorType,)
    x: Var


@dataclass(frozen=True)
class _Pairwise(Compute):
    takes = (TensorType, TensorType)
    symbol: ClassVar[str]
    left: Var
    right: Var

    def result_shape(self, left: GraphNode, right: GraphNode) -> Shape:
        return _broadcast(left.dims, right.dims, self.label)

    def define(self, out: FormulaTensor, left: FormulaTensor, right: FormulaTensor) -> list[NodeStage]:
        return [out.stage(lambda *at: binary(self.symbol, left.broadcast(at), right.broadcast(at)))]


@register("dt_add")
class Add(_Pairwise):
    """The sum of two tensors, with broadcasting."""

    symbol = "+"


@register("dt_mul")
class Mul(_Pairwise):
    """The product of two tensors, element by element, with broadcasting."""

    symbol = "*"


@register("dt_relu")
class Relu(_OfOne):
    """max(x, 0)."""

    def define(self, out: FormulaTensor, x: FormulaTensor) -> list[NodeStage]:
        return [out.stage(lambda *at: binary("max", x[at], 0))]


class _Identity(_OfOne):
    def define(self, out: FormulaTensor, x: FormulaTensor) -> list[NodeStage]:
        return [out.stage(lambda *at: x[at])]


@register("dt_cast")
class Convert(_Identity):
    """The same elements in the result's precision. A float is rounded towards zero."""

    def check_types(self, *operands: TensorType) -> None:
        """Any precision converts to any other."""


@register("dt_copy")
class Copy(_Identity):
    """The same elements in the same order, in new memory on the result's target."""

    def check_types(self, x: TensorType) -> None:  # type: ignore[override]
        expect_dtype(x.dtype, self.tags, "what is copied", "dt.cast.")


@register("dt_transpose")
class Transpose(_OfOne):
    """Axis i of the result is axis `axes[i]` of the operand."""

    pattern = "movement"
    axes: tuple[int, ...]

    def check_attributes(self) -> None:
        expect_integers(self.axes, "the axes")

    def result_shape(self, x: GraphNode) -> Shape:
        if sorted(self.axes) != list(range(len(x.dims))):
            raise refusal("bad shape", f"{list(self.axes)} is not an order of the axes of {list(x.dims)}.")
        return tuple(x.dims[axis] for axis in self.axes)

    def define(self, out: FormulaTensor, x: FormulaTensor) -> list[NodeStage]:
        return [out.stage(lambda *at: x[[at[self.axes.index(axis)] for axis in range(len(at))]])]


@register("dt_reshape")
class Reshape(_OfOne):
    """A copy with the same elements in row-major order. One extent may be -1, for whatever is left."""

    pattern = "movement"
    extents: Shape

    def check_attributes(self) -> None:
        expect_integers(self.extents, "the shape", least=-1)

    def result_shape(self, x: GraphNode) -> Shape:
        count = math.prod(x.dims)
        given = abs(math.prod(self.extents))
        shape = tuple(count // max(given, 1) if extent == -1 else extent for extent in self.extents)
        if math.prod(shape) != count or self.extents.count(-1) > 1:
            raise refusal("bad shape", f"the {count} elements of {list(x.dims)} do not make {list(self.extents)}.")
        return shape

    def define(self, out: FormulaTensor, x: FormulaTensor) -> list[NodeStage]:
        def element(*at: Expr) -> Expr:
            # Axes of extent 1 play no part, and leaving them out keeps the formula short.
            moving = [(index, extent) for index, extent in zip(at, out.shape, strict=True) if extent > 1]
            position = row_major(tuple(index for index, _ in moving), [extent for _, extent in moving])
            digits = iter(unravel(position, tuple(extent for extent in x.shape if extent > 1)))
            return x[[next(digits) if extent > 1 else ZERO for extent in x.shape]]

        return [out.stage(element)]


@register("dt_matmul")
class Matmul(Compute):
    """Matrix multiplication (GEMM) over the last two axes. Any axes before them broadcast."""

    takes = (TensorType, TensorType)
    pattern = "reduction"
    left: Var
    right: Var

    def result_shape(self, left: GraphNode, right: GraphNode) -> Shape:
        a, b = left.dims, right.dims
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise refusal("bad shape", f"matmul cannot multiply {list(a)} by {list(b)}.", "[..., M, K] by [..., K, N].")
        return (*_broadcast(a[:-2], b[:-2], "matmul"), a[-2], b[-1])

    def define(self, out: FormulaTensor, left: FormulaTensor, right: FormulaTensor) -> list[NodeStage]:
        k = Var("k")

        def product(*at: Expr) -> Expr:
            *batch, row, column = at
            return left.broadcast([*batch, row, k]) * right.broadcast([*batch, k, column])

        return [out.stage(product, {k: left.shape[-1]})]


@register("dt_softmax")
class Softmax(_OfOne):
    """exp(x) over its sum along one axis. The largest element is subtracted first, so nothing overflows."""

    pattern = "reduction"
    floats_only = True
    axis: int = -1

    def check_attributes(self) -> None:
        expect_integers((self.axis,), "the axis")

    def result_shape(self, x: GraphNode) -> Shape:
        if not -len(x.dims) <= self.axis < len(x.dims):
            raise refusal("bad shape", f"{list(x.dims)} has no axis {self.axis}.")
        return x.dims

    def define(self, out: FormulaTensor, x: FormulaTensor) -> list[NodeStage]:
        axis = self.axis % len(x.shape)
        j, k = Var("j"), Var("k")
        collapsed = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        peak, total = out.helper("peak", collapsed), out.helper("total", collapsed)

        def along(at: tuple[Expr, ...], index: Expr) -> tuple[Expr, ...]:
            return (*at[:axis], index, *at[axis + 1 :])

        def weight(at: tuple[Expr, ...]) -> Expr:
            return unary("exp", x[at] - peak.broadcast(at))

        return [
            peak.stage(lambda *at: x[along(at, j)], {j: x.shape[axis]}, "max"),
            total.stage(lambda *at: weight(along(at, k)), {k: x.shape[axis]}),
            out.stage(lambda *at: binary("/", weight(at), total.broadcast(at))),
        ]


OPERATORS = (Add, Mul, Relu, Convert, Copy, Transpose, Reshape, Matmul, Softmax)
