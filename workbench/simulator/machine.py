"""The interpreter: what each expression and statement means, for all lanes at once."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arguments import bind_arguments
from workbench.ir.directives import Directive
from workbench.ir.effects import written_buffers
from workbench.ir.errors import Error
from workbench.ir.expr import Binary, Buffer, Cast, Const, Expr, Load, Select, Unary, Var
from workbench.ir.functions import BINARY, UNARY
from workbench.ir.instructions import SyncThreads
from workbench.ir.module import Module
from workbench.ir.operation import Operation
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Let, Parallel, Pragma, Schedule, Stmt, Store
from workbench.simulator import races
from workbench.simulator.lanes import BLOCK_AXIS, THREAD_AXIS, Lanes
from workbench.simulator.memory import Memory, active_only, who
from workbench.simulator.observer import Observer, Touch
from workbench.simulator.operations import converged, perform
from workbench.simulator.plan import Plan


@dataclass(frozen=True)
class Run:
    """What a simulation did. `counters` has the elements loaded and stored in each scope, and each operation's uses."""

    counters: dict[str, int]
    seconds: float
    stdout: str = field(default="", repr=False)


BlockChoice = Callable[[Kernel, tuple[int, ...]], Sequence[int] | None]
"""From a kernel and its grid, the numbers of the blocks to run (x varies fastest), or None for all."""


def simulate(
    module: Module, arguments: Sequence[Any], observer: Observer | None = None, blocks: BlockChoice | None = None
) -> Run:
    """Runs a module with every check on. Outputs are written in place, and only if the whole run succeeds."""
    started = time.perf_counter()
    call = bind_arguments(module.entry, arguments)
    sizes = {var: int(value) for var, value in call.scalars.items() if var.dtype == "int32"}
    machine = Machine(Plan(module.entry, sizes, in_order=bool(observer and observer.in_order)), observer, blocks)
    for buffer, argument in call.arrays.items():
        contents = argument.read().flatten() if buffer in call.outputs else argument.read().ravel()
        machine.memory[buffer] = Memory(buffer, call.shape_of(buffer), contents=contents)
    with np.errstate(all="ignore"):
        machine.run(module.entry.body, Lanes(values=dict(call.scalars)))
    for buffer in call.outputs:
        call.arrays[buffer].write(machine.memory[buffer].data.reshape(call.shape_of(buffer)))
    return Run(dict(machine.counters), time.perf_counter() - started)


