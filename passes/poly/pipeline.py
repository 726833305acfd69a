"""The passes that consume a schedule's directives, in order. They leave plain loop nests, whatever the target."""

from __future__ import annotations

from workbench.passes.manager import Pass
from workbench.passes.poly.bind_loops import bind_loops
from workbench.passes.poly.check_stages import check_stages
from workbench.passes.poly.compute_at import compute_at
from workbench.passes.poly.transform_loops import transform_loops

SCHEDULE_PASSES: tuple[Pass, ...] = (
    check_stages,
    transform_loops,
    compute_at,
    bind_loops,
)
