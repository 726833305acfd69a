"""The stepper in JupyterLab: from an input event until the frame that shows its effect has been painted."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.core import SAMPLES
from benchmarks.timing import Row
from tests.browser.lab import running_lab

TIMED = """async (root, [kind, count]) => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const times = [];
  for (let at = 0; at < count; at++) {
    await new Promise((done) => setTimeout(done, 60));
    const start = performance.now();
    if (kind === "step") root.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
    if (kind === "slide") {
      const slider = root.querySelector("input[type=range]");
      slider.value = at * 37;
      slider.dispatchEvent(new Event("input"));
    }
    if (kind === "hover") {
      const canvas = root.querySelector("canvas"), { left, top } = canvas.getBoundingClientRect();
      canvas.dispatchEvent(new MouseEvent("mousemove", { clientX: left + at * 9, clientY: top + at * 7 }));
    }
    await painted();
    times.push((performance.now() - start) / 1000);
  }
  return times;
}"""


def measurements():
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
        for name, program, at, gesture in [
            ("8192² blur", "*blur(8192, 8192)", "compute_at", "slide"),
            ("matmul", "matmul(), target='sm_80'", "infer_layouts", "hover"),
        ]:
            page = lab.run_cells(f"{SAMPLES}\nwb.compile({program})")
            stepper = page.locator(".wb-stepper")
            stepper.locator(".wb-pass").first.click()
            times = stepper.evaluate(TIMED, ["step", 16])
            yield Row(f"a step in the {name}, median", statistics.median(times), 0.05)
            yield Row(f"a step in the {name}, slowest", max(times), 0.05)
            stepper.locator(".wb-pass", has_text=at).click()
            yield Row(
                f"a {gesture} in the {name}, median", statistics.median(stepper.evaluate(TIMED, [gesture, 20])), 0.05
            )
            page.close()
