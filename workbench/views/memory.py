"""The memory view: each buffer's bytes against its live range, the time for which it is needed."""

from __future__ import annotations

from dataclasses import asdict

from workbench.passes.figures.memory import MemoryPlan
from workbench.views.registry import PictureData, draws


@draws(MemoryPlan)
def memory_picture(plan: MemoryPlan) -> PictureData:
    lines = [
        f"{each.name}: {each.size:,} bytes at {each.offset:,}, from moment {each.first} to {each.last}"
        for each in plan.tiles
    ]
    return {
        "kind": "memory",
        "tab": "Memory",
        "title": plan.title,
        "text": "\n".join(lines),
        "tiles": [asdict(each) for each in plan.tiles],
        "moments": plan.moments,
        "limit": plan.limit,
        "used": max((each.offset + each.size for each in plan.tiles), default=0),
        "unshared": sum(each.size for each in plan.tiles),
    }
