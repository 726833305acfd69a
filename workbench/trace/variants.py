"""The same program compiled again, where a call needs that: for the sizes of its arrays, or for another GPU."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.backends.device import Device
from workbench.ir.arguments import bind_arguments
from workbench.ir.errors import Error
from workbench.ir.expr import Const
from workbench.ir.module import Module
from workbench.ir.origin import frames_to_caller
from workbench.ir.target import Target
from workbench.passes.manager import Record
from workbench.passes.notes import Approximation

if TYPE_CHECKING:
    from workbench.trace import Trace

_SHAPES_KEPT = 32


class Variants:
    def __init__(self, records: Sequence[Record], compile_again: Callable[[Module], Trace]) -> None:
        self._records, self._compile_again = records, compile_again
        self._by_target: dict[Target, Trace] = {}
        self._by_sizes: dict[tuple[int, ...], Trace | Error] = {}

    def for_call(self, arrays: Sequence[Any]) -> Trace | None:
        """None, unless a pass would have done better had it known the sizes."""
        if not self._wants_sizes:
            return None
        outcome = self._compiled_for(arrays)
        if isinstance(outcome, Error):
            message = f"{outcome.message} So the slower program for all sizes runs instead."
            warnings.warn(message, stacklevel=frames_to_caller())
            return None
        return outcome

    def for_sizes(self, arrays: Sequence[Any]) -> Trace:
        if self._is_edited:
            raise Error("Compiling again would lose the edit.", "specializing first, and editing that trace.")
        outcome = self._compiled_for(arrays)
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def for_device(self, device: Device) -> Trace | None:
        """None, unless the GPU cannot run the target."""
        module = self._records[0].ir
        if device.runs(module.target):
            return None
        if device.target not in self._by_target:
            mismatch, target = f"This {device.name} cannot run {module.target.name} code", device.target.name
            if self._is_edited:
                raise Error(f"{mismatch}, and compiling again would lose the edit.", f"editing a trace for {target}.")
            warnings.warn(f"{mismatch}, so it is compiled again for {target}.", stacklevel=frames_to_caller())
            self._by_target[device.target] = self._compile_again(replace(module, target=device.target))
        return self._by_target[device.target]

    def _compiled_for(self, arrays: Sequence[Any]) -> Trace | Error:
        """A refusal is kept too, so that a loop of calls does not compile every time."""
        from workbench.passes.schedule.run_time_sizes import with_sizes

        module, entry = self._records[0].ir, self._records[-1].ir.entry
        scalars = bind_arguments(entry, arrays).scalars
        sizes = tuple(int(scalars[size]) for size in entry.sizes)
        if sizes not in self._by_sizes:
            if len(self._by_sizes) == _SHAPES_KEPT:
                del self._by_sizes[next(iter(self._by_sizes))]
            values = dict(zip(module.entry.sizes, map(Const, sizes), strict=True))
            try:
                self._by_sizes[sizes] = self._compile_again(with_sizes(module, values))
            except Error as refusal:
                self._by_sizes[sizes] = refusal
        return self._by_sizes[sizes]

    @functools.cached_property
    def _wants_sizes(self) -> bool:
        remarks = (each for record in self._records for each in record.remarks)
        return not self._is_edited and any(isinstance(each, Approximation) for each in remarks)

    @property
    def _is_edited(self) -> bool:
        return any(record.is_edited for record in self._records[1:])
