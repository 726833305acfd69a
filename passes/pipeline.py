"""The passes, in order. A program meets only those of its own level and below."""

from __future__ import annotations

from workbench.ir.target import Target
from workbench.passes.cpu.check_marks import check_marks
from workbench.passes.cpu.form_cpu_kernels import form_cpu_kernels
from workbench.passes.cpu.isolate_full_tiles import isolate_full_tiles
from workbench.passes.cpu.lower_tiles_for_cpu import lower_tiles_for_cpu
from workbench.passes.cpu.tighten_loops import tighten_loops
from workbench.passes.gpu.delay_products import delay_products
from workbench.passes.gpu.drop_guards import drop_guards
from workbench.passes.gpu.elect_arrivals import elect_arrivals
from workbench.passes.gpu.fold_clears import fold_clears
from workbench.passes.gpu.insert_barriers import insert_barriers
from workbench.passes.gpu.overlap_products import overlap_products
from workbench.passes.gpu.pad_operands import pad_operands
from workbench.passes.gpu.persist_blocks import persist_blocks
from workbench.passes.gpu.pipeline_loops import pipeline_loops
from workbench.passes.gpu.plan_memory import plan_memory
from workbench.passes.gpu.prefetch_maps import prefetch_maps
from workbench.passes.gpu.reveal_alignment import reveal_alignment
from workbench.passes.gpu.shuffle_reductions import shuffle_reductions
from workbench.passes.gpu.specialize_warps import specialize_warps
from workbench.passes.gpu.stage_stores import stage_stores
from workbench.passes.gpu.store_with_tma import store_with_tma
from workbench.passes.loops.flatten import flatten
from workbench.passes.loops.name_offsets import name_offsets
from workbench.passes.loops.simplify import simplify
from workbench.passes.loops.vectorize import vectorize
from workbench.passes.manager import Pass
from workbench.passes.poly.form_kernels import form_kernels
from workbench.passes.poly.pipeline import SCHEDULE_PASSES
from workbench.passes.safety.check_bounds import check_bounds, check_pointers
from workbench.passes.safety.check_divisors import check_divisors
from workbench.passes.tensorize.spread_over_lanes import spread_over_lanes
from workbench.passes.tile.apply_layouts import apply_layouts
from workbench.passes.tile.canonicalize import canonicalize
from workbench.passes.tile.infer_layouts import infer_layouts
from workbench.passes.tile.lower_ops import lower_ops

CUDA_PIPELINE: tuple[Pass, ...] = (
    check_bounds,
    *SCHEDULE_PASSES,
    check_pointers,
    check_divisors,
    check_marks,
    form_cpu_kernels,
    form_kernels,
    spread_over_lanes,
    shuffle_reductions,
    canonicalize,
    reveal_alignment,
    pad_operands,
    persist_blocks,
    specialize_warps,
    pipeline_loops,
    infer_layouts,
    fold_clears,
    store_with_tma,
    stage_stores,
    lower_ops,
    apply_layouts,
    simplify,
    isolate_full_tiles,
    tighten_loops,
    vectorize,
    drop_guards,
    overlap_products,
    delay_products,
    elect_arrivals,
    prefetch_maps,
    plan_memory,
    insert_barriers,
    flatten,
    name_offsets,
)

C_PIPELINE = tuple(
    lower_tiles_for_cpu if each is form_kernels else each
    for each in CUDA_PIPELINE
    if each.levels not in (("tile",), ("thread",))
)
"""Without the passes that only a GPU needs."""


def passes_for(target: Target, graphs: bool = True) -> list[Pass]:
    """The passes for graphs and for the vector unit are imported only here, since most programs need neither."""
    if target.kind == "vector":
        from workbench.passes.vector.pipeline import VECTOR_PASSES

        return [check_bounds, *SCHEDULE_PASSES, check_pointers, *VECTOR_PASSES]
    below = C_PIPELINE if target.kind == "cpu" else CUDA_PIPELINE
    if not graphs:
        return list(below)
    from workbench.passes.graph.pipeline import GRAPH_PASSES

    return [*GRAPH_PASSES, *below]
