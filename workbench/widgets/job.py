"""Work in a thread, so that the notebook stays usable and the Stop button is heard."""

from __future__ import annotations

import threading
from collections.abc import Callable

from workbench.debugger.progress import Progress, Stopped
from workbench.widgets.base import Answer, answering_failures
from workbench.widgets.runs import Report


class WatchedJob:
    """Any number of views may watch a job, and may start late, as one does after the page is reloaded."""

    def __init__(self, work: Callable[[Progress], Report], text: str) -> None:
        # The kernel may keep a finished thread. A plain one then drops its target, and so holds no trace.
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._work = work
        self._progress = Progress(lambda text, part: self._tell({"tone": "busy", "text": text, "fraction": part}))
        self._latest: Report = {"tone": "busy", "text": text}
        self._watchers: list[Answer] = []
        self._telling = threading.Lock()

    def start(self) -> None:
        self._thread.start()

    def join(self, timeout: float | None = None) -> None:
        self._thread.join(timeout)

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        with answering_failures(self._tell):
            try:
                self._tell(self._work(self._progress))
            except Stopped:
                self._tell({"tone": "plain", "text": "Stopped."})

    def stop(self) -> None:
        self._progress.stop()

    def watch(self, answer: Answer) -> None:
        """Gives it the latest report, and each later one."""
        with self._telling:
            self._watchers.append(answer)
            answer(self._latest)

    def _tell(self, report: Report) -> None:
        with self._telling:
            self._latest = report
            for answer in self._watchers:
                answer(report)
