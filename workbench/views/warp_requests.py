"""The addresses that warps ask for at one place in a kernel, worked out from its formulas without running it."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.analysis.effects import Access
from workbench.ir.analysis.warp_costs import IDLE, WIDTHS
from workbench.ir.arith.tables import tabulate
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Var, row_major
from workbench.ir.instructions import BarrierInstruction, Instruction, LoadMatrix, StoreMatrix
from workbench.ir.instructions.base import byte_count
from workbench.ir.rewrite import find
from workbench.ir.stmt import Kernel, Let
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
    """Copy engines and `wgmma` take whole tiles, and a barrier is no data."""
    stmt = access.stmt
    if isinstance(stmt, BarrierInstruction) or (isinstance(stmt, Instruction) and stmt.async_proxy):
        return False
    return byte_count(access.region) in WIDTHS


def requests_of(access: Access, kernel: Kernel) -> Requests:
    """Those of block 0, in the first iterations of each loop. Raises `Error` if an address depends on memory."""
    values, active, moments = _lanes_at(access, kernel)
    never_pairs = access.writes
    if isinstance(access.stmt, LoadMatrix | StoreMatrix):  # eight lanes name the rows of each matrix
        active, never_pairs = active & (np.arange(WARP) < 8 * access.stmt.count), True
    starts, shape = access.region.starts, access.buffer.static_shape
    element = tabulate(starts[0] if len(starts) == 1 else row_major(starts, shape), values)
    itemsize = dtypes.size_of(access.buffer.dtype)
    offsets = np.where(active & (element >= 0) & (element < math.prod(shape)), element * itemsize, IDLE)
    made = (offsets != IDLE).any(axis=1)
    when = {name: np.broadcast_to(value, offsets.shape)[made, 0] for name, value in moments.items()}
    return Requests(offsets[made], when, byte_count(access.region), itemsize, never_pairs)


def _lanes_at(access: Access, kernel: Kernel) -> tuple[dict[Var, Any], Array, dict[str, Array]]:
    """Each variable's values, whether a lane gets to the access, and when. A row is one warp on one iteration."""
    warps = -(-kernel.thread_count // WARP)
    most_iterations = max(2, min(16, int((_MOST_REQUESTS / warps) ** (1 / max(1, len(access.loops))))))
    warp, *iterations = (
        digits.reshape(-1, 1) for digits in np.indices((warps, *[most_iterations] * len(access.loops)))
    )
    thread = warp * WARP + np.arange(WARP)
    active = thread < kernel.thread_count
    values: dict[Var, Any] = dict.fromkeys(find(kernel, Var), _RUN_TIME_SIZE)
    values |= dict.fromkeys(kernel.blocks, 0)
    coordinates = np.unravel_index(thread % kernel.thread_count, kernel.block_shape[::-1])
    values |= dict(zip(kernel.threads[::-1], coordinates, strict=True))
    lets, moments = find(kernel, Let), {"warp": warp}
    for loop, iteration in zip(access.loops, iterations, strict=True):
        _bind(lets, values)
        values[loop.var] = moments[f"{loop.var.name} ="] = tabulate(loop.start, values) + iteration
        active = active & (values[loop.var] < tabulate(loop.stop, values))
    _bind(lets, values)
    for condition in access.conditions:
        with contextlib.suppress(Error):  # a condition on data may hold, so the lane is drawn
            active = active & tabulate(condition, values)
    return values, active, moments


def _bind(lets: list[Let], values: dict[Var, Any]) -> None:
    """Names that read memory are forgotten, so that whatever uses them is unknown too."""
    for let in lets:
        try:
            with np.errstate(all="ignore"):
                values[let.var] = tabulate(let.value, values)
        except Error:
            values.pop(let.var, None)
