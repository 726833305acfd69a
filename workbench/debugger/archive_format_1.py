"""Brings a trace that was saved in format 1 up to date. Its snapshots are read by `ir/text/format_1.py`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.ir.ops.intrinsics import Specialize
from workbench.ir.rewrite import exchange
from workbench.passes.manager import Record

ListedPass = tuple[str, bool]
"""A name, and whether it is that of a built-in pass."""

_LOWERINGS = {
    "shuffle_reductions": ("form_kernels", "lower_ops", "apply_layouts"),
    "lower_async_gemms": ("lower_ops", "overlap_products", "delay_products"),
}
"""Each of these lowers a node that format 1 did not have, so it must follow the passes that now make or keep it."""


def with_requests_for_sizes(records: list[Record], saved: Sequence[dict[str, Any]]) -> list[Record]:
    """A remark listed under "approximations" did what `T.specialize` does now, unless the trace had been edited."""
    first = next((at for at, each in enumerate(saved) if each.get("approximations")), None)
    if first is None or any(record.is_edited for record in records[1:]):
        return records
    request = Specialize(origin=records[first].remarks[saved[first]["approximations"][0]].origin)
    updated = records[:first]
    for record in records[first:]:
        entry = record.ir.entry
        module = exchange(record.ir, entry, replace(entry, body=(request, *entry.body)))
        updated.append(replace(record, ir=module, previous=updated[-1] if updated else None))
    return updated


def with_lowerings(listed: list[ListedPass], records: Sequence[Record]) -> list[ListedPass]:
    """Puts each pass of `_LOWERINGS` in its place. One that left a snapshot keeps its old place too, for `resume`."""
    snapshots = {record.name for record in records}
    for lowering, earlier in _LOWERINGS.items():
        if not any(name in earlier for name, _ in listed):
            continue
        if lowering not in snapshots:
            listed = [each for each in listed if each != (lowering, True)]
        after = 1 + max(at for at, (name, _) in enumerate(listed) if name in earlier)
        listed = [*listed[:after], (lowering, True), *listed[after:]]
    return listed
