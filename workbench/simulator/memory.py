"""A buffer's contents, and the checks on every access: in bounds, aligned, and written before it is read."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.analysis.safety.faults import KEEP_INSIDE, overrun
from workbench.ir.dtypes import Array
from workbench.ir.errors import TooLarge
from workbench.ir.expr import Buffer
from workbench.ir.layout import Layout
from workbench.ir.support.integers import unraveled
from workbench.simulator.lanes import Lanes
from workbench.simulator.witness import lane_fault

MAX_ELEMENTS = 1 << 29
_START = np.intp(0)
_SIZE = operator.attrgetter("size")


class Memory:
    """Every instance of one buffer, end to end: one for each block if it is shared, for each thread if local."""

    def __init__(
        self, buffer: Buffer, shape: tuple[int, ...], instances: int = 1, contents: Array | None = None
    ) -> None:
        self.buffer = buffer
        self.shape = shape
        self.size = math.prod(shape)
        if instances * self.size > MAX_ELEMENTS:
            message = f"`{buffer.name}` has more than {MAX_ELEMENTS} elements, the simulator's limit."
            raise TooLarge(message, "a smaller size.")
        self.strides = [np.intp(math.prod(shape[axis:])) for axis in range(1, len(shape))]
        self.data = np.zeros(instances * self.size, dtypes.to_numpy(buffer.dtype)) if contents is None else contents
        self.written = np.zeros(len(self.data), bool) if contents is None else None
        """Which elements hold a value. None once all do."""
        self.first_byte = 0
        """Where a shared tile starts in its block's shared memory."""
        self.is_placed = False
        self.layout: Layout | None = None
        self.marks: Array | None = None
        """For each element, the pending asynchronous operation that uses it. See `pending.py`."""
        self.evicted_by: Buffer | None = None

    def extents(self, indices: Sequence[Any]) -> tuple[int, ...]:
        return self.shape if len(indices) == len(self.shape) else (self.size,)

    def holds(self, corner: Sequence[Any], box: Sequence[int]) -> bool:
        """Whether a box lies wholly inside, in every lane."""
        room = (extent - length + 1 for extent, length in zip(self.extents(corner), box, strict=True))
        return all(map(_all_below, corner, room))

    def address(self, indices: Sequence[Any], lanes: Lanes, verb: str) -> Any:
        outside = check_inside(verb, self.buffer.name, indices, self.shape, lanes)
        terms = [lanes.bases.get(self.buffer, _START), *map(operator.mul, indices[:-1], self.strides), *indices[-1:]]
        terms.sort(key=_SIZE)  # so that only the last sum is as large as the result
        address = functools.reduce(operator.add, terms)
        return address if outside is None else np.where(outside, 0, address)

    def byte(self, address: Any) -> Any:
        """Where elements lie: in the block's shared memory if they are shared, and else in their buffer."""
        element = address % self.size
        return (self.layout.table.take(element) if self.layout else element) * self.data.itemsize + self.first_byte

    def at_byte(self, byte: Any, lanes: Lanes) -> Any:
        """The inverse of `byte`, for the instructions that work out addresses themselves."""
        element = offset = (byte - self.first_byte) // self.data.itemsize
        if self.layout:
            element = _elements(self.layout).take(np.clip(offset, -1, self.layout.size), mode="wrap")
        if (lane := lanes.first((element < 0) | (element >= self.size))) is not None:
            at, name = lanes.value_at(offset, lane), self.buffer.name
            what = f"reaches offset {at} of `{name}`, where it has no element"
            raise lane_fault("bounds", lanes, lane, what, "checking the box, or the descriptor.", name, (at,))
        return np.clip(element, 0, self.size - 1) + lanes.bases[self.buffer]

    def aliases(self, other: Memory, address: Any, lanes: Lanes) -> Iterator[tuple[Any, Lanes]]:
        """The elements of this tile that share bytes with those at `address` of another, and the lanes with one."""
        mine, theirs = self.data.itemsize, other.data.itemsize
        gap = other.first_byte - self.first_byte
        if not (self.is_placed and other.is_placed and -other.size * theirs < gap < self.size * mine):
            return
        for part in range(0, theirs, mine):
            element = (other.byte(address) + part - self.first_byte) // mine
            if sharing := lanes.where((element >= 0) & (element < self.size)):
                yield np.clip(element, 0, self.size - 1) + lanes.slot * self.size, sharing

    def evict(self, address: Any, lanes: Lanes, by: Buffer) -> None:
        if self.written is None:
            self.written = np.ones(len(self.data), bool)
        self.written[active_only(lanes, address)[0]] = False
        self.evicted_by = by

    def check_alignment(self, address: Any, lanes: Lanes, alignment: int) -> None:
        if alignment <= self.data.itemsize and not self.first_byte % alignment:
            return
        byte = self.byte(address)
        if (lane := lanes.first(byte % alignment != 0)) is not None:
            at = lanes.value_at(address, lane)
            what = f"accesses {self.element(at)} at byte {lanes.value_at(byte, lane)}"
            what += f", which must be a multiple of {alignment}"
            raise lane_fault("alignment", lanes, lane, what, "", self.buffer.name, self.indices(at))

    def check_written(self, address: Any, lanes: Lanes) -> None:
        if self.written is None:
            return
        is_cheap_to_count = len(self.written) <= 64 * address.size
        if is_cheap_to_count and np.count_nonzero(self.written) == len(self.written):
            self.written = None
        elif (lane := lanes.first(~self.written.take(address))) is not None:
            at = lanes.value_at(address, lane)
            what = f"reads {self.element(at)}, which nothing has written"
            hint = "writing it first, for instance with T.clear."
            if self.evicted_by:
                what += f" since `{self.evicted_by.name}` took its bytes"
                hint = "offsets that overlap only for tiles that are never needed at once."
            raise lane_fault("uninitialized", lanes, lane, what, hint, self.buffer.name, self.indices(at))

    def write(self, address: Any, value: Any, lanes: Lanes) -> None:
        if lanes.active is not None or np.shape(value) not in ((), address.shape):
            address, value = active_only(lanes, address, value)
        self.data[address] = value
        if self.written is not None:
            self.written[address] = True

    def indices(self, address: int) -> tuple[int, ...]:
        return unraveled(address % self.size, self.shape)

    def element(self, address: int) -> str:
        return f"{self.buffer.name}{list(self.indices(address))}" if self.shape else f"`{self.buffer.name}`"


