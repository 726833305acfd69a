"""A lab's predictions and exercises, and how a student is getting on with them."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench import display
from workbench.grading.check import Check
from workbench.grading.findings import Card, NotPassed, Shortfall, Status, present
from workbench.ir.errors import Error
from workbench.simulator import step_limit

STEPS = 20_000
"""What one simulation may take, unless an exercise says otherwise. It is a few seconds' work on a laptop."""


class Lab:
    """One for each notebook. `seed` decides every made-up input."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.results: dict[str, Status] = {}

    @contextlib.contextmanager
    def exercise(self, title: str, steps: int = STEPS) -> Iterator[Check]:
        """Run the checks in this block, and show how they went.

        A student gets a card and can go on to the next cell. Only under nbgrader does a failure raise.
        """
        check = Check(np.random.default_rng([self.seed, zlib.crc32(title.encode())]))
        self.results[title] = "failed"
        try:
            # nbgrader gives nothing for a cell that writes to stderr, even a mere warning
            with contextlib.redirect_stderr(sys.stdout), step_limit(steps):
                yield check
        except (NotImplementedError, Shortfall, Error) as error:
            card, picture = _not_passed(title, check.case, error)
        else:
            card, picture = Card("passed", f"{title}: passed", check.achievements()), check.picture
        self.results[title] = card.status
        if "NBGRADER_EXECUTION" not in os.environ:
            present(card, picture)
            return
        present(card)  # a widget would be dead in the feedback
        if card.status != "passed":
            raise NotPassed(" ".join([f"{card.heading}.", *card.paragraphs]))

    def reveal(self, guess: Any, answer: Any, show: Any = None) -> None:
        """Once `guess` is no longer `...`, set it beside the `answer`, and display `show`. Guesses are not marked.

        `show` is a text, a `wb.Error`, or a picture such as a `Check` takes.
        """
        if guess is ...:
            present(Card("blank", "Predict first", ["Put your guess in place of `...`, and run this cell again."]))
            return
        match show:
            case str():
                words, picture = [show], None
            case Error():
                words, picture = [show.message], _figure_of(show)
            case _:
                words, picture = [], show
        if np.array_equal(guess, answer):
            present(Card("passed", f"Yes: {answer}", words), picture)
        else:
            present(Card("note", f"You said {guess}, and the answer is {answer}", words), picture)

    def has_passed(self, number: str) -> bool:
        """Whether the exercise whose title starts with this number, such as "3.5", passed when it last ran."""
        return any(title.split()[0] == number and status == "passed" for title, status in self.results.items())

    def summary(self) -> Card:
        """Which of the exercises that have been run are still open."""
        words = {"blank": "not done yet", "failed": "not right yet"}
        still_open = [f"{title}: {words[status]}" for title, status in self.results.items() if status != "passed"]
        heading = f"{len(self.results) - len(still_open)} of {len(self.results)} exercises passed"
        return Card("note" if still_open else "passed", heading, still_open)


def _not_passed(title: str, case: str, error: NotImplementedError | Shortfall | Error) -> tuple[Card, Any]:
    if isinstance(error, NotImplementedError) or _has_a_blank(error):
        advice = "Write your answer above, run its cell, and then this one."
        return Card("blank", f"{title}: not done yet", [advice]), None
    if isinstance(error, Error):
        where = f"\nAt {error.span}: `{error.span.text}`" if error.span and error.span.text else ""
        error = Shortfall(error.message + where, error.hint, _figure_of(error))
    finding = f"{case}. {error.message}" if case else error.message
    paragraphs = [finding, f"Try: {error.hint}"] if error.hint else [finding]
    return Card("failed", f"{title}: not right yet", paragraphs), error.picture


def _has_a_blank(error: Exception) -> bool:
    """Whether the error is from an unfilled answer. A kernel is parsed and not run, so there it is a parser's error."""
    if isinstance(error, Error) and error.span and error.span.text.startswith("raise NotImplementedError"):
        return True
    return isinstance(error.__cause__, NotImplementedError)


def _figure_of(error: Error) -> Any:
    return None if error.figure is None else functools.partial(display.show, error.figure)
