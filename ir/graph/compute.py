"""Nodes that compute. Each is defined once, as stages: the simulator runs them, and lowering schedules them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from workbench.ir.build import as_shape, cast
from workbench.ir.errors import Error, one_of
from workbench.ir.expr import ZERO, Buffer, Expr, Load, Var, all_of
from workbench.ir.graph.node import GraphNode, Shape, expect_shape
from workbench.ir.graph.types import TensorType, refusal
from workbench.ir.ops.reduction import Accumulate
from workbench.ir.stmt import Stmt, Store, loop_nest

_IMAGE_AXES = {"N": "n", "C": "c", "H": "y", "W": "x"}
_FUSIONS = ("inline", "compute_at")


@dataclass(frozen=True)
class NodeStage:
    """`buffer[axes] = value`. A reduction combines `value` at every point `over` some further axes."""

    buffer: Buffer
    axes: tuple[Var, ...]
    value: Expr
    over: dict[Var, int] = field(default_factory=dict)
    combine: str = "+"

    def nest(self) -> Stmt:
        inner: Stmt = Store(self.buffer, self.axes, self.value)
        if self.over:
            first = all_of([var.equals(0) for var in self.over])
            inner = Accumulate.build(Load(self.buffer, self.axes), self.value, first, self.combine)
        (outermost,) = loop_nest([*zip(self.axes, self.buffer.static_shape, strict=True), *self.over.items()], (inner,))
        return outermost

    def copied_to(self, buffer: Buffer) -> NodeStage:
        axes = tuple(Var(axis.name) for axis in self.axes)
        return NodeStage(buffer, axes, Load(self.buffer, axes))


@dataclass(frozen=True)
class FormulaTensor:
    """A buffer as a formula sees it: with a layout, and with its elements converted to `dtype`."""

    buffer: Buffer
    layout: str
    dtype: str

    @property
    def shape(self) -> Shape:
        return self.buffer.static_shape

    def __getitem__(self, indices: Sequence[Expr]) -> Expr:
        return cast(Load(self.buffer, tuple(indices)), self.dtype)

    def at(self, **indices: Expr) -> Expr:
        """An element by the names of its axes, whatever their order: `image.at(N=n, C=c, H=y, W=x)`."""
        return self[[indices[axis] for axis in self.layout]]

    def broadcast(self, indices: Sequence[Expr]) -> Expr:
        """The element that NumPy's broadcasting puts at `indices` of a larger tensor."""
        last = indices[len(indices) - len(self.shape) :]
        return self[[ZERO if extent == 1 else index for index, extent in zip(last, self.shape, strict=True)]]

    def helper(self, suffix: str, shape: Shape | None = None) -> FormulaTensor:
        """A tensor for an intermediate stage."""
        extents = as_shape(self.shape if shape is None else shape)
        return FormulaTensor(Buffer(f"{self.buffer.name}_{suffix}", extents, self.dtype), self.layout, self.dtype)

    def stage(self, formula: Callable[..., Expr], over: dict[Var, int] | None = None, combine: str = "+") -> NodeStage:
        """The stage that makes each element `formula(*indices)`."""
        rank = len(self.shape)
        names = [_IMAGE_AXES[axis] for axis in self.layout] if rank == 4 else [f"i{axis}" for axis in range(rank)]
        axes = tuple(map(Var, names))
        return NodeStage(self.buffer, axes, formula(*axes), over or {}, combine)

    def image_stage(self, formula: Callable[..., Expr], *reduction: Any) -> NodeStage:
        """Like `stage`, but `formula` takes (n, c, y, x) whatever the layout."""
        return self.stage(lambda *axes: formula(*reordered(axes, self.layout, "NCHW")), *reduction)


def reordered(items: Sequence[Any], old: str, new: str) -> tuple[Any, ...]:
    """Permutes one item per axis from the order `old` to the order `new`, such as from "NHWC" to "NCHW"."""
    return tuple(items[old.index(axis)] for axis in new)


def buffer_for(name: str, node: GraphNode) -> Buffer:
    return Buffer(name, as_shape(node.dims), node.tags.dtype)


@dataclass(frozen=True)
class Compute(GraphNode):
    """A pure function of tensors. It runs on its result's target, in its result's precision."""

    gives = TensorType
    pattern: ClassVar[Literal["elementwise", "movement", "reduction"]] = "elementwise"
    """What an element of the result reads of each operand: the same element, one other element, or many."""
    floats_only: ClassVar[bool] = False

    fused: str = field(default="", kw_only=True)
    """How the result is computed inside its only reader's kernel, if it is."""
    slot: int | None = field(default=None, kw_only=True)
    """Results with the same slot share one buffer."""

    def check(self) -> None:
        super().check()
        if self.fused not in ("", *_FUSIONS):
            raise Error(f"A node cannot be fused by {self.fused!r}.", one_of(self.fused, _FUSIONS))

    def check_types(self, *operands: TensorType) -> None:
        if self.tags.precision == "I32" and self.floats_only:
            raise refusal("dtype mismatch", f"the result of {self.label} must be F32, not I32.")
        if self.tags.precision == "I32" and any(each.precision == "F32" for each in operands):
            raise refusal(
                "dtype mismatch", f"{self.label} has an F32 operand, so its result cannot be I32.", "dt.cast after it."
            )

    def infer(self, operands: Sequence[GraphNode]) -> Shape:
        """The result's shape, from the nodes that make the operands."""
        for each in operands:
            if 0 in each.dims:
                raise refusal("bad shape", f"{self.label} cannot compute with the empty shape {list(each.dims)}.")
        shape = self.result_shape(*operands)
        expect_shape(shape)
        return shape

    def result_shape(self, *operands: Any) -> Shape:
        return tuple(operands[0].dims)

    def stages(self, result: Buffer, operands: Sequence[tuple[Buffer, TensorType]]) -> list[NodeStage]:
        """The definition, producers first. The last stage writes `result`."""
        tensors = [FormulaTensor(buffer, tags.layout, result.dtype) for buffer, tags in operands]
        return self.define(FormulaTensor(result, self.tags.layout, result.dtype), *tensors)

    def define(self, out: FormulaTensor, /, *operands: Any) -> list[NodeStage]:
        raise NotImplementedError
