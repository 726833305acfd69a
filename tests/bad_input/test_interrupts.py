"""An interrupt can arrive anywhere. It must come out as itself, and leave nothing behind that spoils the next cell."""

import gc
import inspect
import sys
import weakref

import numpy as np
import pytest

import workbench as wb
from tests.bad_input.growth import calls
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul

PROGRAMS = {"schedule": lambda: blur(8, 8, (2, 4)), "tiles": lambda: (matmul(32, 32, 32, (32, 32, 16), 32),)}


def interrupted(work, at_call):
    """Raises `KeyboardInterrupt` as the call of that number starts. Generators are left out: one may be being freed."""

    def watch(frame, event, _):
        nonlocal at_call
        if not frame.f_code.co_flags & inspect.CO_GENERATOR and (at_call := at_call - 1) == 0:
            raise KeyboardInterrupt

    def watched_work():
        sys.settrace(watch)
        try:
            work()
        finally:
            sys.settrace(None)

    with pytest.raises(KeyboardInterrupt):
        watched_work()


@pytest.mark.parametrize("name", PROGRAMS)
def test_after_an_interrupted_compile_the_next_gives_the_same_trace(name):
    def snapshots():
        trace = wb.compile(*PROGRAMS[name](), target="sm_80")
        return [(each.text, [remark.text for remark in each.remarks]) for each in trace], trace.source

    expected, (count, _) = snapshots(), calls(snapshots)
    for at_call in range(1, count // 2, count // 20):
        interrupted(snapshots, at_call)
        assert snapshots() == expected


def test_an_interrupted_run_leaves_its_outputs_alone():
    trace, image = wb.compile(*PROGRAMS["schedule"]()), np.ones((10, 10), "float32")
    trace.run(image, np.empty((8, 8), "float32"))
    count, _ = calls(lambda: trace.run(image, np.empty((8, 8), "float32")))
    blurred = np.zeros((8, 8), "float32")
    for at_call in range(1, count // 2, count // 20):
        interrupted(lambda: trace.run(image, blurred), at_call)
        assert not blurred.any()
    trace.run(image, blurred)
    assert (blurred == 1).all()


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_cache_keeps_a_trace_that_was_shown_run_and_verified(name):
    trace = wb.compile(*PROGRAMS[name](), target="sm_80")
    assert trace.verify(launch=False).ok
    trace.stepper().close()
    watched = [weakref.ref(each) for each in (trace, trace[0].ir.entry, trace[-1].ir.entry)]
    del trace
    gc.collect()
    assert [each() for each in watched] == [None] * 3
