"""`wb.animate`: a schedule's run as an animation, or several side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from workbench import te
from workbench.compiler import compile
from workbench.debugger.playback import play_back
from workbench.display import show
from workbench.ir.errors import Error
from workbench.passes.pipeline import SCHEDULE_PASSES
from workbench.trace import Trace
from workbench.views.animation import Animation

_HOW = "wb.animate(trace), wb.animate(s, [image, blur]), or two of either."


def animate(*programs: Any, window: object = None, titles: Sequence[str] = (), arrays: Sequence[Any] = ()) -> Any:
    """Watch a schedule run: every point of every stage as it is computed, held, read and dropped.

    programs  one or two, each a trace or a schedule. A schedule may be followed by its inputs and outputs
    window    the part of the output to follow, as in `np.s_[8:16, 0:32]`; by default, the corner of a large one
    titles    a name for each program
    arrays    every argument, none of which is changed. They matter for run-time sizes, and for indices read from data
    """
    traces = list(_traces(programs))
    if not 1 <= len(traces) <= 2:
        raise Error(f"An animation has one schedule or two, not {len(traces)}.", _HOW)
    names = [titles] if isinstance(titles, str) else list(titles)
    if names and len(names) != len(traces):
        raise Error("Each schedule needs one title.", 'titles=["tiled", "sliding"] for two.')
    return show(Animation(play_back(traces, arrays, window), list(map(str, names))))


def _traces(programs: Sequence[Any]) -> Iterator[Trace]:
    rest = list(programs)
    while rest:
        match rest.pop(0):
            case Trace() as trace:
                yield trace
            case (te.Schedule(), _) as pair:
                yield from _traces(pair)
            case te.Schedule() as schedule:
                yield compile(
                    schedule,
                    rest.pop(0) if _starts_with_arguments(rest) else _arguments(schedule),
                    passes=SCHEDULE_PASSES,
                )
            case other:
                raise Error(f"A {type(other).__name__} cannot be animated.", _HOW)


def _starts_with_arguments(rest: Sequence[Any]) -> bool:
    return (
        bool(rest) and isinstance(rest[0], list | tuple) and not any(isinstance(each, te.Schedule) for each in rest[0])
    )


def _arguments(schedule: te.Schedule) -> list[Any]:
    """The inputs and the outputs."""
    ends = [*(op for op in schedule.ops if op.is_input), *schedule.outputs]
    return [tensor for op in ends for tensor in op.outputs]
