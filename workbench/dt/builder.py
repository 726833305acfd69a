"""Builds a graph from Python. Each call adds one node, and checks its types and shapes at once."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.dt.entry import entry
from workbench.dt.spelling import as_pair
from workbench.ir.build import as_shape, plain
from workbench.ir.errors import Error, one_of
from workbench.ir.expr import Buffer, Region, Var
from workbench.ir.files import path_of
from workbench.ir.graph import calls, graph, operators, scalars, tensors, windows
from workbench.ir.graph.check import check_operands
from workbench.ir.graph.compute import Compute
from workbench.ir.graph.data import Data
from workbench.ir.graph.node import GraphNode, Shape
from workbench.ir.graph.types import KEYWORDS, PlainType, TensorType, refusal, tensor_type
from workbench.ir.module import Function, Module
from workbench.ir.origin import Origin, caller_span

Sizes = int | tuple[int, int]


@dataclass(frozen=True, eq=False)
class GraphTensor:
    """A value of a graph. `+`, `-`, `*` and `@` add nodes, and an array or number beside it becomes a constant."""

    __array_ufunc__ = None  # so that an array on the left defers to us
    graph: Graph = field(repr=False)
    value: Var = field(repr=False)
    type: TensorType
    shape: Shape

    def __add__(self, other: Any) -> GraphTensor:
        return self.graph.add(self, other)

    def __mul__(self, other: Any) -> GraphTensor:
        return self.graph.mul(self, other)

    def __neg__(self) -> GraphTensor:
        return self.graph.mul(self, -1)

    def __sub__(self, other: Any) -> GraphTensor:
        negated = -(other if isinstance(other, GraphTensor) else self.graph.constant(other, target=self.type.target))
        return self.graph.add(self, negated)

    def __rsub__(self, other: Any) -> GraphTensor:
        return self.graph.add(-self, other)

    def __matmul__(self, other: Any) -> GraphTensor:
        return self.graph.matmul(self, other)

    def __rmatmul__(self, other: Any) -> GraphTensor:
        return self.graph.matmul(other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        raise Error(f"Python cannot branch on `{self.value.name}`, which has no value until the graph runs.")


class Graph:
    """A function under construction.

    Every method that returns a tensor also takes `name`, `target`, `layout` and `precision`. A tag that is left out is
    the first operand's, except that the precision is F32 if any operand's is.
    """

    def __init__(self, name: str = "main") -> None:
        self.name, self._graph, self._origin = str(name), graph.DataflowGraph(), Origin(caller_span())
        self._maps: dict[str, Var] = {}

    # ---- Sources

    def input(self, name: str, shape: Shape, **tags: str) -> GraphTensor:
        """An array that the caller passes. Its tags default to X86, NCHW and F32."""
        kind = _tagged(tensor_type(), tags)
        return self._tensor(calls.Input(Region.whole(Buffer(str(name), as_shape(shape), kind.dtype)), type=kind), name)

    def constant(self, values: Any, name: str = "constant", **tags: str) -> GraphTensor:
        """A copy of an array or a number, as F32 or I32."""
        try:
            array = np.asarray(values)
        except ValueError:
            raise refusal("bad shape", "the rows of a constant must have one length.") from None
        if array.dtype.kind not in "biuf":
            message = f"a constant is made of numbers, and this {type(values).__name__} is not."
            raise refusal("dtype mismatch", message, "a tensor of this graph, an array or a number.")
        kind = _tagged(tensor_type(precision="F32" if array.dtype.kind == "f" else "I32"), tags)
        with np.errstate(all="ignore"):
            converted = array.astype(kind.dtype)
        if kind.precision == "I32" and not np.array_equal(converted, array):
            raise refusal("dtype mismatch", "I32 cannot hold these numbers.", 'precision="F32".')
        return self._tensor(tensors.Constant(array.shape, Data.of(converted), type=kind), name)

    def param(self, path: str | os.PathLike[str], name: str, **tags: str) -> GraphTensor:
        """One tensor of a parameter folder, a .safetensors file or an .npz file."""
        if (place := str(path_of(path))) not in self._maps:
            text = self._add(scalars.String(place, type=PlainType.STRING), "path").result
            self._maps[place] = self._add(tensors.LoadParams(text, type=PlainType.TENSOR_MAP), "params").result
        return self._tensor(tensors.GetParam(self._maps[place], name, type=_tagged(tensor_type(), tags)), name)

    # ---- Operations

    def conv2d(self, x: Any, weights: Any, stride: Sizes = 1, padding: Sizes = 0, **tags: str) -> GraphTensor:
        """Weights tagged NCHW, and plain arrays, are OIHW. Those tagged NHWC are OHWI."""
        return self._compute(windows.Conv2d, [x, weights], tags, stride=stride, padding=padding)

    def batch_norm(
        self, x: Any, scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float = 1e-5, **tags: str
    ) -> GraphTensor:
        """(x - mean) / sqrt(variance + epsilon) * scale + bias, channel by channel."""
        return self._compute(windows.BatchNorm, [x, scale, bias, mean, variance], tags, epsilon=epsilon)

    def max_pool2d(
        self, x: Any, size: Sizes | None = None, stride: Sizes | None = None, padding: Sizes = 0, **tags: str
    ) -> GraphTensor:
        """The window is by default the whole image, and the stride is by default the window."""
        return self._compute(windows.MaxPool2d, [x], tags, size=size, stride=stride, padding=padding)

    def avg_pool2d(
        self, x: Any, size: Sizes | None = None, stride: Sizes | None = None, padding: Sizes = 0, **tags: str
    ) -> GraphTensor:
        """Like `max_pool2d`. Padding counts as zeros."""
        return self._compute(windows.AvgPool2d, [x], tags, size=size, stride=stride, padding=padding)

    def matmul(self, left: Any, right: Any, **tags: str) -> GraphTensor:
        """[..., M, K] by [..., K, N]."""
        return self._compute(operators.Matmul, [left, right], tags)

    def add(self, left: Any, right: Any, **tags: str) -> GraphTensor:
        """With NumPy's broadcasting."""
        return self._compute(operators.Add, [left, right], tags)

    def mul(self, left: Any, right: Any, **tags: str) -> GraphTensor:
        """With NumPy's broadcasting."""
        return self._compute(operators.Mul, [left, right], tags)

    def relu(self, x: Any, **tags: str) -> GraphTensor:
        """max(x, 0)."""
        return self._compute(operators.Relu, [x], tags)

    def softmax(self, x: Any, axis: int = -1, **tags: str) -> GraphTensor:
        """exp(x) over its sum along one axis."""
        return self._compute(operators.Softmax, [x], tags, axis=axis)

    def reshape(self, x: Any, shape: Shape | int, **tags: str) -> GraphTensor:
        """One extent may be -1."""
        shape = (shape,) if isinstance(shape, int) else shape
        return self._compute(operators.Reshape, [x], tags, extents=shape)

    def transpose(self, x: Any, axes: tuple[int, ...], **tags: str) -> GraphTensor:
        """Like `np.transpose`."""
        return self._compute(operators.Transpose, [x], tags, axes=axes)

    def cast(self, x: Any, precision: str, **tags: str) -> GraphTensor:
        """A float is rounded towards zero."""
        return self._compute(operators.Convert, [x], tags | {"precision": precision})

    def module(self, *results: GraphTensor) -> Module:
        """The finished graph, for `wb.compile`. It is called with an array for each input, then one for each result."""
        if not results or not all(isinstance(each, GraphTensor) and each.graph is self for each in results):
            raise Error("A module needs the tensors of this graph that are its results.", "graph.module(y).")
        inputs = [node for node in self._graph if isinstance(node, calls.Input)]
        start = calls.Func(
            self.name,
            tuple(each.type for each in results),
            types=tuple(node.tags for node in inputs),
            results=tuple(node.result for node in inputs),
            origin=self._origin,
        )
        body = [replace(node, shape=None) for node in self._graph if not isinstance(node, calls.Input)]
        end = calls.GraphReturn(tuple(each.value for each in results), origin=Origin(caller_span()))
        function = Function(self.name, (), (start, *body, end), origin=Origin(self._origin.span))
        return entry(Module((function,)), [node.dims for node in inputs])

    def _compute(self, cls: type[Compute], given: list[Any], tags: dict[str, str], **settings: Any) -> GraphTensor:
        in_graph = [each for each in given if isinstance(each, GraphTensor)]
        if any(each.graph is not self for each in in_graph):
            raise Error("An operand belongs to another graph.", "building it again in this one.")
        target = in_graph[0].type.target if in_graph else "X86"
        operands = [each if isinstance(each, GraphTensor) else self.constant(each, target=target) for each in given]
        is_float = cls.floats_only or any(each.type.precision == "F32" for each in operands)
        first = (in_graph or operands)[0]
        name = tags.pop("name", cls.name.removeprefix("dt_"))
        kind = _tagged(first.type.with_(precision="F32" if is_float else "I32"), tags, settings)
        values: list[Any] = [each.value for each in operands]
        settings = {key: _setting(key, each) for key, each in settings.items()}
        return self._tensor(cls(*values, **settings, type=kind), name)

    def _add(self, node: GraphNode, name: str) -> GraphNode:
        node = replace(node, results=(Var(str(name)),), origin=Origin(caller_span()))
        node.check()
        check_operands(node, [self._graph[var].result_types[0] for var in node.inputs])
        return self._graph.add(node)

    def _tensor(self, node: GraphNode, name: str) -> GraphTensor:
        node = self._add(node, name)
        return GraphTensor(self, node.result, node.tags, node.dims)


def _tagged(default: TensorType, tags: dict[str, str], settings: Iterable[str] = ()) -> TensorType:
    if unknown := [name for name in tags if name not in KEYWORDS]:
        raise Error(f"This operation has no setting {unknown[0]!r}.", one_of(unknown[0], [*settings, *KEYWORDS]))
    return default.with_(**tags)


def _setting(name: str, value: Any) -> Any:
    if np.iterable(value) and not isinstance(value, str):
        return tuple(map(plain, value))
    return as_pair(name, plain(value))
