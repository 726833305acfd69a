"""A buffer's contents, and the checks on every access: in bounds, aligned, and written before it is read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error, Fault
from workbench.ir.expr import Buffer
from workbench.simulator.lanes import Lanes

MAX_ELEMENTS = 1 << 29


class Memory:
    """Every instance of one buffer, end to end: one for each block if it is shared, for each thread if local."""

    def __init__(
        self, buffer: Buffer, shape: tuple[int, ...], instances: int = 1, contents: Array | None = None
    ) -> None:
        self.buffer, self.shape, self.size = buffer, shape, math.prod(shape)
        if instances * self.size > MAX_ELEMENTS:
            raise Error(
                f"`{buffer.name}` has more than {MAX_ELEMENTS} elements, the simulator's limit.", "a smaller size."
            )
        self.data = np.zeros(instances * self.size, dtypes.to_numpy(buffer.dtype)) if contents is None else contents
        self.written = np.zeros(len(self.data), bool) if contents is None else None
        """Which elements hold a value. None once all do."""
        self.first_byte = 0
        """Where a shared tile starts in its block's shared memory."""

    def extents(self, indices: Sequence[Any]) -> tuple[int, ...]:
        return self.shape if len(indices) == len(self.shape) else (self.size,)

    def outside(self, indices: Sequence[Any]) -> Any:
        """The lanes whose indices are out of range, or None if a quick look shows that there are none."""
        flags = None
        for index, extent in zip(indices, self.extents(indices), strict=True):
            low, high = (index.min(), index.max()) if index.ndim else (index, index)
            if low < 0 or high >= extent:
                beyond = (index < 0) | (index >= extent)
                flags = beyond if flags is None else flags | beyond
        return flags

    def address(self, indices: Sequence[Any], lanes: Lanes, verb: str) -> Any:
        outside = self.outside(indices)
        if outside is not None and (lane := lanes.first(outside)) is not None:
            element = ", ".join(str(lanes.value_at(index, lane)) for index in indices)
            flat = ".flat" * (len(indices) < len(self.shape))
            raise Fault(
                "bounds",
                f"{who(lanes, lane)} {verb} {self.buffer.name}{flat}[{element}], but its shape is {self.shape}.",
                "an `if` that keeps the index in range.",
            )
        terms = [index * np.intp(math.prod(self.extents(indices)[axis + 1 :])) for axis, index in enumerate(indices)]
        address = sum(sorted([*terms, lanes.bases.get(self.buffer, np.intp(0))], key=np.size))
        return address if outside is None else np.where(outside, 0, address)

    def check_alignment(self, address: Any, lanes: Lanes, alignment: int) -> None:
        byte = address % self.size * self.data.itemsize + self.first_byte
        if (lane := lanes.first(byte % alignment != 0)) is not None:
            raise Fault(
                "alignment",
                f"{who(lanes, lane)} accesses {self.element(lanes.value_at(address, lane))} at byte "
                f"{lanes.value_at(byte, lane)}, which must be a multiple of {alignment}.",
            )

    def read(self, address: Any, lanes: Lanes) -> Any:
        if self.written is not None:
            if len(self.written) <= 64 * np.size(address) and self.written.all():
                self.written = None
            elif (lane := lanes.first(~self.written.take(address))) is not None:
                raise Fault(
                    "uninitialized",
                    f"{who(lanes, lane)} reads {self.element(lanes.value_at(address, lane))}, which nothing "
                    "has written.",
                    "writing it first, for instance with T.clear.",
                )
        return self.data.take(address)

    def write(self, address: Any, value: Any, lanes: Lanes) -> None:
        address, value = active_only(lanes, address, value)
        self.data[address] = value
        if self.written is not None:
            self.written[address] = True

    def element(self, address: int) -> str:
        indices = np.unravel_index(address % self.size, self.shape)
        return f"{self.buffer.name}[{', '.join(map(str, indices))}]" if self.shape else f"`{self.buffer.name}`"


def active_only(lanes: Lanes, *arrays: Any) -> Sequence[Array]:
    """The arrays in one shape, without the lanes that are switched off."""
    if lanes.active is None:
        return np.broadcast_arrays(*arrays)
    active, *spread = np.broadcast_arrays(lanes.active, *arrays)
    return [array[active] for array in spread]


def who(lanes: Lanes, lane: tuple[int, ...]) -> str:
    if lanes.block is None:
        return "The program"
    block = lanes.value_at(lanes.block, lane)
    return f"Thread {lanes.value_at(lanes.thread, lane)} of block {block}" if lanes.shape[1] > 1 else f"Block {block}"
