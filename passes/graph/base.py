"""What the graph passes share."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.ir import dtypes
from workbench.ir.graph.check import check_types
from workbench.ir.graph.compute import Compute
from workbench.ir.graph.graph import DataflowGraph
from workbench.ir.graph.node import GraphNode, is_graph, nodes_of
from workbench.ir.graph.operators import Copy
from workbench.ir.module import Module
from workbench.ir.stmt import Stmt
from workbench.ir.target import Target
from workbench.passes.manager import Pass, module_pass

Transform = Callable[[DataflowGraph, Target], DataflowGraph | Sequence[Stmt]]


def graph_pass(*kinds: type[GraphNode]) -> Callable[[Transform], Pass]:
    """Makes a pass of a function that transforms the entry's graph. It runs if that has a node of one of `kinds`."""

    def has_work(module: Module) -> bool:
        return is_graph(module.entry) and any(isinstance(node, kinds) for node in module.entry.body)

    def decorate(transform: Transform) -> Pass:
        @functools.wraps(transform, ("__module__", "__name__", "__doc__"))
        def run(module: Module) -> Module:
            check_types(module)
            old = module.entry.body
            new = tuple(transform(DataflowGraph(nodes_of(module.entry)), module.target))
            if len(new) == len(old) and all(map(operator.is_, new, old)):
                return module
            return replace(module, functions=(replace(module.entry, body=new),))

        return module_pass(when=has_work)(run)

    return decorate


def on_gpu(node: GraphNode, target: Target) -> bool:
    """A target without a GPU runs CUDA tensors on the CPU."""
    return node.tags.target == "CUDA" and target.kind == "gpu"


def is_transfer(node: Compute, graph: DataflowGraph) -> bool:
    return isinstance(node, Copy) and graph[node.x].tags.target != node.tags.target


def bytes_of(node: GraphNode) -> int:
    return math.prod(node.dims) * dtypes.size_of(node.tags.dtype)


def named(node: GraphNode) -> str:
    """A node in a remark."""
    return f"`{node.results[0].name}`" if node.results else node.label
