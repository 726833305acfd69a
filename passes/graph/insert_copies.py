from __future__ import annotations

import math
from dataclasses import replace

from workbench.ir.expr import Var
from workbench.ir.graph.compute import Compute
from workbench.ir.graph.graph import Graph
from workbench.ir.graph.operators import Copy
from workbench.ir.graph.tensors import Constant
from workbench.ir.rewrite import substitute
from workbench.ir.target import Target
from workbench.passes.graph.base import graph_pass, named
from workbench.passes.notes import remark


@graph_pass(Compute)
def insert_copies(graph: Graph, target: Target) -> Graph:
    """Copy each operand to the target that needs it.

    The host and the GPU have separate memories, and a node runs where its result's type says:

        y: CUDA = relu(x: X86)      ->      x_cuda: CUDA = copy(x)
                                            y: CUDA = relu(x_cuda)

    The link between the two is slow, so a value crosses it once, however many nodes read it. A constant
    needs no copy: it is loaded where it is used.
    """
    result = Graph()
    abroad: dict[Var, Var] = {}
    for node in graph:
        needed = {}
        for var in node.inputs if isinstance(node, Compute) and not isinstance(node, Copy) else ():
            if (source := graph[var]).tags.target != (here := node.tags.target):
                if var not in abroad:
                    moved = replace(
                        source if isinstance(source, Constant) else Copy(var), type=source.tags.with_(target=here)
                    )
                    abroad[var] = result.make(moved, f"{var.name}_{here.lower()}", node)
                    what = (
                        "is loaded there"
                        if isinstance(source, Constant)
                        else f"is copied there: {4 * math.prod(source.dims)} bytes"
                    )
                    remark(node, f"{named(node)} runs on {here}, so {named(source)} {what}.")
                needed[var] = abroad[var]
        result.add(substitute(node, needed))
    if not abroad:
        remark(None, "Every operand is already on the target that needs it.")
    return result