class Machine:
    def __init__(self, plan: Plan, observer: Observer | None = None, blocks: BlockChoice | None = None) -> None:
        self.plan, self.observer, self.chosen_blocks = plan, observer, blocks
        self.memory: dict[Buffer, Memory] = {}
        self.counters: Counter[str] = Counter()
        self.kernel: Kernel | None = None
        self.shadows: dict[Buffer, races.Shadow] = {}
        self.epochs = np.zeros(1, np.int64)
        """The number of barriers that each running block has passed."""
        self.stmt = Stmt()

    # ---- Expressions

    def evaluate(self, expr: Expr, lanes: Lanes) -> Any:
        match expr:
            case Var():
                return lanes.values[expr]
            case Const(value, dtype):
                return dtypes.to_numpy(dtype).type(value)
            case Binary("and" | "or" as op, left, right):
                first = self.evaluate(left, lanes)
                undecided = lanes.where(first if op == "and" else ~first)
                return first if undecided is None else BINARY[op](first, self.evaluate(right, undecided))
            case Binary(op, left, right):
                a, b = self.evaluate(left, lanes), self.evaluate(right, lanes)
                if op in ("//", "%") and not b.all() and (lane := lanes.first(b == 0)) is not None:
                    raise Error(f"{who(lanes, lane)} divides an integer by zero in `{expr}`.")
                return BINARY[op](a, b)
            case Load(buffer, indices):
                return self.load(buffer, [self.evaluate(index, lanes) for index in indices], lanes)
            case Unary(op, operand):
                return UNARY[op](self.evaluate(operand, lanes))
            case Cast(value, dtype):
                return self.evaluate(value, lanes).astype(dtypes.to_numpy(dtype))
            case Select(condition, then, otherwise):
                chosen = self.evaluate(condition, lanes)
                sides = [(then, lanes.where(chosen)), (otherwise, lanes.where(~chosen))]
                values = [self.evaluate(branch, taking) for branch, taking in sides if taking]
                return values[0] if len(values) == 1 else np.where(chosen, *values)
        raise TypeError(f"Cannot evaluate {expr!r}")

    # ---- Memory

    def load(self, buffer: Buffer, indices: list[Any], lanes: Lanes, operand_axes: int = 0) -> Any:
        memory = self.memory[buffer]
        address = memory.address(indices, lanes, "reads")
        if shadow := self.shadows.get(buffer):
            shadow.read(address, self.identity(lanes), lanes, self.stmt)
        self.counters[f"{buffer.scope}_loads"] += lanes.count
        values = memory.read(address, lanes)
        if self.observer:
            self.observer.access(Touch(self.stmt, memory, address, values, lanes, False, operand_axes))
        return values

    def store(self, buffer: Buffer, indices: list[Any], value: Any, lanes: Lanes, operand_axes: int = 0) -> None:
        memory = self.memory[buffer]
        address = memory.address(indices, lanes, "writes")
        memory.write(address, value, lanes)
        if shadow := self.shadows.get(buffer):
            shadow.write(address, value, self.identity(lanes), lanes, self.stmt)
        self.counters[f"{buffer.scope}_stores"] += lanes.count
        if self.observer:
            self.observer.access(Touch(self.stmt, memory, address, value, lanes, True, operand_axes))

    def identity(self, lanes: Lanes) -> Any:
        """Under implicit barriers a block's threads cannot race with each other, so they count as one."""
        explicit = self.kernel is not None and self.kernel.barriers == "explicit"
        return races.identity(lanes.block, self.epochs.reshape(lanes.block.shape), lanes.thread if explicit else 0)

    def allocate(self, alloc: Alloc, lanes: Lanes) -> None:
        buffer = alloc.buffer
        shape = tuple(int(self.evaluate(extent, lanes)) for extent in buffer.shape)
        own_axes = {"global": 0, "local": len(lanes.shape)}.get(buffer.scope, BLOCK_AXIS + 1)
        owners = lanes.shape[:own_axes] + (1,) * (len(lanes.shape) - own_axes)
        memory = self.memory[buffer] = Memory(buffer, shape, math.prod(owners))
        memory.first_byte = alloc.offset or 0
        lanes.bases[buffer] = np.arange(math.prod(owners)).reshape(owners) * memory.size
        if buffer.scope == "shared" and self.kernel and self.kernel.barriers == "explicit":
            # A tile allocated in a loop is the same memory on every trip, so its history carries over.
            self.shadows.setdefault(buffer, races.Shadow(memory)).memory = memory

    # ---- Statements

    def run(self, body: Body, lanes: Lanes | None) -> None:
        if lanes is None:
            return
        for stmt in body:
            self.stmt = stmt
            try:
                if self.observer:
                    self.observer.statement(stmt, lanes, self)
                self.execute(stmt, lanes)
            except Error as error:
                error.locate(stmt.span)
                raise

    def execute(self, stmt: Stmt, lanes: Lanes) -> None:
        match stmt:
            case Store(buffer, indices, value):
                result = self.evaluate(value, lanes)
                self.store(buffer, [self.evaluate(index, lanes) for index in indices], result, lanes)
            case Let(var, value):
                lanes.values[var] = self.evaluate(value, lanes)
            case If(condition, body, otherwise):
                chosen = self.evaluate(condition, lanes)
                self.run(body, lanes.where(chosen))
                self.run(otherwise, lanes.where(~chosen) if otherwise else None)
            case For():
                self.loop(stmt, lanes)
            case Parallel(indices, extents, body):
                inner = lanes.as_block().widened(*extents)
                inner.values.update(zip(indices, inner.last_coordinates(len(extents)), strict=True))
                self.run(body, inner)
            case Alloc():
                self.allocate(stmt, lanes)
            case Kernel():
                self.launch(stmt, lanes)
            case Schedule(body) | Pragma(_, body):
                self.run(body, lanes)
            case Directive():
                pass
            case SyncThreads():
                self.barrier(lanes)
            case Operation() if (meaning := self.plan.meaning(stmt)) is not None:
                self.run(meaning, lanes)
            case Operation():
                perform(self, stmt, lanes)

    def loop(self, loop: For, lanes: Lanes) -> None:
        start, stop = self.evaluate(loop.start, lanes), self.evaluate(loop.stop, lanes)
        starts, stops = active_only(lanes, start, stop)
        trips = np.arange(starts.min(), stops.max(), dtype=dtypes.to_numpy(loop.var.dtype))
        uniform = np.ndim(start) == np.ndim(stop) == 0
        if len(trips) > 1 and self.plan.runs_together(loop, self.kernel):
            batch = self.plan.batch(loop.body, math.prod(lanes.shape), self.kernel)
            for first in range(0, len(trips), batch):
                inner = lanes.widened(len(trips[first : first + batch]))
                index = inner.values[loop.var] = inner.last_coordinates(1)[0] + trips[first]
                inside = np.True_ if uniform else (start[..., None] <= index) & (index < stop[..., None])
                self.run(loop.body, inner.where(inside))
        else:
            for index in trips:
                lanes.values[loop.var] = index
                self.run(loop.body, lanes if uniform else lanes.where((start <= index) & (index < stop)))

    def launch(self, kernel: Kernel, host: Lanes) -> None:
        grid = [int(self.evaluate(extent, host)) for extent in kernel.grid]
        count = math.prod(max(0, extent) for extent in grid)
        if count > races.MAX_BLOCKS:
            raise Error(f"{count} blocks are past the simulator's limit of {races.MAX_BLOCKS}.", "a smaller size.")
        outputs = [buffer for buffer in written_buffers(kernel.body) if buffer.scope == "global"]
        self.kernel, across_blocks = kernel, {buffer: races.Shadow(self.memory[buffer]) for buffer in outputs}
        batch = self.plan.batch(kernel.body, kernel.thread_count, kernel)
        chosen = self.chosen_blocks(kernel, tuple(grid)) if self.chosen_blocks else None
        blocks = range(count) if chosen is None else sorted(set(chosen))
        if blocks and not 0 <= blocks[0] <= blocks[-1] < count:
            raise Error(f"This grid has no block {blocks[0] if blocks[0] < 0 else blocks[-1]}.", f"0 to {count - 1}.")
        for first in range(0, len(blocks), batch):
            numbers = np.array(blocks[first : first + batch], np.int32)
            lanes = host.widened(len(numbers), kernel.thread_count)
            lanes.block, lanes.thread = numbers[:, None], lanes.last_coordinates(1)[0]
            lanes.values.update(zip(kernel.blocks, _digits(lanes.block, grid), strict=True))
            lanes.values.update(zip(kernel.threads, _digits(lanes.thread, kernel.block_shape), strict=True))
            self.shadows, self.epochs = dict(across_blocks), np.zeros(lanes.shape[BLOCK_AXIS], np.int64)
            self.run(kernel.body, lanes)
            if self.observer:
                self.observer.progress(kernel, first + len(numbers), len(blocks))
        self.kernel, self.shadows = None, {}

    def barrier(self, lanes: Lanes) -> None:
        arrived = converged(lanes, lanes.shape[THREAD_AXIS], "barrier")
        self.epochs = self.epochs + arrived.ravel()
        self.counters["barriers"] += int(arrived.sum())
        if self.epochs.max() >= races.MAX_EPOCHS:
            raise Error(
                f"A block passed {races.MAX_EPOCHS} barriers, which is the simulator's limit.", "a smaller size."
            )
        for buffer, shadow in self.shadows.items():
            if buffer.scope == "shared" and lanes.active is None:
                shadow.forget()
        if self.observer:
            self.observer.barrier(self.stmt, lanes)


def _digits(number: Any, extents: Sequence[int]) -> list[Any]:
    """x varies fastest."""
    return [number // math.prod(extents[:axis]) % extent for axis, extent in enumerate(extents)]
