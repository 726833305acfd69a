"""The last two steps of `compute_at`: a small buffer takes the place of the tensor, and every index follows."""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.arith.bounds import ranges_of
from workbench.ir.arith.simplify import simplify
from workbench.ir.errors import Error
from workbench.ir.expr import Expr, Scope
from workbench.ir.ops.directives import SetScope
from workbench.ir.origin import descend
from workbench.ir.rewrite import exchange
from workbench.ir.stmt import Alloc, Pragma, Schedule
from workbench.passes.notes import remark
from workbench.passes.schedule.compute_at.site import AttachSite
from workbench.passes.schedule.compute_at.storage import Storage
from workbench.passes.schedule.stages import loop_of, pending, relocated, without


def shrunk(schedule: Schedule, site: AttachSite, storage: Storage, depth: int) -> Schedule:
    """Contracts the stage's tensor to a small buffer, allocated inside the first `depth` loops around it."""
    if site.is_shared and storage.is_workspace:
        message = f"The footprint of `{site.stage.buffer.name}` grows with a run-time size, so it cannot be shared."
        raise Error(message, "computing it at an inner loop, or splitting by a factor.")
    remark(site.directive, storage.summary(site.stage.buffer, "shared" if site.is_shared else "local"))
    scope: Scope = "global" if storage.is_workspace else "local"
    buffers = {old: replace(old, shape=storage.shape, scope=scope) for old in site.stage.buffers}
    ranges = ranges_of(loop_of(schedule, site.around[0].var), site.sizes)

    def place(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return simplify(storage.place(indices), ranges)

    if site.is_shared and all(each.producer not in buffers for each in pending(schedule, SetScope)):
        scopes = [SetScope(buffer, "shared", origin=descend(site.directive.origin)) for buffer in buffers]
        schedule = replace(schedule, body=(*schedule.body, *scopes))
    schedule = relocated(schedule, buffers, place)
    if storage.is_workspace:
        return schedule
    allocs = [stmt for stmt in schedule.body if isinstance(stmt, Alloc) and stmt.buffer in buffers.values()]
    schedule = without(schedule, *allocs)
    host = loop_of(schedule, site.around[max(depth - 1, 0)].var)
    if not depth:  # the pragma keeps the buffer and the nest in one kernel
        return exchange(schedule, host, Pragma("store_root", (*allocs, host)))
    return exchange(schedule, host, replace(host, body=(*allocs, *host.body)))
