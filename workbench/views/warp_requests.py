"""The addresses that warps ask for at one place in a kernel, worked out from its formulas without running it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from workbench.ir import dtypes
from workbench.ir.analysis.access_table import AccessTable
from workbench.ir.analysis.definitions import Definitions
from workbench.ir.analysis.effects import Access
from workbench.ir.analysis.warp_costs import IDLE, WIDTHS
from workbench.ir.dtypes import Array
from workbench.ir.expr import Var, row_major, unravel
from workbench.ir.instructions import BarrierInstruction, Instruction, LoadMatrix, StoreMatrix
from workbench.ir.instructions.base import byte_count
from workbench.ir.rewrite import variables
from workbench.ir.stmt import Kernel
from workbench.ir.support.integers import ceildiv
from workbench.ir.target import WARP

_MOST_REQUESTS = 1024
_RUN_TIME_SIZE = 1 << 12


@dataclass(frozen=True)
class Requests:
    """`offsets` has a row of 32 byte offsets for each request. `moments` says which warp made it, and when."""

    offsets: Array
    moments: dict[str, Array]
    width: int
    itemsize: int
    never_pairs: bool
    """Wide loads whose neighbouring lanes agree are served two groups at a time. Stores and matrices never are."""

    def label(self, request: int) -> str:
        return ", ".join(f"{name} {values[request]}" for name, values in self.moments.items())


def is_per_lane(access: Access) -> bool:
    """Whether each lane gives its own address. TMA and `wgmma` take whole tiles, and an mbarrier holds no data."""
    stmt = access.stmt
    if isinstance(stmt, BarrierInstruction) or (isinstance(stmt, Instruction) and stmt.async_proxy):
        return False
    return byte_count(access.region) in WIDTHS


def requests_of(access: Access, kernel: Kernel) -> Requests:
    """Block 0's requests, in the first iterations of each loop. Raises `Error` if an address depends on memory."""
    definitions = Definitions(kernel, max_nodes=None)
    table, moments = _lanes_at(access, kernel, definitions)
    active = table.happens.reshape(-1, WARP)
    never_pairs = access.writes
    if isinstance(access.stmt, LoadMatrix | StoreMatrix):  # eight lanes name the rows of each matrix
        active = active & (np.arange(WARP) < 8 * access.stmt.count)
        never_pairs = True
    shape = access.buffer.static_shape
    starts = definitions.expand(access.region.starts)
    position = starts[0] if len(starts) == 1 else row_major(starts, shape)
    element = table.everywhere(position).reshape(-1, WARP).astype(np.int64)
    itemsize = dtypes.size_of(access.buffer.dtype)
    offsets = np.where(active & (element >= 0) & (element < math.prod(shape)), element * itemsize, IDLE)
    made = (offsets != IDLE).any(axis=1)
    when = {name: table.everywhere(var)[..., 0].ravel()[made] for name, var in moments.items()}
    return Requests(offsets[made], when, byte_count(access.region), itemsize, never_pairs)


def _lanes_at(access: Access, kernel: Kernel, definitions: Definitions) -> tuple[AccessTable, dict[str, Var]]:
    """A table with an axis for the warp, each loop and the lane, and the variables that tell its requests apart."""
    warps = ceildiv(kernel.thread_count, WARP)
    per_loop = (_MOST_REQUESTS / warps) ** (1 / max(1, len(access.loops)))
    most_iterations = max(2, min(16, int(per_loop)))
    warp = Var("warp")
    lane = Var("lane")
    iterations = {loop.var: np.arange(most_iterations) for loop in access.loops}
    table = AccessTable({warp: np.arange(warps), **iterations, lane: np.arange(WARP)})
    thread = warp * WARP + lane
    table.require(thread < kernel.thread_count)
    coordinates = map(table.everywhere, unravel(thread, kernel.block_shape[::-1]))
    table.values |= dict(zip(kernel.threads[::-1], coordinates, strict=True))
    table.values |= dict.fromkeys(kernel.blocks, 0)
    table.values |= dict.fromkeys(variables(kernel) - definitions.opaque - table.values.keys(), _RUN_TIME_SIZE)
    for loop in access.loops:  # so far its axis counts from 0
        table.values[loop.var] = table.everywhere(definitions.expand(loop.start) + loop.var)
        table.require(loop.var < definitions.expand(loop.stop))
    for condition in definitions.expand(access.conditions):
        table.require(condition)
    return table, {"warp": warp} | {f"{loop.var.name} =": loop.var for loop in access.loops}
