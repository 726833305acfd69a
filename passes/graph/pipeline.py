"""The graph passes, in order. They leave a host function with a schedule for each kernel."""

from __future__ import annotations

from workbench.passes.graph.cancel_transposes import cancel_transposes
from workbench.passes.graph.choose_layouts import choose_layouts
from workbench.passes.graph.fold_batch_norms import fold_batch_norms
from workbench.passes.graph.fold_constants import fold_constants
from workbench.passes.graph.fuse_elementwise import fuse_elementwise
from workbench.passes.graph.infer_shapes import infer_shapes
from workbench.passes.graph.inline_calls import inline_calls
from workbench.passes.graph.insert_casts import insert_casts
from workbench.passes.graph.insert_copies import insert_copies
from workbench.passes.graph.lower_graph import lower_graph
from workbench.passes.graph.plan_buffers import plan_buffers
from workbench.passes.graph.remove_dead_code import remove_dead_code
from workbench.passes.graph.remove_effects import remove_effects
from workbench.passes.manager import Pass

GRAPH_PASSES: tuple[Pass, ...] = (
    inline_calls,
    infer_shapes,
    remove_effects,
    insert_casts,
    fold_batch_norms,
    choose_layouts,
    cancel_transposes,
    fold_constants,
    insert_copies,
    remove_dead_code,
    fuse_elementwise,
    plan_buffers,
    lower_graph,
)
