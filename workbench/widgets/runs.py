"""What the stepper's buttons run."""

from __future__ import annotations

from typing import Any

from workbench.backends.device import require_device
from workbench.debugger.inputs import difference, made_up_arguments
from workbench.debugger.progress import Progress
from workbench.debugger.traced import Traced, language_of
from workbench.ir.errors import Error

Report = dict[str, Any]
"""A `tone` (busy, good, bad or plain), a `text`, and perhaps an action to `offer`."""


def simulate(trace: Traced, name: str, progress: Progress) -> Report:
    arguments = made_up_arguments(trace.records[0].ir.entry)
    run = trace[name].run(*arguments)
    text = f"Simulated `{name}` on random inputs in {run.seconds * 1000:.0f} ms, with no race or bad access."
    if name == trace.records[0].name:
        return {"tone": "good", "text": text}
    return _compared(trace, text, arguments, "the input program", progress)


def launch(trace: Traced, progress: Progress) -> Report:
    try:
        if language_of(trace) == "CUDA":
            require_device()
    except Error as error:
        return {"tone": "plain", "text": f"{error.message} {_build_figures(trace)}", "offer": "simulate"}
    arguments = made_up_arguments(trace.records[0].ir.entry)
    return _compared(trace, repr(trace.launch(*arguments)), arguments, "the simulator", progress)


def _build_figures(trace: Traced) -> str:
    try:
        build = trace.build()
    except Error as error:
        return error.message
    return (
        f"The kernel builds: {build.registers} registers a thread, {build.spilled_bytes} bytes spilled, "
        f"{build.shared_bytes:,} bytes of shared memory."
    )


def _compared(trace: Traced, text: str, results: list[Any], rival: str, progress: Progress) -> Report:
    progress.begin(f"{text} Comparing with {rival}")
    function = trace.records[0].ir.entry
    expected = made_up_arguments(function)
    trace[0].run(*expected)
    gap = difference(function, results, expected)
    verdict = f"Largest error against {rival}: {gap.largest:.3g}, on values up to {gap.scale:.3g}."
    return {"tone": "good" if gap.is_rounding else "bad", "text": f"{text} {verdict}"}
