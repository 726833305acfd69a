"""Runs the vector unit's instructions: their lanes, the mask, and the rule that an operand starts on a block."""

from __future__ import annotations

from typing import Any

from workbench.ir.errors import Error, Fault
from workbench.ir.expr import Buffer, Expr, Load, Node, Region, Var, row_major
from workbench.ir.rewrite import rewrite
from workbench.ir.vector import (
    BLOCK_BYTES,
    Dma,
    Masked,
    ScalarStore,
    SetMask,
    UnitInstruction,
    Vec,
    block_elements,
    repeat_lanes,
)
from workbench.simulator.evaluator import Evaluator
from workbench.simulator.lanes import Lanes

_STEP = Var("step")
"""How far a lane's element is from the operand's first."""


class VectorUnit:
    def __init__(self, machine: Evaluator) -> None:
        self.machine = machine
        self.mask: SetMask | None = None

    def execute(self, instruction: UnitInstruction, lanes: Lanes) -> None:
        self.machine.counters[instruction.name] += lanes.count
        self.machine.counters["instructions"] += lanes.count
        match instruction:
            case SetMask():
                self.mask = instruction
            case ScalarStore(dst, value):
                self.store(dst.buffer, dst.starts, value, lanes)
            case Dma(dst, src):
                inner = lanes.widened(dst.extents[-1])
                (inner.values[_STEP],) = inner.last_coordinates(1)
                self.stream(dst, Load(src.buffer, self.moving(src.buffer, src.starts, inner)), inner)
            case Masked():
                self.masked(instruction, lanes)

    def masked(self, instruction: Masked, lanes: Lanes) -> None:
        mask, width = self.mask, repeat_lanes(instruction.value.dtype)
        if mask is None:
            raise Fault("uninitialized", f"T.{instruction.name} runs before any mask is set.", "T.set_mask before it.")
        if mask.first + mask.count > width:
            last = mask.first + mask.count - 1
            raise Error(f"The mask enables lane {last}, but a repeat of {instruction.value.dtype} has {width} lanes.")
        inner = lanes.widened(instruction.repeats, mask.count)
        repeat, lane = inner.last_coordinates(2)
        inner.values[_STEP] = repeat * width + mask.first + lane

        def move(node: Node) -> Load | None:
            return Load(node.buffer, self.moving(node.buffer, node.indices, inner)) if isinstance(node, Load) else None

        value = rewrite(instruction.value, move) if isinstance(instruction, Vec) else instruction.value
        self.stream(instruction.dst, value, inner)

    def stream(self, dst: Region, value: Expr, lanes: Lanes) -> None:
        self.store(dst.buffer, self.moving(dst.buffer, dst.starts, lanes), value, lanes)

    def store(self, buffer: Buffer, indices: tuple[Expr, ...], value: Expr, lanes: Lanes) -> None:
        result = self.machine.evaluate(value, lanes)
        self.machine.store(buffer, [self.machine.evaluate(index, lanes) for index in indices], result, lanes)

    def moving(self, buffer: Buffer, first: tuple[Expr, ...], lanes: Lanes) -> tuple[Expr]:
        """Each lane's element of the operand that starts at `first`."""
        start = first[0] if len(first) == 1 else row_major(first, buffer.shape)
        block = block_elements(buffer.dtype)
        address: Any = self.machine.evaluate(start, lanes)
        if buffer.scope == "ub" and (lane := lanes.first(address % block != 0)) is not None:
            raise Fault(
                "alignment",
                f"An operand starts at {buffer.name}[{lanes.value_at(address, lane)}], inside a {BLOCK_BYTES}-byte "
                f"block. In the unified buffer, a {buffer.dtype} address must be a multiple of {block}.",
                "padding the rows, or starting at the block below under a mask.",
            )
        return (start + _STEP,)
