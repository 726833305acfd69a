"""What can be done with a trace, for a small and a large program in each language."""

import tempfile
from pathlib import Path

import workbench as wb
from benchmarks.timing import Row, median_seconds, seconds
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul


def verify(trace):
    assert trace.verify(launch=False).ok


def on_text(trace, page):
    """The work whose time does not depend on the size of the arrays."""
    return {
        "prepare the stepper": trace.stepper,
        "`save`": lambda: trace.save(page),
        "`wb.load`": lambda: wb.load(page),
        "`resume` from the third snapshot": lambda: trace.resume(2, trace[2].text),
    }


def on_arrays(trace):
    return {
        "`verify`": lambda: verify(trace),
        "`profile`": trace.profile,
        "`debug`": trace.debug,
        "`wb.compare`": lambda: wb.compare(trace, trace)._repr_mimebundle_(),
    }


def measurements():
    traces = {
        "blur, 50 × 70": wb.compile(*blur(50, 70), target="sm_80"),
        "blur, 8191 × 8189": wb.compile(*blur(8191, 8189), target="sm_80"),
        "matmul, 256³, sm_80": wb.compile(matmul(), target="sm_80"),
        "matmul, 256³, sm_90": wb.compile(matmul(), target="sm_90"),
        "matmul, 2048³, sm_80": wb.compile(matmul(2048, 2048, 2048), target="sm_80"),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name in ("blur, 8191 × 8189", "matmul, 2048³, sm_80"):
            for action, work in on_text(traces[name], Path(folder) / "trace.html").items():
                yield Row(f"{action}: {name}", median_seconds(work, repeats=3))
    for name, trace in traces.items():
        for action, work in on_arrays(trace).items():
            yield Row(f"{action}: {name}", seconds(work), 3 if action == "`verify`" and "256³" in name else None)
