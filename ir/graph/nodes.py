"""The operations that need no kernel: functions, allocation, parameters, scalars and printing."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error, one_of
from workbench.ir.expr import Region, Var
from workbench.ir.graph.data import Data
from workbench.ir.graph.node import GraphNode, Shape, expect, expect_integers, expect_shape, written_as
from workbench.ir.graph.types import DTYPES, SUFFIXES, PlainType, TensorType, Type, refusal, type_named
from workbench.ir.graph.weights import TensorMap, load_tensor_map
from workbench.ir.operation import Mask, operand, register


def _types(literals: Any) -> tuple[Type, ...]:
    return tuple(map(type_named, literals))


def expect_dtype(dtype: str, tensor: TensorType, what: str, hint: str = "") -> None:
    if dtype != tensor.dtype:
        found = SUFFIXES.get(dtype, dtype)
        raise refusal("dtype mismatch", f"{what} is {found}, but the tensor's type is {tensor}.", hint)


# ---- Functions


@dataclass(frozen=True)
class _SeveralResults(GraphNode):
    takes = None
    types: tuple[Type, ...] = field(default=(), kw_only=True, metadata={"read": _types})

    @property
    def result_types(self) -> tuple[Type, ...]:
        return self.types


@register("dt_func")
@dataclass(frozen=True)
class Func(_SeveralResults):
    """Starts a function at the graph level. Its results are the function's arguments."""

    symbol: str
    returns: tuple[Type, ...] = written_as(_types, ())


@register("dt_return")
@dataclass(frozen=True)
class Return(GraphNode):
    """Ends a function. Tensors and maps are returned by reference."""

    takes = None
    values: tuple[Var, ...] = ()


@register("dt_call")
@dataclass(frozen=True)
class Call(_SeveralResults):
    """Runs another function. Tensors and maps are passed by reference."""

    callee: str
    values: tuple[Var, ...] = ()

    def evaluate(self, *operands: Any) -> Any:
        raise Error(f"The call to @{self.callee} hides its shapes from this pass.", "running inline_calls first.")


@register("dt_opaque")
@dataclass(frozen=True)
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
@dataclass(frozen=True)
class Input(GraphNode):
    """An array that the caller passes, as a tensor of the graph."""

    gives = TensorType
    array: Region = operand(Mask.READ)

    def check_types(self) -> None:
        expect_dtype(self.array.buffer.dtype, self.tags, f"`{self.array.buffer.name}`")


@register("dt_output")
@dataclass(frozen=True)
class Output(GraphNode):
    """Writes a tensor to an array that the caller passes."""

    takes = (TensorType,)
    tensor: Var
    array: Region = operand(Mask.WRITE)

    def check_types(self, tensor: TensorType) -> None:
        expect_dtype(self.array.buffer.dtype, tensor, f"`{self.array.buffer.name}`")

    def check_shape(self, shape: Shape) -> None:
        if not self.array.is_whole or shape != self.array.extents:
            raise refusal("bad shape", f"`{self.array.buffer.name}` cannot hold a tensor of shape {list(shape)}.")


# ---- Tensors


@register("dt_create")
@dataclass(frozen=True)
class Create(GraphNode):
    """Allocates a tensor. Two equal allocations are two tensors."""

    gives = TensorType
    extents: Shape

    def check_attributes(self) -> None:
        expect_shape(self.extents)

    def evaluate(self) -> Array:
        return np.zeros(self.extents, self.tags.dtype)


@register("dt_constant")
@dataclass(frozen=True)
class Constant(GraphNode):
    """A tensor whose elements are known at compile time."""

    gives = TensorType
    extents: Shape
    data: Data = written_as(Data.read)

    @property
    def dims(self) -> Shape:
        return self.extents

    def check_attributes(self) -> None:
        expect_shape(self.extents)
        expect_dtype(self.data.dtype, self.tags, "the data")
        if self.data.count != 1:
            expect_count(self.data, self.extents)

    def evaluate(self) -> Array:
        return self.data.shaped(self.extents)


def expect_count(data: Data, shape: Shape) -> None:
    if data.count != math.prod(shape):
        raise refusal("value count", f"shape {list(shape)} needs {math.prod(shape)} values, not {data.count}.")


@dataclass(frozen=True)
class Write(GraphNode):
    """Overwrites a whole tensor in place, so every alias of it changes too."""

    takes = (TensorType,)
    tensor: Var
    data: Data = written_as(Data.read)

    def check_types(self, tensor: TensorType) -> None:
        expect_dtype(
            self.data.dtype, tensor, "the value", f"writing it with its type, as in 1:{tensor.precision.lower()}."
        )

    def check_shape(self, shape: Shape) -> None:
        expect_count(self.data, shape)

    def evaluate(self, tensor: Array) -> None:
        self.check_shape(tensor.shape)
        tensor[...] = self.data.shaped(tensor.shape)


