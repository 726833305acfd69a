"""Finds the faults that lowering hides.

Two iterations that update one element are a race. Once they have been given to threads, they may run one after the
other on the same thread, or have a barrier between them. The lowered program then has no race left, only a result that
depends on the layout. So where the compiler could not rule such a race out, the program first runs as it was written.

The same goes for a column past its row, which is just another element once the array is flat, unless it has a check.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.ir.analysis.races import between_blocks, between_iterations, between_threads
from workbench.ir.analysis.safety.doubts import doubts
from workbench.ir.arguments import bind_arguments
from workbench.ir.arith.bounds import ranges_of
from workbench.ir.errors import Error, Fault
from workbench.ir.module import Module
from workbench.ir.rewrite import find
from workbench.ir.stmt import Kernel, Parallel
from workbench.simulator.observer import Observer
from workbench.simulator.run import run_kernels


def needs_screening(module: Module, gets_checks: bool) -> bool:
    """Whether only the data can tell if it has a race, or an access outside an array that no later pass checks."""
    if not gets_checks and any(doubts(module.entry)):
        return True
    kernels = [stmt for stmt in module.entry.body if isinstance(stmt, Kernel)]
    ranges = ranges_of(module.entry) if kernels else {}
    return any(
        any(between_threads(kernel, ranges))
        or any(any(between_iterations(loop, ranges)) for loop in find(kernel, Parallel))
        or (kernel.level == "tile" and any(between_blocks(kernel, ranges)))
        for kernel in kernels
    )


def screen(module: Module, arguments: Sequence[Any], observer: Observer | None = None) -> None:
    """Raises the race or the bounds fault that the module has on these arguments, if any. It changes none of them."""
    call = bind_arguments(module.entry, arguments)
    arrays = {buffer: argument.read() for buffer, argument in call.arrays.items()}
    arrays |= {buffer: arrays[buffer].copy() for buffer in call.outputs}
    by_parameter = dict(zip(module.entry.params, arguments, strict=True)) | arrays
    try:
        run_kernels(module, list(by_parameter.values()), observer, on_scratch=True)
    except Error as error:
        if isinstance(error, Fault) and error.kind in ("race", "bounds"):  # the real run finds the other kinds
            raise
