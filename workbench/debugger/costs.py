"""Counts what each statement costs, by watching a simulation."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.analysis.warp_costs import IDLE, WIDTHS, sectors_of_warps, wavefronts_of_warps
from workbench.ir.dtypes import Array
from workbench.ir.expr import Binary, Buffer, Expr, Node, Select, Unary
from workbench.ir.instructions import Instruction, wgmma
from workbench.ir.module import Module
from workbench.ir.operation import Operation
from workbench.ir.rewrite import children, find, statements
from workbench.ir.stmt import Kernel, Stmt
from workbench.ir.support.integers import round_up
from workbench.ir.target import WARP
from workbench.simulator import Observer, Touch
from workbench.simulator.evaluator import Evaluator
from workbench.simulator.lanes import THREAD_AXIS, Lanes


class CostCounter(Observer):
    """`costs` has a counter for each statement, by its `id`. docs/profiling.md lists the names in them."""

    def __init__(self, module: Module) -> None:
        self.costs: dict[int, Counter[str]] = defaultdict(Counter)
        self.arrays: dict[int, dict[Buffer, int]] = defaultdict(dict)
        """For each kernel, the size in bytes of each global array that it touched."""
        self._own = {id(stmt) for stmt in statements(module)}
        self._stmt = Stmt()
        self._kernel: Kernel | None = None
        self._is_peeking = False

    def statement(self, stmt: Stmt, lanes: Lanes, machine: Evaluator) -> None:
        self._kernel = machine.kernel
        if id(stmt) in self._own:  # the statements that define an operation count towards the operation
            self._stmt = stmt
        if isinstance(stmt, Operation) and machine.plan.meaning(stmt) is not None:
            return
        cost = self.costs[id(self._stmt)]
        if isinstance(stmt, Instruction):
            cost[stmt.name] += lanes.count // stmt.together
            cost["tensor_flops"] += lanes.count * _tensor_flops(stmt)
        for expr in _expressions(stmt):
            cost["flops"] += self._flops(expr, lanes, machine)

    def _flops(self, expr: Expr, lanes: Lanes | None, machine: Evaluator) -> int:
        if lanes is None:
            return 0
        match expr:
            case Select(condition, then, otherwise):
                branches = [(then, True), (otherwise, False)]
            case Binary("and" | "or" as op, condition, right):
                branches = [(right, op == "and")]
            case _:
                return _is_flop(expr) * lanes.count + sum(self._flops(e, lanes, machine) for e in _expressions(expr))
        total = self._flops(condition, lanes, machine)
        if any(_is_flop(part) for branch, _ in branches for part in find(branch, Expr)):
            self._is_peeking = True
            chosen = machine.evaluate(condition, lanes)
            self._is_peeking = False
            total += sum(self._flops(branch, lanes.where(chosen == taken), machine) for branch, taken in branches)
        return total

    def access(self, touch: Touch) -> None:
        buffer, size = touch.memory.buffer, touch.memory.data.itemsize
        if self._is_peeking or buffer.scope not in ("global", "shared"):
            return
        is_bulk = getattr(touch.stmt, "async_proxy", False)
        name = getattr(touch.stmt, "name", "")
        if buffer.scope == "shared" and (is_bulk or name.startswith("mbarrier")):  # the records say nothing of these
            return
        cost = self.costs[id(touch.stmt if id(touch.stmt) in self._own else self._stmt)]
        cost[f"{buffer.scope}_bytes"] += touch.lanes.count * size
        if buffer.scope == "global":
            self.arrays[id(self._kernel)][buffer] = touch.memory.size * size
        if self._kernel is None or self._kernel.level != "thread":
            return
        width = size * math.prod(touch.lanes.shape[len(touch.lanes.shape) - touch.operand_axes :])
        if is_bulk or width not in WIDTHS:
            if buffer.scope == "global":
                cost.update(_box_sectors(touch))
            return
        offsets, repeats = _by_warp(touch)
        if buffer.scope == "global":
            unit = "sectors"
            taken, fewest = sectors_of_warps(offsets, width)
        else:
            # A matrix instruction takes its addresses from 8 lanes for each matrix, and never pairs them up.
            is_matrix = name in ("ldmatrix", "stmatrix")
            if is_matrix:
                offsets[:, 8 * getattr(touch.stmt, "count", 0) :] = IDLE
            unit = "wavefronts"
            taken, fewest = wavefronts_of_warps(offsets, width, touch.writes or is_matrix)
        cost[unit] += int(taken.sum()) * repeats
        cost[f"fewest_{unit}"] += int(fewest.sum()) * repeats
        cost[f"{buffer.scope}_requests"] += int(np.count_nonzero(taken)) * repeats


def _expressions(node: Node) -> list[Expr]:
    return [child for child in children(node) if isinstance(child, Expr)]


def _is_flop(expr: Expr) -> bool:
    is_free = isinstance(expr, Unary) and expr.op in ("-", "abs")  # on a GPU, these only modify an operand
    return isinstance(expr, Binary | Unary) and expr.dtype in dtypes.FLOATS and not is_free


def _tensor_flops(instruction: Any) -> int:
    """One thread's share: a multiplication and an addition for each of its sums and each step along k."""
    if instruction.name not in ("mma", "wgmma"):
        return 0
    depth = instruction.shape.depth if instruction.name == "mma" else wgmma.DEPTH
    return int(2 * instruction.c.extents[-1] * depth)


def _offsets(touch: Touch) -> Array:
    """Byte offsets, `IDLE` in lanes that are off, with length 1 along every axis that they do not vary on."""
    active = np.True_ if touch.lanes.active is None else touch.lanes.active
    offsets = np.where(active, touch.byte, IDLE)
    return offsets.reshape((1,) * (len(touch.lanes.shape) - offsets.ndim) + offsets.shape)


def _by_warp(touch: Touch) -> tuple[Array, int]:
    """A row of 32 offsets for each different request, and how many times each is made."""
    shape = touch.lanes.shape[: len(touch.lanes.shape) - touch.operand_axes]
    every = _offsets(touch)
    firsts = np.moveaxis(every.reshape(*every.shape[: len(shape)], -1)[..., 0], THREAD_AXIS, -1)
    threads = shape[THREAD_AXIS]
    offsets = np.full((*firsts.shape[:-1], round_up(threads, WARP)), IDLE)
    offsets[..., :threads] = firsts
    return offsets.reshape(-1, WARP), math.prod(shape) // (threads * math.prod(firsts.shape[:-1]))


def _box_sectors(touch: Touch) -> dict[str, int]:
    """The sectors of a bulk copy such as TMA's, which asks for a whole box in one request."""
    shape, size = touch.lanes.shape, touch.memory.data.itemsize
    boxes = np.broadcast_to(_offsets(touch), shape).reshape(-1, math.prod(shape[len(shape) - touch.operand_axes :]))
    taken, fewest = sectors_of_warps(boxes, size)
    return {"sectors": int(taken.sum()), "fewest_sectors": int(fewest.sum()), "global_requests": int((taken > 0).sum())}
