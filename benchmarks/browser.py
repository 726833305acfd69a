"""The widgets in JupyterLab: from an input event until the frame that shows its effect has been painted."""

import statistics
import tempfile
import time
from pathlib import Path

import workbench as wb
from benchmarks.compiling import SAMPLES
from benchmarks.timing import Row
from tests.browser.lab import running_lab
from tests.debugger.programs import long_kernel

GESTURES = Path(__file__).with_name("gestures.js").read_text(encoding="utf-8")
INSTANT, PATIENCE_MS = 0.05, 300_000
FRAME = 0.034  # 30 frames a second: two ticks of a 60 Hz screen, as the browser rounds them
SETUP = f"""{SAMPLES}
import time
from workbench.assets.samples.harris import harris
from workbench.assets.samples.networks import resnet
from workbench.ir.layout import Fragment, swizzled
schedule, kernel = wb.compile(*blur(8192, 8192)), wb.compile(matmul(), target="sm_80")
"""
LONG_TRACE = "wb.compile(resnet((19, 19, 19, 19), width=16)[0], target='c')"
STEPPERS = {
    "8192² blur": ("schedule", "input", "compute_at"),
    "matmul": ("kernel", "input", "infer_layouts"),
    "ResNet of 5,000 lines": (LONG_TRACE, "inline_stages", "compute_at"),
}
"""Each trace, the pass from which to step, and one that has a picture."""
PICTURES = {
    "8192² order": 'schedule["transform_loops"].steps[0]',
    "8192² compute_at": 'schedule["compute_at"].steps[0]',
    "8192² map": '"[n] -> { S[i, j] -> S[i + 1, k] : 0 <= i, j < n <= 8192 and j - 1 <= k <= j + 1 }"',
    "256² fragment": "Fragment.dealt((256, 256), 256, 4)",
    "256² swizzle": 'swizzled((256, 256), "float16")',
    "access view": 'kernel, "Access"',
    "inference graph": 'kernel, "Inference"',
}
ANIMATIONS = {
    "8192² blur": "schedule",
    "two Harris schedules": 'harris(), harris(device="cpu")',
}


def row(what, times, limit=INSTANT):
    return Row(f"{what} (median {statistics.median(times) * 1000:.0f} ms)", max(times), limit)


def pointing(widget):
    """The times of hovering and sliding, as far as the widget has a canvas and a slider."""
    needs = {"hover": "canvas", "slide": "input[type=range]"}
    possible = [gesture for gesture, element in needs.items() if widget.locator(element).count()]
    return [each for gesture in possible for each in widget.evaluate(GESTURES, [gesture, 10])]


def in_stepper(lab, name, trace, start, with_picture):
    page = lab.run_cells(SETUP, f"trace = {trace}\nprint(time.time())\ntrace")
    page.set_default_timeout(PATIENCE_MS)
    page.locator(".wb-diff .wb-line").first.wait_for()
    opening = time.time() - float(page.locator(".jp-RenderedText").first.inner_text())
    yield Row(f"{name}: from the end of compiling to the first diff", opening, 2)
    stepper = page.locator(".wb-stepper")
    stepper.locator("button.wb-pass").last.locator("small:not(:empty)").wait_for()  # every pass's diff is here
    stepper.locator(".wb-pass", has_text=start).click()
    yield row(f"{name}: a step", stepper.evaluate(GESTURES, ["step", 16]))
    stepper.locator(".wb-pass", has_text=with_picture).click()
    stepper.locator("canvas").first.wait_for()
    yield row(f"{name}: a hover or slide", pointing(stepper))
    page.close()


def in_saved_file(lab):
    trace, page = wb.compile(long_kernel(5000), target="c"), lab.browser.new_page()
    page.goto(trace.save(lab.folder / "long.html").as_uri())
    page.locator(".wb-pass").first.click()
    stepper = page.locator(".wb-stepper")
    yield row("a saved kernel of 5,000 lines: a step", stepper.evaluate(GESTURES, ["step", len(trace) - 1]))
    yield row("a saved kernel of 5,000 lines: a click on a line", stepper.evaluate(GESTURES, ["click", 10]))
    page.close()


def in_pictures(lab):
    page = lab.run_cells(SETUP, *(f"wb.show({subject})" for subject in PICTURES.values()))
    page.locator(".wb").nth(len(PICTURES) - 1).wait_for(timeout=PATIENCE_MS)
    for name, picture in zip(PICTURES, page.locator(".wb").all(), strict=True):
        yield row(f"{name}: a hover or slide", pointing(picture))
    page.close()


def in_animations(lab):
    page = lab.run_cells(SETUP, *(f"wb.animate({programs})" for programs in ANIMATIONS.values()))
    page.locator(".wb-animation").nth(len(ANIMATIONS) - 1).wait_for(timeout=PATIENCE_MS)
    for name, animation in zip(ANIMATIONS, page.locator(".wb-animation").all(), strict=True):
        yield row(f"animation of {name}: a frame", animation.evaluate(GESTURES, ["play", 120]), FRAME)
        yield row(f"animation of {name}: a hover or slide", pointing(animation))
    page.close()


def measurements():
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
        for name, plan in STEPPERS.items():
            yield from in_stepper(lab, name, *plan)
        yield from in_saved_file(lab)
        yield from in_pictures(lab)
        yield from in_animations(lab)
