from __future__ import annotations

import math

from workbench.ir.errors import located
from workbench.ir.graph.compute import Compute
from workbench.ir.graph.graph import DataflowGraph
from workbench.ir.graph.tensors import Constant
from workbench.ir.target import Target
from workbench.passes.graph.base import graph_pass, named
from workbench.passes.notes import remark
from workbench.simulator.graph import compute


@graph_pass(Compute)
def fold_constants(graph: DataflowGraph, target: Target) -> DataflowGraph:
    """Compute now, once, what depends only on constants.

    This is mostly the preparation of weights, which earlier passes wrote down as ordinary nodes:

        w = constant(...)
        v = transpose(w)      ->      v = constant(...)

    The simulator does the work, from the same stages that a kernel would be made of. It is far slower
    than a kernel, so GEMMs and other reductions are left alone.

    Known as constant folding.
    """
    result, seen = DataflowGraph(), False
    for node in graph:
        operands = [result[var] for var in node.inputs]
        if isinstance(node, Compute) and all(isinstance(each, Constant) for each in operands):
            seen = True
            if node.pattern == "reduction":
                remark(node, f"Kept {named(node)}: its operands are constant, but {node.label} is work for a kernel.")
            elif math.prod(node.dims) > max(math.prod(each.dims) for each in operands):
                remark(node, f"Kept {named(node)}: as a constant it would be larger than any of its operands.")
            else:
                with located(node.span):
                    array, _ = compute(node, operands, [each.evaluate() for each in operands])
                result.replace(node.result, result.constant(array, node.tags, node.result.name, node))
                remark(node, f"{named(node)} is a constant: {node.label} of {' and '.join(map(named, operands))}.")
                continue
        result.add(node)
    if not seen:
        remark(None, "Every node that computes depends on an input.")
    return result
