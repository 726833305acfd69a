"""Runs a tile operator or an instruction: reads its regions, applies its NumPy reference, writes the result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.dtypes import Array
from workbench.ir.errors import Fault
from workbench.ir.expr import Region
from workbench.ir.instructions import Instruction
from workbench.ir.operation import Mask, Operation, TileOperation, arguments_of
from workbench.simulator.lanes import BLOCK_AXIS, THREAD_AXIS, Lanes

if TYPE_CHECKING:
    from workbench.simulator.machine import Machine


def perform(machine: Machine, operation: Operation, lanes: Lanes) -> None:
    if isinstance(operation, TileOperation):
        lanes = lanes.as_block()
    together = operation.together if isinstance(operation, Instruction) else 1
    if together > 1:
        converged(lanes, together, f"T.{operation.name}")
    machine.counters[operation.name] += lanes.count // together

    inputs, outputs = [], []
    for spec in arguments_of(type(operation)):
        value = getattr(operation, spec.name)
        if "scalar" in spec.metadata:
            inputs.append(machine.evaluate(value, lanes))
        elif mask := spec.metadata.get("mask"):
            place = _Place(machine, operation, value, lanes)
            inputs += [place.read()] if Mask.READ in mask else []
            outputs += [place] if Mask.WRITE in mask else []

    if together == 1:
        result = operation.reference(*inputs)
    else:
        grouped = [_by_group(np.broadcast_to(each, lanes.shape + each.shape[-1:]), together) for each in inputs]
        result = _by_thread(operation.reference(*grouped))
    for place, value in zip(outputs, result if len(outputs) > 1 else [result], strict=True):
        place.write(value)


class _Place:
    """A region, with a lane for each of its elements."""

    def __init__(self, machine: Machine, operation: Operation, region: Region, lanes: Lanes) -> None:
        self.machine, self.buffer, self.axes = machine, region.buffer, len(region.shape)
        memory = machine.memory[region.buffer]
        starts = [machine.evaluate(start, lanes) for start in region.starts]
        if isinstance(operation, Instruction):
            first = memory.address(starts, lanes, "accesses")
            memory.check_alignment(first, lanes, operation.alignment(region))
        self.lanes = lanes.widened(*region.shape)
        offsets = iter(self.lanes.last_coordinates(len(region.shape)))
        new_axes = (..., *(None,) * len(region.shape))
        self.indices = [
            start[new_axes] + next(offsets) if extent > 1 else start[new_axes] if start.ndim else start
            for start, extent in zip(starts, region.extents, strict=True)
        ]
        self.outside = memory.outside(self.indices) if isinstance(operation, TileOperation) else None
        self.inside = self.lanes if self.outside is None else self.lanes.where(~self.outside)

    def read(self) -> Any:
        zero = np.zeros((), dtypes.to_numpy(self.buffer.dtype))
        values = self.machine.load(self.buffer, self.indices, self.inside, self.axes) if self.inside else zero
        return (
            values if self.outside is None else np.broadcast_to(np.where(self.outside, zero, values), self.lanes.shape)
        )

    def write(self, values: Any) -> None:
        if self.inside:
            values = np.asarray(values).astype(dtypes.to_numpy(self.buffer.dtype), copy=False)
            self.machine.store(self.buffer, self.indices, values, self.inside, self.axes)


def _by_group(values: Array, size: int) -> Array:
    """(block, thread, ..., element) to (block, ..., group, thread in group, element)."""
    threads_last = np.moveaxis(values, THREAD_AXIS, -2)
    return threads_last.reshape(*threads_last.shape[:-2], -1, size, values.shape[-1])


def _by_thread(values: Array) -> Array:
    return np.moveaxis(values.reshape(*values.shape[:-3], -1, values.shape[-1]), -2, THREAD_AXIS)


def converged(lanes: Lanes, size: int, what: str) -> Array:
    """Which groups of `size` consecutive threads are here. It is a fault if only a part of one is."""
    if lanes.shape[THREAD_AXIS] % size:
        raise Fault(
            "barrier", f"{what} needs whole groups of {size} threads, but a block has {lanes.shape[THREAD_AXIS]}."
        )
    active = np.broadcast_to(True if lanes.active is None else lanes.active, lanes.shape)
    groups = _by_group(active[..., None], size)[..., 0]
    here = np.asarray(groups.any(axis=-1))
    if (split := here & ~groups.all(axis=-1)).any():
        at = tuple(np.argwhere(split)[0])
        missing = np.flatnonzero(~groups[at]) + at[-1] * size
        raise Fault(
            "barrier",
            f"In block {lanes.block.ravel()[at[BLOCK_AXIS]]}, {len(missing)} of {size} threads never reach "
            f"this {what}: "
            f"the first is {missing[0]} and the last is {missing[-1]}. On a GPU the others may hang.",
            "moving it out of the branch or loop that depends on the thread.",
        )
    return here
