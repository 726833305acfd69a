"""Chooses the function to compile, and gives its arguments the shapes that their types lack."""

from __future__ import annotations

import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.build import as_shape
from workbench.ir.errors import Error, located
from workbench.ir.expr import Buffer, Region, Var
from workbench.ir.graph import calls, scalars, tensors
from workbench.ir.graph.check import check_types, function_named, functions_of, header, types_in
from workbench.ir.graph.compute import buffer_for
from workbench.ir.graph.data import Data
from workbench.ir.graph.graph import DataflowGraph
from workbench.ir.graph.node import GraphNode, nodes_of
from workbench.ir.graph.types import DTYPES, PlainType, TensorType, Type, refusal
from workbench.ir.module import Function, Module
from workbench.ir.rewrite import adopt
from workbench.passes.graph.inline_calls import inlined


def entry(module: Module, args: Sequence[Any] | None = None, name: str | None = None) -> Module:
    """A module that can be compiled and called with arrays: one for each tensor argument, then one for each result.

    args   for each argument of the function: a shape or an example array for a tensor, a path for a tensor map,
           and the value itself for a scalar, a string or a shape
    name   the function; by default @main, or else the last one
    """
    check_is_graph(module)
    check_types(module)
    functions = functions_of(module)
    function = function_named(functions, name) if name else functions.get("main", module.entry)
    start, end = header(function), function.body[-1]
    if not isinstance(end, calls.GraphReturn):  # which only an entry lacks
        if args is not None:
            raise Error(f"The arguments of @{start.symbol} have their shapes already.", "leaving `args` out.")
        return module
    if not isinstance(args or (), list | tuple) or len(args or ()) != len(start.results):
        names = ", ".join(f"%{var.name}" for var in start.results)
        hint = "a list with a shape or an array for each tensor, as in wb.compile(module, [(1, 3, 32, 32)])."
        message = f"Types carry no shapes, so compiling @{start.symbol}({names}) needs one item for each argument."
        raise Error(message, hint)
    body: list[GraphNode] = [calls.Func(start.symbol, origin=start.origin)]
    for var, kind, given in zip(start.results, start.types, args or (), strict=True):
        with located(start.span):
            body += adopt(_argument(var, kind, given), start.origin)
    body += nodes_of(function)[1:-1]
    types = types_in(function)
    returned = [var for var in end.values if isinstance(types[var], TensorType)]
    body += adopt(_outputs(body, returned, functions), end.origin)
    arrays = dict.fromkeys(node.array.buffer for node in body if isinstance(node, calls.Input | calls.GraphOutput))
    others = [each for each in module.functions if each is not function and _can_be_kept(each, start.symbol, functions)]
    return replace(module, functions=(*others, replace(function, params=tuple(arrays), body=tuple(body))))


def check_is_graph(module: object) -> None:
    if not isinstance(module, Module):
        raise Error(f"A {type(module).__name__} is not a module.", "dt.parse(text), or graph.module(result).")
    if not functions_of(module):
        raise Error("This module has no graph.", "dt.parse(text), or the `.ir` of a snapshot before lower_graph.")


def _can_be_kept(function: Function, symbol: str, functions: dict[str, Function]) -> bool:
    """Whether a function never calls the entry, even indirectly. One that does must go: the signature has changed."""
    reached, pending = set[str](), [function]
    while pending:
        callees = {node.callee for node in pending.pop().body if isinstance(node, calls.FunctionCall)} - reached
        reached |= callees
        pending += [functions[callee] for callee in callees]
    return symbol not in reached


def _argument(var: Var, kind: Type, given: Any) -> tuple[GraphNode, ...]:
    named: dict[str, Any] = {"type": kind, "results": (var,)}
    if isinstance(kind, TensorType):
        if isinstance(shape := getattr(given, "shape", given), list | tuple):
            return (calls.Input(Region.whole(Buffer(var.name, as_shape(tuple(shape)), kind.dtype)), **named),)
    elif kind in (PlainType.TENSOR_MAP, PlainType.STRING):
        if isinstance(given, str | os.PathLike):
            text = Var("path") if kind is PlainType.TENSOR_MAP else var
            string = scalars.String(os.fspath(given), type=PlainType.STRING, results=(text,))
            return (string,) if text is var else (string, tensors.LoadParams(text, **named))
    elif kind is PlainType.SHAPE:
        if isinstance(given, list | tuple):
            return (scalars.BuildShape(tuple(given), **named),)
    elif (dtype := DTYPES[kind.value]) in dtypes.FLOATS:
        if isinstance(given, numbers.Real):
            return (scalars.Number(Data.of(np.array(given, dtype)), **named),)
    elif isinstance(given, numbers.Integral) and dtypes.fits(int(given), dtype):
        return (scalars.Number(Data.of(np.array(given, dtype)), **named),)
    hint = "a shape or an array for a tensor, a path for a tensor map, or the value itself."
    raise refusal("type mismatch", f"%{var.name} is {kind}, and {given!r:.60} cannot stand for that.", hint)


def _outputs(body: list[GraphNode], returned: list[Var], functions: dict[str, Function]) -> tuple[GraphNode, ...]:
    """An array for each result. Arguments are passed by reference, so one that is overwritten is an output too."""
    inputs = [node for node in body if isinstance(node, calls.Input)]
    flat_body = inlined([*body, calls.GraphReturn(tuple(returned))], functions)
    if not inputs and not returned:
        return ()
    graph = DataflowGraph(flat_body)
    outputs = [
        calls.GraphOutput(var, Region.whole(buffer_for(f"{var.name}_out", graph[flat])))
        for var, flat in zip(returned, graph.nodes[-1].inputs, strict=True)
    ]
    overwritten = set()
    for node in reversed(graph.nodes):
        if isinstance(node, tensors.WriteTensor) or (isinstance(node, tensors.Alias) and node.result in overwritten):
            overwritten.add(node.tensor)
    return (*outputs, *(calls.GraphOutput(node.result, node.array) for node in inputs if node.result in overwritten))
