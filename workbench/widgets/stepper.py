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
from workbench.ir.errors import Error
from workbench.views.static import static_html
from workbench.views.stepper import Page
from workbench.widgets import runs
from workbench.widgets.base import Widget, script
from workbench.widgets.runs import Report
from workbench.widgets.saved import saved_html


class Stepper(Widget):
    """Every pass of a trace. `selected` is the name of the snapshot on show, and can be set.

    After an edit, `trace` is the new trace.
    """

    _esm = script("stepper_widget.js")
    data = traitlets.Dict().tag(sync=True)
    selected = traitlets.Unicode().tag(sync=True)

    def __init__(self, trace: Traced, selected: str | None = None) -> None:
        self._page, self._before_edits = Page(trace), list[Traced]()
        self._verdict: Report | None = None
        self._progress: Progress | None = None
        self.job: threading.Thread | None = None
        super().__init__(data=self._opening(), selected=selected or self._page.first_change)
        self.on_msg(self._on_request)

    @property
    def trace(self) -> Traced:
        return self._page.trace

    def show_verdict(self, verdict: Verdict) -> None:
        """Puts its marks on the list of passes, and turns to the first bad one."""
        self._verdict = runs.verdict_report(verdict)
        self.data = self._opening()

    def static_view(self) -> dict[str, str]:
        report = self._verdict or runs.stop_report(self.trace)
        said = f"{report['text']}\n{report['details']}" if report else ""
        heading = f"<pre>{html.escape(said)}</pre>" if said else ""
        return {
            "text/plain": said or repr(self.trace),
            "text/html": heading + static_html(self.trace, self._page.is_small),
        }

    def _opening(self) -> dict[str, Any]:
        report = self._verdict or runs.stop_report(self.trace)
        return self._page.opening() | {"report": report, "isEdited": bool(self._before_edits)}

    def _on_request(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        def answer(message: dict[str, Any]) -> None:
            self.send(message | {"id": request.get("id")})

        try:
            self._serve(request, answer)
        except BaseException as error:  # the browser waits for an answer, even after an interrupt
            text = f"Stopped: {error!r}"
            answer({"tone": "bad", "text": text, "mistake": text, "value": {"refused": text}})
            raise

    def _serve(self, request: dict[str, Any], answer: Callable[[Report], None]) -> None:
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
                answer({"html": saved_html(self.trace, self._verdict)})
            case {"action": "simulate", "snapshot": name}:
                self._start(lambda progress: runs.simulate(self.trace, name, progress), answer)
            case {"action": "launch"}:
                self._start(lambda progress: runs.launch(self.trace, progress), answer)
            case {"action": "stop"} if self._progress:
                self._progress.stop()

    def _verify(self, progress: Progress) -> Report:
        self._verdict = runs.verify(self.trace, progress)
        return self._verdict

    def _resume(self, name: str, text: str) -> Report:
        try:
            resumed = self.trace.resume(name, text)
        except Exception as error:
            record = next(record for record in self.trace.records if record.name == name)
            mistake = (
                f"{error.message} Try: {error.hint}".removesuffix(" Try: ")
                if isinstance(error, Error)
                else failure_text(error)
            )
            return {"mistake": mistake, "line": line_at_fault(error, record, text)}
        self._before_edits.append(self.trace)
        self._show(resumed)
        return {}

    def _show(self, trace: Traced) -> None:
        if self._progress:
            self._progress.stop()
        self._page, self._verdict = Page(trace), None
        self.data = self._opening()

    def _start(self, work: Callable[[Progress], Report], answer: Callable[[Report], None]) -> None:
        """Works in a thread, so that the notebook stays usable and the Stop button is heard."""
        if self._progress:
            self._progress.stop()
        progress = self._progress = Progress(
            lambda text, part: answer({"tone": "busy", "text": text, "fraction": part})
        )

        def run() -> None:
            try:
                answer(work(progress))
            except Stopped:
                answer({"tone": "plain", "text": "Stopped."})
            except Error as error:
                answer({"tone": "bad", "text": str(error)})
            except BaseException as error:
                answer({"tone": "bad", "text": f"Stopped: {error!r}"})
                raise

        self.job = threading.Thread(target=run, daemon=True)
        self.job.start()
