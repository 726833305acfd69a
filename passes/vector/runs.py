"""Which kind of instruction a region can become, and the runs of consecutive elements that it works on."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.tables import grid, tabulate
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Const, Load, Var
from workbench.ir.rewrite import rewrite, variables
from workbench.ir.stmt import For, Pragma
from workbench.passes.vector.regions import EXCLUDED, MASKED, Address, Assignment, assignments

MAX_INSTRUCTIONS = 20_000


@dataclass(frozen=True)
class Scalar:
    """A region that must store one element at a time."""

    reason: str


@dataclass(frozen=True)
class Runs:
    """A region as runs of `length` consecutive elements: one for each iteration of the `outer` loops."""

    kind: str
    assignment: Assignment
    lane: Var
    length: int
    outer: tuple[For, ...]

    @property
    def streams(self) -> list[Address]:
        """The accesses that step along with the lane, the store first."""
        return [access for access in self.assignment.addresses if access.mentions(self.lane)]

    @property
    def count(self) -> int:
        return math.prod(map(_iterations, self.outer))

    @functools.cached_property
    def indices(self) -> dict[Var, Array]:
        """The value of every loop variable at the start of each run, in the order in which the runs come."""
        shape = tuple(map(_iterations, self.outer))
        offsets = grid({loop.var: _iterations(loop) for loop in self.outer})
        return {
            loop.var: np.broadcast_to(tabulate(loop.start, {}) + offsets.get(loop.var, 0), shape).ravel()
            for loop in self.assignment.loops
        }

    def starts(self, access: Address) -> Array:
        return np.broadcast_to(tabulate(access.index.expr(), self.indices), self.count)


def classify(region: Pragma) -> Runs | Scalar:
    if region.label in EXCLUDED.difference(MASKED):
        return Scalar(f"the unit has no instruction for `{region.label}`")
    found = list(assignments(region.body))
    if len(found) != 1:
        return Scalar(f"it has {len(found)} stores")
    (assignment,) = found
    lane = assignment.destination.lane_loop(assignment.loops)
    if lane is None:
        return Scalar(f"no loop has stride 1 in `{assignment.destination}`")
    if reason := _irregularity(assignment, lane.var):
        return Scalar(reason)
    kind = _instruction_for(assignment, lane.var)
    if isinstance(kind, Scalar):
        return kind
    if region.label in MASKED and kind != "dup":
        return Scalar(f"`{region.label}` is only for fills, and this would be a `{kind}`")
    runs = _merged(kind, assignment, lane)
    if short := [each.buffer for each in runs.streams if math.prod(each.buffer.static_shape) < runs.length]:
        return Scalar(f"a run of {runs.length} elements does not fit in `{short[0].name}`")
    if runs.count > MAX_INSTRUCTIONS:
        raise too_long(region)
    if (np.diff(np.sort(runs.starts(assignment.destination))) < runs.length).any():
        return Scalar(f"it writes an element of `{assignment.store.buffer.name}` twice")
    return runs


def too_long(region: Pragma) -> Error:
    message = f"The listing would have more than {MAX_INSTRUCTIONS} instructions, which is the limit."
    return Error(message, "smaller buffers, or longer rows.", region.span)


def _irregularity(assignment: Assignment, lane: Var) -> str:
    store, loops = assignment.destination, {loop.var for loop in assignment.loops}
    if assignment.is_guarded:
        return "an `if` decides about each element"
    for loop in assignment.loops:
        if not (isinstance(loop.start, Const) and isinstance(loop.stop, Const) and _iterations(loop) > 0):
            return f"the extent of `{loop.var.name}` is not a positive constant"
    for access in assignment.addresses:
        if irregular := [atom for atom in access.index.terms if atom not in loops]:
            return f"`{irregular[0]}` in `{access}` has no constant stride"
        if access.stride(lane) not in (0, 1):
            return f"`{access}` has stride {access.stride(lane)} in `{lane.name}`"
        if access.buffer.dtype != store.buffer.dtype:
            return f"it mixes {access.buffer.dtype} with {store.buffer.dtype}"
        if access.buffer is store.buffer and access != store:
            return f"it reads `{access}` while it writes `{store}`"
    if lane in _used_as_numbers(assignment):
        return f"its value uses the number `{lane.name}`, which a lane does not know"
    return ""


def _instruction_for(assignment: Assignment, lane: Var) -> str | Scalar:
    store, *loads = assignment.addresses
    source = assignment.source
    if source and source.mentions(lane) and {source.buffer.scope, store.buffer.scope} == {"global", "ub"}:
        return "dma"
    if outside := [access.buffer for access in (store, *loads) if access.buffer.scope != "ub"]:
        return Scalar(f"`{outside[0].name}` is {outside[0].scope}, and this is no plain copy to or from the UB")
    if dtypes.size_of(store.buffer.dtype) not in (2, 4):
        return Scalar(f"a lane holds 2 or 4 bytes, not {store.buffer.dtype}")
    return "vec" if any(load.mentions(lane) for load in loads) else "dup"


def _merged(kind: str, assignment: Assignment, lane: For) -> Runs:
    """Coalesces into the run each loop whose iterations carry on, in every access, where the last one ended."""
    outer = [loop for loop in assignment.loops if loop is not lane]
    length = _iterations(lane)

    def carries_on(access: Address, var: Var) -> bool:
        return access.stride(var) == (length if access.mentions(lane.var) else 0)

    while outer and outer[-1].var not in _used_as_numbers(assignment):
        if not all(carries_on(access, outer[-1].var) for access in assignment.addresses):
            break
        length *= _iterations(outer.pop())
    return Runs(kind, assignment, lane.var, length, tuple(outer))


def _used_as_numbers(assignment: Assignment) -> set[Var]:
    """The variables in the value, apart from those in indices."""
    return variables(rewrite(assignment.store.value, lambda n: Const(0, n.dtype) if isinstance(n, Load) else None))


def _iterations(loop: For) -> int:
    return int(tabulate(loop.stop, {})) - int(tabulate(loop.start, {}))
