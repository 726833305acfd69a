"""The two relabelling rules, each as its list of conditions. The names follow MindSpore AKG's OptimizePragma pass."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import Const
from workbench.ir.stmt import For
from workbench.ir.support import phrases
from workbench.ir.vector import block_elements
from workbench.passes.vector.gate import SHUTS_AT
from workbench.passes.vector.regions import Address, Assignment


@dataclass(frozen=True)
class Condition:
    name: str
    demand: str
    holds: bool | None
    """None if it makes no sense here, because something that it speaks of is missing."""
    found: str
    error: str = ""
    """The cause to refuse the program with, if this is the first condition to fail."""

    def __str__(self) -> str:
        answer = {True: "yes", False: "no", None: "n/a"}[self.holds]
        return f"{self.name} {self.demand}: {answer} ({self.found})"


Finding = tuple[bool | None, str]
"""The `holds` and the `found` of a condition."""
_NO_LANE: Finding = None, "there is no lane variable"
_NO_SOURCE: Finding = None, "the value is not a bare load"


def rule_b(fill: Assignment) -> list[Condition]:
    """`broadcast` becomes `mask_broadcast`."""
    store, source = fill.destination, fill.source
    lane = store.lane_loop(fill.loops)
    not_inspected = True, "the value is not a bare load, so it is not inspected"
    source_in_ub = _in_ub(source) if source else not_inspected
    return [
        Condition("B1", "the destination is in the UB", *_in_ub(store), error="broadcast destination scope"),
        Condition("B2", "the store has a lane variable", *_has_lane(store, lane)),
        Condition("B3", "every row starts at the same place in a block", *_same_offset(store, lane)),
        Condition("B4", "a bare load comes from the UB", *source_in_ub, error="broadcast source scope"),
        Condition("B5", "a bare load ignores the lane", *(_ignores(source, lane) if source else not_inspected)),
        Condition("B6", "rows are ragged", *_ragged(store, lane)),
    ]


def rule_d(copy: Assignment, counted: int) -> list[Condition]:
    """`dma_copy` becomes `opt_broadcast`. `counted` regions count towards the gate."""
    store, source = copy.destination, copy.source
    lane = store.lane_loop(copy.loops)
    tally = f"{phrases.counted(counted, 'region')} may need padding, and it takes {SHUTS_AT} to shut the gate"
    return [
        Condition("D1", "the value is a bare load", source is not None, f"it is `{copy.store.value}`"),
        Condition("D2", "both sides are in the UB", *(_in_ub(store, source) if source else _NO_SOURCE)),
        Condition("D3", "the store has a lane variable", *_has_lane(store, lane)),
        Condition(
            "D4",
            "the load has another lane variable",
            *(_other_lane(source, lane, copy.loops) if source else _NO_SOURCE),
        ),
        Condition("D5", "the load ignores the store's lane", *(_ignores(source, lane) if source else _NO_SOURCE)),
        Condition("D6", "rows are ragged", *_ragged(store, lane)),
        Condition("D7", "the gate is open", counted < SHUTS_AT, tally),
    ]


def _in_ub(*accesses: Address) -> Finding:
    buffers = [access.buffer for access in accesses]
    memories = {"ub": "the UB", "global": "global memory"}
    places = (f"`{each.name}` is in {memories.get(each.scope, each.scope)}" for each in buffers)
    return all(each.scope == "ub" for each in buffers), ", and ".join(places)


def _has_lane(access: Address, lane: For | None) -> Finding:
    if lane is None:
        return False, f"no loop has stride 1 in `{access}`"
    return True, f"`{lane.var.name}` has stride 1 in `{access}`"


def _other_lane(source: Address, lane: For | None, loops: tuple[For, ...]) -> Finding:
    own = source.lane_loop(loops)
    return own is not None and own is not lane, _has_lane(source, own)[1]


def _same_offset(store: Address, lane: For | None) -> Finding:
    if lane is None:
        return _NO_LANE
    row, block = store.index - Linear({lane.var: 1}), block_elements(store.buffer.dtype)
    _, rest = row.divmod(block)
    offset = f"depends on `{Linear(rest.terms).expr()}`" if rest.terms else f"is {rest.constant}"
    return not rest.terms, f"`{row.expr()}` mod {block} {offset}"


def _ignores(source: Address, lane: For | None) -> Finding:
    if lane is None:
        return _NO_LANE
    mentions = source.mentions(lane.var)
    return not mentions, f"`{source}` {'mentions' if mentions else 'does not mention'} `{lane.var.name}`"


def _ragged(store: Address, lane: For | None) -> Finding:
    if lane is None:
        return _NO_LANE
    extent, block = simplify(lane.stop - lane.start), block_elements(store.buffer.dtype)
    if not isinstance(extent, Const):
        return False, f"the extent `{extent}` is not a constant"
    ragged = extent.value % block != 0
    return ragged, f"a row of {extent} is {'not ' if ragged else ''}a multiple of {block}, the elements in a block"
