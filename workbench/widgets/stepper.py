"""The stepper. The browser steps by itself; Python is asked only to run things, and for parts of a large trace."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import traitlets

from workbench.debugger.progress import Progress, Stopped
from workbench.debugger.traced import Traced
from workbench.ir.errors import Error
from workbench.views.static import static_html
from workbench.views.stepper import Page
from workbench.widgets import runs
from workbench.widgets.base import Widget, script
from workbench.widgets.runs import Report


class Stepper(Widget):
    """Every pass of a trace. `selected` is the name of the snapshot on show, and can be set."""

    _esm = script("stepper_widget.js")
    data = traitlets.Dict().tag(sync=True)
    selected = traitlets.Unicode().tag(sync=True)

    def __init__(self, trace: Traced, selected: str | None = None) -> None:
        self._page = Page(trace)
        self._progress: Progress | None = None
        self.job: threading.Thread | None = None
        super().__init__(data=self._page.opening(), selected=selected or self._page.first_change)
        self.on_msg(self._on_request)

    @property
    def trace(self) -> Traced:
        return self._page.trace

    def static_view(self) -> dict[str, str]:
        return {"text/plain": repr(self.trace), "text/html": static_html(self.trace, self._page.is_small)}

    def _on_request(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        def answer(message: dict[str, Any]) -> None:
            self.send(message | {"id": request.get("id")})

        match request:
            case {"action": "fetch", "part": part, "have": have, "arguments": arguments}:
                try:
                    answer(self._page.fetch(part, have, arguments))
                except BaseException as error:  # the browser waits for an answer, even after an interrupt
                    answer({"value": {"refused": f"Stopped: {error!r}"}})
                    raise
            case {"action": "simulate", "snapshot": name}:
                self._start(lambda progress: runs.simulate(self.trace, name, progress), answer)
            case {"action": "launch"}:
                self._start(lambda progress: runs.launch(self.trace, progress), answer)
            case {"action": "stop"} if self._progress:
                self._progress.stop()

    def _start(self, work: Callable[[Progress], Report], answer: Callable[[Report], None]) -> None:
        """Works in a thread, so that the notebook stays usable and the Stop button is heard."""
        if self._progress:
            self._progress.stop()
        progress = self._progress = Progress(lambda text, part: answer({"tone": "busy", "text": text, "fraction": part}))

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
