"""The words in which the compiler, the simulator and a launch all report an overrun or a division by zero."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ir.errors import Error, Fault
from workbench.ir.origin import Span

KEEP_INSIDE = "an `if` that keeps the index in range."


def subscripted(name: str, element: Sequence[object], shape: Sequence[object]) -> str:
    flat = ".flat" if len(element) < len(shape) else ""
    return f"{name}{flat}[{', '.join(map(str, element))}]"


def overrun(verb: str, name: str, element: Sequence[object], shape: Sequence[object], when: str = "") -> str:
    """The rest of a sentence that starts with a thread: "reads x[8], but its shape is (8,)"."""
    extents = ", ".join(map(str, shape)) + ("," if len(shape) == 1 else "")
    return f"{verb} {subscripted(name, element, shape)}{when}, but its shape is ({extents})"


def subject(thread: tuple[int, int] | None) -> str:
    return f"Thread {thread[1]} of block {thread[0]}" if thread else "The program"


def division_by_zero(who: str, division: str, span: Span | None = None) -> Error:
    return Error(f"{who} divides an integer by zero in `{division}`.", "an `if` that tests the divisor first.", span)


def bounds_fault(
    what: str, name: str, element: tuple[int, ...] | None, thread: tuple[int, int] | None, span: Span | None
) -> Fault:
    """`what` is an `overrun`, and `thread` is (block, thread) where there are threads."""
    fault = Fault("bounds", f"{subject(thread)} {what}.", KEEP_INSIDE, span)
    fault.buffer = name
    fault.element = element
    fault.threads = (thread,) if thread else ()
    return fault