@register("dt_set_values")
@dataclass(frozen=True)
class SetValues(Write):
    """Sets the elements in row-major order."""


@register("dt_fill")
@dataclass(frozen=True)
class Fill(Write):
    """Sets every element to one value."""

    def check_shape(self, shape: Shape) -> None:
        expect_count(self.data, ())


@register("dt_alias")
@dataclass(frozen=True)
class Alias(GraphNode):
    """A second handle to the same storage."""

    takes, gives = (TensorType,), TensorType
    tensor: Var

    def check_types(self, tensor: TensorType) -> None:
        expect_dtype(tensor.dtype, self.tags, "the storage")

    def evaluate(self, tensor: Array) -> Array:
        return tensor


@register("dt_shape_of")
@dataclass(frozen=True)
class ShapeOf(GraphNode):
    """A tensor's shape."""

    takes, gives = (TensorType,), PlainType.SHAPE
    tensor: Var

    def evaluate(self, tensor: Array) -> Shape:
        return tuple(tensor.shape)


@register("dt_load_params")
@dataclass(frozen=True)
class LoadParams(GraphNode):
    """Reads a parameter folder, a .safetensors file or an .npz file."""

    takes, gives = (PlainType.STRING,), PlainType.TENSOR_MAP
    path: Var

    def evaluate(self, path: str) -> TensorMap:
        return load_tensor_map(path)


@register("dt_get_param")
@dataclass(frozen=True)
class GetParam(GraphNode):
    """One tensor of a map, sharing its storage."""

    takes, gives = (PlainType.TENSOR_MAP,), TensorType
    params: Var
    key: str

    def evaluate(self, params: TensorMap) -> Array:
        expect_dtype(params.dtype_of(self.key), self.tags, f"the parameter {self.key!r}")
        return params[self.key]


# ---- Strings, shapes and scalars


@register("dt_string")
@dataclass(frozen=True)
class String(GraphNode):
    """A string."""

    gives = PlainType.STRING
    value: str

    def evaluate(self) -> str:
        return self.value


@register("dt_build_shape")
@dataclass(frozen=True)
class BuildShape(GraphNode):
    """A list of extents."""

    gives = PlainType.SHAPE
    values: Shape

    def check_attributes(self) -> None:
        expect_integers(self.values, "a shape")

    def evaluate(self) -> Shape:
        return self.values


@register("dt_number")
@dataclass(frozen=True)
class Number(GraphNode):
    """A scalar."""

    gives = object
    data: Data = written_as(Data.read)

    def check_attributes(self) -> None:
        expect(self.type, PlainType(SUFFIXES[self.data.dtype]), "the result of this constant")
        expect_count(self.data, ())

    def evaluate(self) -> Any:
        return self.data.array[0]


ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


@register("dt_arithmetic")
@dataclass(frozen=True)
class Arithmetic(GraphNode):
    """Scalar arithmetic as in C: an integer quotient is rounded towards zero."""

    takes, gives = (object, object), object
    op: str
    left: Var
    right: Var

    def check_types(self, *operands: Type) -> None:
        if self.op not in ARITHMETIC:
            raise Error(f"There is no scalar operation {self.op!r}.", one_of(self.op, ARITHMETIC))
        scalar = PlainType.I32 if self.type is PlainType.I32 else PlainType.F32
        for each in (*operands, self.type):
            expect(each, scalar, f"each operand and the result of {self.op}.{scalar}")

    def evaluate(self, left: Any, right: Any) -> Any:
        if self.op == "div" and self.type is PlainType.I32 and right == 0:
            raise Error(f"This divides the integer {left} by zero.")
        with np.errstate(all="ignore"):
            return ARITHMETIC[self.op](left, right).astype(DTYPES[str(self.type)])


# ---- Printing


@register("dt_print")
@dataclass(frozen=True)
class Print(GraphNode):
    """Prints a tensor, a shape, a string or a scalar on one line."""

    takes = (object,)
    value: Var

    def check_types(self, value: Type) -> None:
        if value in (PlainType.TENSOR_MAP, PlainType.F64, PlainType.I64):
            raise refusal("type mismatch", f"a value of type {value} cannot be printed.")


@register("dt_say")
@dataclass(frozen=True)
class Say(GraphNode):
    """Prints text that is known at compile time."""

    value: str


def printed(value: Any) -> str:
    """The line that printing a value gives."""
    match value:
        case np.ndarray():
            return f"tensor: shape={printed(value.shape)}, values=[{', '.join(map(printed, value.ravel().tolist()))}]"
        case tuple():
            return f"shape[{','.join(map(str, value))}]"
        case str():
            return f"string = {value}"
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def loading(path: str) -> str:
    """The line that comes before parameters are read."""
    return f"loading params from: {path}"
