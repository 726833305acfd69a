from __future__ import annotations

from workbench.ir.expr import Var
from workbench.ir.graph.compute import Compute
from workbench.ir.graph.graph import DataflowGraph
from workbench.ir.graph.tensors import Constant
from workbench.ir.target import Target
from workbench.passes.graph.base import graph_pass, named
from workbench.passes.notes import remark


@graph_pass(Compute, Constant)
def remove_dead_code(graph: DataflowGraph, target: Target) -> DataflowGraph:
    """Remove the nodes that no output and no print depends on.

    Earlier passes only add nodes and redirect readers. What they leave behind is swept up here, in one place:

        w = constant(...)
        v = constant(...)      ->      v = constant(...)
        y = conv2d(x, v)               y = conv2d(x, v)

    The walk goes backwards, so when it reaches a node it has seen all of that node's readers.

    Known as dead code elimination.
    """
    needed: set[Var] = set()
    dead: set[Var] = set()
    for node in reversed(graph.nodes):
        if isinstance(node, Compute | Constant) and node.result not in needed:
            dead.add(node.result)
        else:
            needed.update(node.inputs)
    for node in graph:
        if dead.intersection(node.results):
            remark(node, f"Nothing needs {named(node)}.")
    if not dead:
        remark(None, "Every node is needed.")
    return DataflowGraph(node for node in graph if not dead.intersection(node.results))
