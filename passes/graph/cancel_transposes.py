from __future__ import annotations

from dataclasses import replace

from workbench.ir.graph.graph import DataflowGraph
from workbench.ir.graph.operators import Transpose
from workbench.ir.target import Target
from workbench.passes.graph.base import graph_pass, named
from workbench.passes.notes import remark


@graph_pass(Transpose)
def cancel_transposes(graph: DataflowGraph, target: Target) -> DataflowGraph:
    """Merge each transpose of a transpose into one, and drop it if the axes end up where they began.

        b = transpose(a, (0, 3, 1, 2))
        c = transpose(b, (0, 2, 3, 1))      ->      d = relu(a)
        d = relu(c)

    What survives marks the borders between the parts of the graph that use different layouts.

    Known as transpose folding, a peephole optimization.
    """
    result, merged = DataflowGraph(), False
    for node in graph:
        if isinstance(node, Transpose) and isinstance(first := result[node.x], Transpose):
            node = replace(node, x=first.x, axes=tuple(first.axes[axis] for axis in node.axes))
            merged = True
            if node.axes == tuple(sorted(node.axes)) and result[node.x].type is node.type:
                remark(node, f"{named(node)} undoes {named(first)}, so its readers take `{node.x.name}`.")
                result.replace(node.result, node.x)
                continue
            remark(node, f"{named(node)} now does the work of {named(first)} too.")
        result.add(node)
    if not merged:
        remark(None, "No transpose reads another.")
    return result
