"""A limit on isl's time, for sets and maps that users write themselves.

isl counts its operations, but not how long their numbers grow. On `(7i + 11j) mod 101 + (8i + 13j) mod 103` it works
for minutes within its count, and Python cannot be interrupted meanwhile. So a question about a text of that kind is
first put in another process, which ends when its time is up.
"""

from __future__ import annotations

import contextlib
import re
import signal
from collections.abc import Callable

from workbench.backends.worker import WORKER
from workbench.ir.errors import Error

MAX_SECONDS = 2
_NUMERATOR = re.compile(r"\(([^()]*)\)\s*(?:/|%|mod\b)")
_SEVERAL_UNKNOWNS = re.compile(r"exists[^:]*,")


def check_time_limit(question: Callable[..., object], *arguments: object) -> None:
    """Refuses if `question(*arguments)` would take too long. The arguments are texts and numbers."""
    if not _may_be_slow(" ".join(map(str, arguments))) or signal.getitimer(signal.ITIMER_PROF)[0]:
        return  # a running timer means that this is the other process
    try:
        WORKER.call(_with_deadline, question, arguments)
    except Error:
        message = f"These index expressions are too hard for isl, which was stopped after {MAX_SECONDS} seconds."
        raise Error(message, "dividing fewer different sums, or smaller coefficients.") from None


def _may_be_slow(text: str) -> bool:
    sums = {each.replace(" ", "") for each in _NUMERATOR.findall(text) if _adds_variables(each)}
    return len(sums) > 1 or bool(_SEVERAL_UNKNOWNS.search(text))


def _adds_variables(text: str) -> bool:
    return ("+" in text or "-" in text) and len(re.findall(r"[A-Za-z_]\w*", text)) > 1


def _with_deadline(question: Callable[..., object], arguments: tuple[object, ...]) -> None:
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)  # nothing handles its signal, so that ends the process
    with contextlib.suppress(Exception):  # the caller meets it again, with its own line
        question(*arguments)
    signal.setitimer(signal.ITIMER_PROF, 0)
