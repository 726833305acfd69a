"""Tensors: inputs, and the formulas that define the others."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from workbench.ir import build, dtypes
from workbench.ir.build import Value
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Expr, Load, Var
from workbench.ir.origin import Span, caller_span
from workbench.ir.rewrite import find, rewrite
from workbench.ir.verify import check_size


@dataclass(frozen=True, eq=False)
class Operation:
    """How a tensor is made: its element at `axis` is `body`. An input has no body."""

    buffer: Buffer
    axis: tuple[Value, ...] = ()
    body: Expr | None = field(default=None, repr=False)
    inputs: tuple[Operation, ...] = field(default=(), repr=False)
    span: Span | None = field(default_factory=caller_span, repr=False)

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def input_tensors(self) -> list[Tensor]:
        return [Tensor(op) for op in self.inputs]

    def output(self, index: int = 0) -> Tensor:
        return [Tensor(self)][index]


@dataclass(frozen=True)
class _Read(Load):
    """A load that remembers how its tensor is made. That is how `compute` learns what a stage depends on."""

    op: Operation


@dataclass(frozen=True)
class Tensor:
    """An array that has no data yet. Index it inside a `te.compute` to read it."""

    op: Operation

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def dtype(self) -> str:
        return self.op.buffer.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(extent.value if isinstance(extent, Const) else Value(extent) for extent in self.op.buffer.shape)

    def __getitem__(self, indices: Any) -> Value:
        load = build.load(self.op.buffer, indices if isinstance(indices, tuple) else (indices,))
        return Value(_Read(load.buffer, load.indices, self.op))

    def __call__(self, *indices: Any) -> Value:
        return self[indices]

    def __iter__(self) -> Iterator[Value]:
        raise Error(f"`{self.name}` has no data to iterate over.", "indexing it.")

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape}, dtype={self.dtype!r})"


def placeholder(shape: object, dtype: object = "float32", name: str = "placeholder") -> Tensor:
    """An input."""
    return _define(Buffer(str(name), build.as_shape(shape), dtypes.checked(dtype or "float32")))


def compute(shape: object, fcompute: Callable[..., object], name: str = "compute") -> Tensor:
    """A tensor whose element at each index is `fcompute(*index)`. The function's parameters name the loops."""
    extents = build.as_shape(shape)
    axis = tuple(Value(Var(each)) for each in _axis_names(fcompute, len(extents)))
    body = build.as_expr(fcompute(*axis))
    check_size(body)
    return _define(Buffer(str(name), extents, body.dtype), axis, body)


def _define(buffer: Buffer, axis: tuple[Value, ...] = (), body: Expr | None = None) -> Tensor:
    reads = find(body, _Read) if body else []
    plain = body and rewrite(body, lambda node: Load(node.buffer, node.indices) if isinstance(node, _Read) else None)
    return Tensor(Operation(buffer, axis, plain, tuple(dict.fromkeys(read.op for read in reads))))


def _axis_names(fcompute: Callable[..., object], rank: int) -> list[str]:
    if not callable(fcompute):
        raise Error("te.compute takes a shape and a function of the indices.", "lambda i, j: ...")
    signature = inspect.signature(fcompute)
    try:
        signature.bind(*range(rank))
    except TypeError:
        raise Error(
            f"The shape has {rank} axes, but the function takes {signature}.", "one index for each axis."
        ) from None
    named = [p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*named, *(f"i{axis}" for axis in range(len(named), rank))][:rank]
