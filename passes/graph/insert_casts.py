from __future__ import annotations

from workbench.ir.expr import Var
from workbench.ir.graph.compute import Compute
from workbench.ir.graph.graph import DataflowGraph
from workbench.ir.graph.operators import Convert
from workbench.ir.rewrite import substitute
from workbench.ir.target import Target
from workbench.passes.graph.base import graph_pass, named
from workbench.passes.notes import remark


@graph_pass(Compute)
def insert_casts(graph: DataflowGraph, target: Target) -> DataflowGraph:
    """Give each conversion from integers to floats a node of its own.

    An operation computes in its result's precision. Once conversions are nodes, they can be folded,
    shared and fused like any other, and no later pass has to think about mixed operands:

        y = add(x, counts)      ->      counts_f32 = cast(counts)
                                        y = add(x, counts_f32)

    Known as type promotion, with the implicit conversions made explicit.
    """
    result = DataflowGraph()
    converted: dict[Var, Var] = {}
    for node in graph:
        is_arithmetic = isinstance(node, Compute) and not isinstance(node, Convert)
        integers = [var for var in node.inputs if is_arithmetic and graph[var].tags.precision != node.tags.precision]
        for var in integers:
            if var not in converted:
                cast = Convert(var, type=graph[var].tags.with_(precision="F32"))
                converted[var] = result.make(cast, f"{var.name}_f32", node)
                remark(node, f"`{var.name}` is I32, and {named(node)} computes in F32.")
        result.add(substitute(node, {var: converted[var] for var in integers}))
    if not converted:
        remark(None, "Every operand already has the precision of its result.")
    return result
