"""Every picture in JupyterLab: from moving the pointer or a slider until the frame that shows it has been painted."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.core import SAMPLES
from benchmarks.timing import Row
from tests.browser.lab import running_lab

SETUP = f"""{SAMPLES}
from workbench.ir.layout import Fragment, swizzled
schedule, kernel = wb.compile(*blur(8192, 8192)), wb.compile(matmul(), target="sm_80")
"""
VIEWS = {
    "8192² order": 'schedule["transform_loops"].steps[0]',
    "8192² compute_at": 'schedule["compute_at"].steps[0]',
    "8192² map": '"[n] -> { S[i, j] -> S[i + 1, k] : 0 <= i, j < n <= 8192 and j - 1 <= k <= j + 1 }"',
    "256² fragment": "Fragment.dealt((256, 256), 256, 4)",
    "256² swizzle": 'swizzled((256, 256), "float16")',
    "access view": 'kernel, "Access"',
    "inference graph": 'kernel, "Inference"',
}
TIMED = """async (root) => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const canvas = root.querySelector("canvas"), slider = root.querySelector("input[type=range]"), times = [];
  const hover = (at, { left, top } = canvas.getBoundingClientRect()) =>
    canvas.dispatchEvent(new MouseEvent("mousemove", { clientX: left + 40 + at * 19, clientY: top + 20 + at * 17 }));
  const slide = (at) => { slider.value = (slider.max * at) / 9; slider.dispatchEvent(new Event("input")); };
  root.scrollIntoView();
  for (const gesture of [canvas && hover, slider && slide].filter(Boolean))
    for (let at = 0; at < 10; at++) {
      await new Promise((done) => setTimeout(done, 60));
      const start = performance.now();
      gesture(at);
      await painted();
      times.push((performance.now() - start) / 1000);
    }
  return times;
}"""


def measurements():
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
        page = lab.run_cells(SETUP, *(f"wb.show({subject})" for subject in VIEWS.values()))
        page.locator(".wb").nth(len(VIEWS) - 1).wait_for(timeout=90_000)
        for name, view in zip(VIEWS, page.locator(".wb").all(), strict=True):
            times = view.evaluate(TIMED)
            yield Row(f"a hover or slide in the {name}, median", statistics.median(times), 0.05)
            yield Row(f"a hover or slide in the {name}, slowest", max(times), 0.05)
        page.close()
