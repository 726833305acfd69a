"""How a check that fails in compiled code becomes an exception in Python.

A program with checks takes one more array, its *fault record*, which starts as zeros. The first check to fail writes
its own number there, and then the block, the thread, the element and the shape. The launch reads that afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.ir.analysis.safety.faults import bounds_fault, division_by_zero, overrun, subject
from workbench.ir.arguments import Argument, Call
from workbench.ir.build import MAX_AXES
from workbench.ir.dtypes import Array
from workbench.ir.expr import Buffer, Const, InBounds, NonZero, RuntimeCheck

RECORD = Buffer("fault", (Const(3 + 2 * MAX_AXES),), "int64")


def with_record(call: Call, checks: Sequence[RuntimeCheck]) -> Call:
    """The call with a fresh record as its last array, if the program has checks."""
    if not checks:
        return call
    record = Argument(np.zeros(RECORD.static_shape, np.int64), "numpy")
    return replace(call, arrays=call.arrays | {RECORD: record}, outputs=call.outputs | {RECORD})


def raise_recorded(record: Array, checks: Sequence[RuntimeCheck], on_gpu: bool) -> None:
    number, block, thread, *numbers = record.view(np.int64).tolist()
    if not number:
        return
    check = checks[number - 1]
    culprit = (block, thread) if on_gpu else None
    if isinstance(check, NonZero):
        raise division_by_zero(subject(culprit), check.division, check.span)
    assert isinstance(check, InBounds)
    element = tuple(numbers[: len(check.element)])
    shape = numbers[len(element) : len(element) + len(check.shape)]
    what = overrun(check.verb, check.name, element, shape)
    raise bounds_fault(what, check.name, element, culprit, check.span)
