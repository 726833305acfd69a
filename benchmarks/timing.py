"""How everything is timed and reported."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass
class Row:
    work: str
    seconds: float
    target: float | None = None

    def __str__(self):
        goal = "" if self.target is None else _shown(self.target) + " (missed)" * (self.seconds > self.target)
        return f"| {self.work} | {_shown(self.seconds)} | {goal} |"


def _shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def median_seconds(work, repeats=5):
    """Wall time, after one run to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_fresh_process(statement, setup="", repeats=5):
    """The median time of a statement that runs first in a new interpreter, with bytecode already cached."""
    program = f"import time\n{setup}\nstart = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    runs = [subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in range(repeats + 1)]
    return statistics.median(map(float, runs[1:]))
