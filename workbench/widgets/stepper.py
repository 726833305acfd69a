"""The stepper. The browser steps by itself; Python is asked only to run things, and for parts of a large trace."""

from __future__ import annotations

import html
import threading
from collections.abc import Callable
from typing import Any

import traitlets

from workbench.debugger.editing import line_at_fault
from workbench.debugger.progress import Progress, Stopped
from workbench.debugger.traced import Traced, failure_text
from workbench.debugger.verdict import Verdict
from workbench.debugger.verification import verify_trace
from workbench.ir.errors import Error
from workbench.views.static import static_html
from workbench.views.stepper import Page, in_one_line
from workbench.widgets import runs
from workbench.widgets.base import Answer, Message, Widget, answering_failures
from workbench.widgets.bundle import widget_script
from workbench.widgets.runs import Report
from workbench.widgets.saved import saved_html


class Stepper(Widget):
    """Every pass of a trace. `selected` is the name of the snapshot on show, and can be set.

    After an edit, `trace` is the new trace.
    """

    _esm = widget_script("stepper/stepper_widget.js")
    data = traitlets.Dict().tag(sync=True)
    selected = traitlets.Unicode().tag(sync=True)
    verdict = traitlets.Dict().tag(sync=True)
    job: threading.Thread | None = None
    _progress: Progress | None = None

    def __init__(self, trace: Traced, selected: str | None = None) -> None:
        self._page = Page(trace)
        self._before_edits: list[Traced] = []
        super().__init__(data=self._opening(), selected=selected or self._page.first_change)

    @property
    def trace(self) -> Traced:
        return self._page.trace

    def show_verdict(self, verdict: Verdict) -> None:
        """Puts its marks on the list of passes, and turns to the first bad one."""
        self.verdict = runs.verdict_report(verdict)
        self.data = self._opening() | {"report": self.verdict}

    def close(self) -> None:
        """Stops whatever it is running, and frees it. Displaying it opens it again."""
        self._stop()
        super().close()

    def static_view(self) -> dict[str, str]:
        report = self.verdict or runs.stop_report(self.trace)
        said = f"{report['text']}\n{report['details']}" if report else ""
        heading = f"<pre>{html.escape(said)}</pre>" if said else ""
        return {
            "text/plain": said or repr(self.trace),
            "text/html": heading + static_html(self.trace, self._page.is_small),
        }

    def _opening(self) -> dict[str, Any]:
        return self._page.opening() | {"report": runs.stop_report(self.trace), "isEdited": bool(self._before_edits)}

    def _serve(self, request: Message, answer: Answer) -> None:
        match request:
            case {"action": "fetch", "part": part, "have": have, "arguments": arguments}:
                answer(self._page.fetch(part, have, arguments))
            case {"action": "verify"}:
                self._start(self._verify, answer)
            case {"action": "resume", "snapshot": name, "text": text}:
                answer(self._resume(name, text))
            case {"action": "undo"} if self._before_edits:
                self._show(self._before_edits.pop())
            case {"action": "save"}:
                answer({"html": saved_html(self.trace, self.verdict or None)})
            case {"action": "simulate", "snapshot": name}:
                self._start(lambda progress: runs.simulate(self.trace, name, progress), answer)
            case {"action": "launch"}:
                self._start(lambda progress: runs.launch(self.trace, progress), answer)
            case {"action": "stop"}:
                self._stop()
                answer({})

    def _verify(self, progress: Progress) -> Report:
        report = runs.verdict_report(verify_trace(self.trace, progress=progress))
        progress.tick()  # which raises if an edit has replaced the trace meanwhile
        self.verdict = report
        return report

    def _resume(self, name: str, text: str) -> Report:
        try:
            resumed = self.trace.resume(name, text)
        except Exception as error:
            record = next(record for record in self.trace.records if record.name == name)
            mistake = in_one_line(error) if isinstance(error, Error) else failure_text(error)
            return {"mistake": mistake, "line": line_at_fault(error, record, text)}
        self._before_edits.append(self.trace)
        self._show(resumed)
        return {}

    def _show(self, trace: Traced) -> None:
        self._stop()
        self._page = Page(trace)
        with self.hold_sync():
            self.verdict = {}
            self.data = self._opening()

    def _stop(self) -> None:
        if self._progress:
            self._progress.stop()

    def _start(self, work: Callable[[Progress], Report], answer: Answer) -> None:
        """Works in a thread, so that the notebook stays usable and the Stop button is heard."""
        self._stop()
        progress = Progress(lambda text, part: answer({"tone": "busy", "text": text, "fraction": part}))
        self._progress = progress

        def run() -> None:
            with answering_failures(answer):
                try:
                    answer(work(progress))
                except Stopped:
                    answer({"tone": "plain", "text": "Stopped."})

        self.job = threading.Thread(target=run, daemon=True)
        self.job.start()
