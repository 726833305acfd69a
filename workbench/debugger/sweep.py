"""What `wb.tune` found: each configuration that it tried, and how that went."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

from workbench.ir.errors import Error
from workbench.ir.support.phrases import counted
from workbench.ir.support.shown import Shown

Outcome = Literal["right", "wrong", "failed", "refused"]
_BAR_COLUMNS, _REASON_COLUMNS = 24, 110


@dataclass(eq=False)
class Attempt:
    """One configuration. If its `outcome` is not "right", `reason` says why."""

    parameters: dict[str, Any]
    outcome: Outcome = "refused"
    reason: str = ""
    times: list[float] = field(default_factory=list, repr=False)
    """The milliseconds of each run."""
    trace: Any = field(default=None, repr=False)
    """Its compilation, as far as that went."""
    resources: str = field(default="", repr=False)

    @property
    def milliseconds(self) -> float | None:
        """The median of its runs."""
        return statistics.median(self.times) if self.times else None


@dataclass(repr=False, eq=False)
class Sweep(Shown, Sequence[Attempt]):
    """The attempts, fastest first, with the others after them. As a cell's last line, it plots their times."""

    planned: int
    attempts: list[Attempt] = field(default_factory=list)
    """In the order in which they were made."""
    name: str = "the kernel"
    device: str = ""
    checked: str = ""
    """What the results were compared with."""

    @property
    def ranked(self) -> list[Attempt]:
        """The same as `list(sweep)`."""
        outcomes = ("right", "wrong", "failed", "refused")
        return sorted(self.attempts, key=lambda each: (outcomes.index(each.outcome), each.milliseconds or 0))

    def __len__(self) -> int:
        return len(self.attempts)

    def __iter__(self) -> Any:
        return iter(self.ranked)

    @overload
    def __getitem__(self, index: int) -> Attempt: ...
    @overload
    def __getitem__(self, index: slice) -> list[Attempt]: ...
    def __getitem__(self, index: int | slice) -> Attempt | list[Attempt]:
        return self.ranked[index]

    @property
    def is_complete(self) -> bool:
        """False if it was interrupted."""
        return len(self) == self.planned

    @property
    def best(self) -> dict[str, Any]:
        """The parameters of the fastest configuration that is right."""
        return dict(self._winner.parameters)

    @property
    def trace(self) -> Any:
        """The compilation of the best configuration, ready to launch."""
        return self._winner.trace

    @property
    def milliseconds(self) -> float:
        """The time of the best configuration."""
        return statistics.median(self._winner.times)

    @property
    def _winner(self) -> Attempt:
        if not self.attempts:
            raise Error("The sweep was interrupted before it had tried anything.")
        first = self[0]
        if first.outcome != "right":
            message = f"No configuration is right. With {self.labels[first]}: {first.reason}"
            raise Error(message, "showing the sweep, which has the reason for each.")
        return first

    # ---- In words

    @property
    def varied(self) -> list[str]:
        """The names of the parameters that differ between attempts, or of all if none does."""
        names = list(dict.fromkeys(name for each in self.attempts for name in each.parameters))
        return [name for name in names if len({shown_value(each, name) for each in self.attempts}) > 1] or names

    @property
    def labels(self) -> dict[Attempt, str]:
        """Each attempt's varied parameters, as they would be written in a call."""
        names = self.varied
        return {
            attempt: ", ".join(f"{name}={shown_value(attempt, name)}" for name in names if name in attempt.parameters)
            for attempt in self
        }

    @property
    def title(self) -> str:
        """What was timed, and where."""
        return f"Tuning {self.name} on {self.device}" if self.device else f"Tuning {self.name}"

    @property
    def summary(self) -> str:
        """How many configurations were tried, with what outcomes, and how they were checked."""
        tried = counted(self.planned, "configuration")
        if not self.is_complete:
            tried = f"Interrupted after {len(self)} of {tried}"
        outcomes = ", ".join(f"{count} {word}" for word, count in Counter(each.outcome for each in self).items())
        return f"{tried}: {outcomes}. {self.checked}".strip() if outcomes else f"{tried}."

    def __repr__(self) -> str:
        labels = self.labels
        width = max(map(len, labels.values()), default=0)
        times = {each: statistics.median(each.times) for each in self if each.outcome == "right"}
        fastest, slowest = min(times.values(), default=0), max(times.values(), default=0)
        lines = [f"{self.title}. {self.summary}"]
        for attempt, label in labels.items():
            if attempt in times:
                time = times[attempt]
                bar = "█" * max(1, round(_BAR_COLUMNS * time / slowest))
                said = f"{duration(time):>8}  {time / fastest:5.2f}×  {bar}"
            else:
                said = f"{attempt.outcome:>8}  {attempt.reason.splitlines()[0][:_REASON_COLUMNS]}"
            lines.append(f"  {label:{width}}  {said}")
        return "\n".join(lines)


def shown_value(attempt: Attempt, name: str) -> str:
    if name not in attempt.parameters:
        return "(default)"
    value = attempt.parameters[name]
    return str(getattr(value, "__name__", None) or repr(value))


def duration(milliseconds: float) -> str:
    """A time as text, with three significant digits."""
    scaled, unit = (milliseconds * 1000, "µs") if milliseconds < 1 else (milliseconds, "ms")
    if scaled >= 1000:
        scaled, unit = scaled / 1000, "s"
    decimals = (scaled < 100) + (scaled < 10)
    return f"{scaled:.{decimals}f} {unit}"
