from __future__ import annotations

from dataclasses import replace

from workbench.ir.expr import Var
from workbench.ir.graph.compute import Compute
from workbench.ir.graph.graph import DataflowGraph
from workbench.ir.graph.node import GraphNode
from workbench.ir.graph.operators import Copy
from workbench.ir.graph.tensors import Constant
from workbench.ir.rewrite import substitute
from workbench.ir.target import Target
from workbench.passes.graph.base import bytes_of, graph_pass, named
from workbench.passes.notes import remark


@graph_pass(Compute)
def insert_copies(graph: DataflowGraph, target: Target) -> DataflowGraph:
    """Copy each operand to the target that needs it.

    The host and the GPU have separate memories, and a node runs where its result's type says:

        y: CUDA = relu(x: X86)      ->      x_cuda: CUDA = copy(x)
                                            y: CUDA = relu(x_cuda)

    The link between the two is slow, so a value crosses it once, however many nodes read it. A constant
    needs no copy: it is loaded where it is used.
    """
    result = DataflowGraph()
    abroad: dict[Var, Var] = {}
    for node in graph:
        foreign = _on_another_target(node, graph)
        for var in foreign:
            if var not in abroad:
                abroad[var] = _bring(graph[var], node, result)
        result.add(substitute(node, {var: abroad[var] for var in foreign}))
    if not abroad:
        remark(None, "Every operand is already on the target that needs it.")
    return result


def _on_another_target(node: GraphNode, graph: DataflowGraph) -> list[Var]:
    if not isinstance(node, Compute) or isinstance(node, Copy):
        return []
    return [var for var in node.inputs if graph[var].tags.target != node.tags.target]


def _bring(source: GraphNode, reader: GraphNode, result: DataflowGraph) -> Var:
    here = reader.tags.target
    tags, name = source.tags.with_(target=here), f"{source.result.name}_{here.lower()}"
    if isinstance(source, Constant):
        remark(reader, f"{named(reader)} runs on {here}, so {named(source)} is loaded there.")
        return result.make(replace(source, type=tags), name, reader)
    remark(reader, f"{named(reader)} runs on {here}, so {named(source)} is copied there: {bytes_of(source)} bytes.")
    return result.make(Copy(source.result, type=tags), name, reader)
