"""The stepper. The browser steps by itself; Python is asked only to run things."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import traitlets

from workbench.backends.cuda import CudaProgram
from workbench.backends.device import require_device
from workbench.backends.nvrtc import Build
from workbench.debugger.inputs import difference, made_up_arguments
from workbench.ir.errors import Error
from workbench.ir.text.printer import Line
from workbench.passes.manager import Record
from workbench.views.stepper import static_html, stepper_data
from workbench.widgets.base import Widget, script

Report = dict[str, Any]
"""A `tone` (busy, good, bad or plain), a `text`, and perhaps an action to `offer`."""


class Runnable(Protocol):
    """What the stepper needs of a `Trace`."""

    records: list[Record]

    @property
    def program(self) -> CudaProgram: ...
    def __getitem__(self, key: int | str) -> Any: ...
    def build(self) -> Build: ...
    def launch(self, *arrays: Any) -> Any: ...


class Stepper(Widget):
    """Every pass of a trace. `selected` is the name of the snapshot on show, and can be set."""

    _esm = script("stepper_widget.js")
    data = traitlets.Dict().tag(sync=True)
    selected = traitlets.Unicode().tag(sync=True)

    def __init__(self, trace: Runnable, selected: str | None = None) -> None:
        self._trace = trace
        try:
            self._cuda = trace.program.lines
        except Error as error:
            self._cuda = [Line(f"// {line}") for line in str(error).splitlines()]
        first_change = next((record for record in trace.records if record.diff), trace.records[0])
        super().__init__(data=stepper_data(trace.records, self._cuda), selected=selected or first_change.name)
        self.on_msg(self._on_request)

    def static_view(self) -> dict[str, str]:
        return {"text/plain": repr(self._trace), "text/html": static_html(self._trace.records, self._cuda)}

    def _on_request(self, _widget: object, request: dict[str, str], _buffers: object) -> None:
        try:
            for report in self._launch() if request["action"] == "launch" else self._simulate(request["snapshot"]):
                self.send(report)
        except Error as error:
            self.send({"tone": "bad", "text": str(error)})
        except BaseException as error:  # the buttons wait for an answer, even after an interrupt
            self.send({"tone": "bad", "text": f"Stopped: {error!r}"})
            raise

    def _simulate(self, name: str) -> Iterator[Report]:
        arguments = made_up_arguments(self._trace.records[0].ir.entry)
        run = self._trace[name].run(*arguments)
        text = f"Simulated `{name}` on random inputs in {run.seconds * 1000:.0f} ms, with no race or bad access."
        if name == self._trace.records[0].name:
            yield {"tone": "good", "text": text}
        else:
            yield from self._compared(text, arguments, "the input program")

    def _launch(self) -> Iterator[Report]:
        try:
            require_device()
        except Error as error:
            yield {"tone": "plain", "text": f"{error.message} {self._build_figures()}", "offer": "simulate"}
            return
        arguments = made_up_arguments(self._trace.records[0].ir.entry)
        yield from self._compared(repr(self._trace.launch(*arguments)), arguments, "the simulator")

    def _build_figures(self) -> str:
        try:
            build = self._trace.build()
        except Error as error:
            return error.message
        return (
            f"The kernel builds: {build.registers} registers a thread, {build.spilled_bytes} bytes spilled, "
            f"{build.shared_bytes:,} bytes of shared memory."
        )

    def _compared(self, text: str, results: list[Any], rival: str) -> Iterator[Report]:
        yield {"tone": "busy", "text": f"{text} Comparing with {rival}…"}
        function = self._trace.records[0].ir.entry
        expected = made_up_arguments(function)
        self._trace[0].run(*expected)
        gap = difference(function, results, expected)
        verdict = f"Largest error against {rival}: {gap.largest:.3g}, on values up to {gap.scale:.3g}."
        yield {"tone": "good" if gap.is_rounding else "bad", "text": f"{text} {verdict}"}
