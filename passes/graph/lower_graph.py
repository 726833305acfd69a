from __future__ import annotations

from dataclasses import replace

from workbench.ir.errors import Error, located
from workbench.ir.expr import Buffer, Region, Var
from workbench.ir.graph import calls, host, scalars, tensors
from workbench.ir.graph.compute import Compute, NodeStage, buffer_for
from workbench.ir.graph.graph import DataflowGraph
from workbench.ir.graph.node import GraphNode
from workbench.ir.origin import descend
from workbench.ir.rewrite import adopt
from workbench.ir.stmt import Alloc, Schedule, Stmt
from workbench.ir.target import Target
from workbench.passes.graph.base import graph_pass, is_transfer, named, on_gpu
from workbench.passes.graph.plan_buffers import written_in_place
from workbench.passes.graph.schedules import Scheduler
from workbench.passes.notes import remark


@graph_pass(GraphNode)
def lower_graph(graph: DataflowGraph, target: Target) -> list[Stmt]:
    """Turn each group of fused nodes into a schedule, and each tensor between them into a buffer.

    Every node is defined as stages, just like those of `te.compute`. The marks of fusion become
    directives, and a few more suit the loops to the target. The schedule passes take it from there:

        c = matmul(a, b, fused="compute_at")            with T.Schedule():
        y = relu(c)                               ->        for i, j, k: c[i, j] += ...
                                                            for i, j: y[i, j] = max(...)
                                                            T.compute_at(c, ...)

    X86 tensors get schedules for the CPU, and CUDA tensors for the GPU, under one host function.

    Known as lowering to loops, with bufferization: the step from tensors as values to buffers in memory.
    """
    lowering = _Lowering(graph, target)
    for node in graph:
        with located(node.span):
            lowering.lower(node)
    return lowering.setup + lowering.body


class _Lowering:
    def __init__(self, graph: DataflowGraph, target: Target) -> None:
        self.graph, self.target, self.kernels = graph, target, graph.kernels()
        self.buffers: dict[Var, Buffer] = written_in_place(graph)
        self.slots: dict[object, Buffer] = {}
        self.setup: list[Stmt] = []
        """Allocations and weights, which come before the first kernel."""
        self.body: list[Stmt] = []

    def whole(self, value: Var) -> Region:
        return Region.whole(self.buffers[value])

    def lower(self, node: GraphNode) -> None:
        match node:
            case calls.Input(array):
                self.buffers[node.result] = array.buffer
            case tensors.Constant(_, data):
                self.allocate(node)
                self.setup.append(adopt(host.LoadConstant(self.whole(node.result), data), node.origin))
            case calls.GraphOutput(tensor, array) if self.buffers[tensor] is not array.buffer:
                self.body.append(adopt(host.HostTransfer(self.whole(tensor), array), node.origin))
            case scalars.PrintValue(value):
                self.body.append(adopt(host.PrintTensor(self.whole(value)), node.origin))
            case scalars.Say(text):
                self.body.append(adopt(host.PrintText(text), node.origin))
            case Compute() if is_transfer(node, self.graph) and len(self.kernels.get(node.result, ())) == 1:
                self.allocate(node)
                transfer = host.HostTransfer(self.whole(node.inputs[0]), self.whole(node.result))
                self.body.append(adopt(transfer, node.origin))
            case Compute(fused=""):
                self.allocate(node)
                self.body.append(self.schedule(self.kernels[node.result]))
            case Compute() | calls.Func() | calls.GraphOutput() | calls.GraphReturn():
                pass
            case _:
                raise Error(f"T.{node.name} has no kernel to be lowered to.", "running remove_effects first.")

    def allocate(self, node: GraphNode) -> None:
        if node.result in self.buffers:
            return
        slot = node.slot if isinstance(node, Compute) else None
        key = node.result if slot is None else (slot, node.dims, node.tags.dtype)
        if key not in self.slots:
            self.slots[key] = buffer_for(node.result.name if slot is None else f"slot{slot}", node)
            self.setup.append(adopt(Alloc(self.slots[key]), node.origin))
        self.buffers[node.result] = self.slots[key]

    def stages_of(self, node: Compute) -> list[NodeStage]:
        """A node's stages. The result of a fused node or a reduction gets a buffer inside the schedule."""
        inner = buffer_for(node.result.name, node)
        *earlier, last = node.stages(inner, [(self.buffers[var], self.graph[var].tags) for var in node.inputs])
        if node.fused:
            self.buffers[node.result] = inner
            return [*earlier, last]
        if last.over:
            return [*earlier, last, last.copied_to(self.buffers[node.result])]
        return [*earlier, replace(last, buffer=self.buffers[node.result])]

    def schedule(self, group: list[Compute]) -> Schedule:
        last = group[-1]
        owned = [(stage, node) for node in group for stage in self.stages_of(node)]
        stages = [stage for stage, _ in owned]
        origins = {stage.buffer: node.origin for stage, node in owned}
        scheduler = Scheduler(stages, on_gpu(last, self.target))
        body: list[Stmt] = [adopt(Alloc(cache), origins[stage.buffer]) for stage, cache in scheduler.caches]
        for stage in stages:
            allocation = () if stage is stages[-1] else (Alloc(stage.buffer),)
            body += adopt((*allocation, stage.nest()), origins[stage.buffer])
        body += [adopt(directive, origins[stage.buffer]) for stage, directive in scheduler.directives]
        remark(last, f"{', '.join(map(named, group))} on {self.place_of(last)}: {scheduler.summary}.")
        origin = descend(*(node.origin for node in group))
        return Schedule(tuple(body), "cpu" if last.tags.target == "X86" else "target", origin=origin)

    def place_of(self, node: Compute) -> str:
        if on_gpu(node, self.target):
            return "the GPU"
        return "the CPU" if node.tags.target == "X86" else "the CPU, since this target has no GPU"
