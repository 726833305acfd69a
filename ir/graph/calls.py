"""Functions and calls, and the nodes that read and write the arrays that the caller passes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from workbench.ir.errors import Error
from workbench.ir.expr import Region, Var
from workbench.ir.graph.node import GraphNode, Shape, expect_dtype, written_as
from workbench.ir.graph.types import TensorType, Type, refusal, type_named
from workbench.ir.operation import Mask, operand, register


def _types(literals: Any) -> tuple[Type, ...]:
    return tuple(map(type_named, literals))


@dataclass(frozen=True)
class _SeveralResults(GraphNode):
    takes = None
    types: tuple[Type, ...] = field(default=(), kw_only=True, metadata={"read": _types})

    @property
    def result_types(self) -> tuple[Type, ...]:
        return self.types


@register("dt_func")
class Func(_SeveralResults):
    """Starts a function at the graph level. Its results are the function's arguments."""

    symbol: str
    returns: tuple[Type, ...] = written_as(_types, ())


@register("dt_return")
class GraphReturn(GraphNode):
    """Ends a function. Tensors and maps are returned by reference."""

    takes = None
    values: tuple[Var, ...] = ()


@register("dt_call")
class FunctionCall(_SeveralResults):
    """Runs another function. Tensors and maps are passed by reference."""

    callee: str
    values: tuple[Var, ...] = ()

    def evaluate(self, *operands: Any) -> Any:
        raise Error(f"The call to @{self.callee} hides its shapes from this pass.", "running inline_calls first.")


@register("dt_opaque")
class Opaque(_SeveralResults):
    """An operation that can be read and written back, but not run."""

    op: str
    values: tuple[Var, ...] = ()
    attributes: str = ""

    def evaluate(self, *operands: Any) -> Any:
        raise refusal(
            "no kernel", f'"{self.op}" can be parsed, but nothing runs it.', "an operation of docs/graphs.md."
        )


@register("dt_input")
class Input(GraphNode):
    """An array that the caller passes, as a tensor of the graph."""

    gives = TensorType
    array: Region = operand(Mask.READ)

    def check_types(self) -> None:
        expect_dtype(self.array.buffer.dtype, self.tags, f"`{self.array.buffer.name}`")


@register("dt_output")
class GraphOutput(GraphNode):
    """Writes a tensor to an array that the caller passes."""

    takes = (TensorType,)
    tensor: Var
    array: Region = operand(Mask.WRITE)

    def check_types(self, tensor: TensorType) -> None:
        expect_dtype(self.array.buffer.dtype, tensor, f"`{self.array.buffer.name}`")

    def check_shape(self, shape: Shape) -> None:
        if not self.array.is_whole or shape != self.array.extents:
            raise refusal("bad shape", f"`{self.array.buffer.name}` cannot hold a tensor of shape {list(shape)}.")