def check_inside(verb: str, name: str, indices: Sequence[Any], shape: tuple[int, ...], lanes: Lanes) -> Any:
    """Raises if an active lane is out of bounds. Returns the inactive lanes that are, or None."""
    outside = out_of_bounds(indices, shape)
    if outside is not None and (lane := lanes.first(outside)) is not None:
        element = tuple(lanes.value_at(index, lane) for index in indices)
        raise lane_fault("bounds", lanes, lane, overrun(verb, name, element, shape), KEEP_INSIDE, name, element)
    return outside


def out_of_bounds(indices: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """The lanes whose indices are out of range, or None if a quick look shows that there are none."""
    flags = None
    for index, extent in zip(indices, shape if len(indices) == len(shape) else (math.prod(shape),), strict=True):
        if not _all_below(index, extent):
            beyond = (index < 0) | (index >= extent)
            flags = beyond if flags is None else flags | beyond
    return flags


@functools.lru_cache(16)
def _elements(layout: Layout) -> Array:
    """The element at each offset, or -1. One more -1 follows, for the offsets outside."""
    elements = np.full(layout.size + 1, -1)
    elements[layout.table.ravel()] = np.arange(layout.table.size)
    return elements


def active_only(lanes: Lanes, *arrays: Any) -> Sequence[Array]:
    """The arrays in one shape, without the lanes that are switched off."""
    if lanes.active is None:
        return _in_one_shape(arrays)
    active, *spread = _in_one_shape((lanes.active, *arrays))
    return [array[active] for array in spread]


def _in_one_shape(arrays: Sequence[Any]) -> list[Array]:
    """Like `np.broadcast_arrays`, which takes longer than all the rest of a small store."""
    shape = np.broadcast(*arrays).shape
    return [array if array.shape == shape else np.broadcast_to(array, shape) for array in map(np.asarray, arrays)]


def _all_below(index: Any, extent: int) -> bool:
    """Whether `0 <= index < extent` everywhere. A negative index is huge as unsigned, so one search checks both."""
    if not index.ndim:
        return 0 <= int(index) < extent
    unsigned = index.view(np.uint32 if index.itemsize == 4 else np.uint64)
    return bool(unsigned.item(unsigned.argmax()) < extent)
