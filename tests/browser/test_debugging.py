"""Hunting a bad pass with the stepper's buttons in real JupyterLab, and reading a saved trace without it."""

import re

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.debugger.programs import long_kernel
from workbench.assets.samples.matmul import matmul

pytestmark = pytest.mark.xdist_group("browser")

SETUP = '''
import workbench as wb
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul
from workbench.rewriting import Const, For, replace, rewrite

@wb.compiler_pass
def trim_loops(module):
    """Unroll the short loops."""
    def rule(node):
        match node:
            case For(stop=Const(3)):
                return replace(node, kind="unroll")
            case For(stop=Const(8)):
                return replace(node, stop=Const(7))
    return rewrite(module, rule)

passes = wb.pipeline()
passes.insert(-2, trim_loops)
good, bad = wb.compile(*blur()), wb.compile(*blur(), passes=passes)
'''
ENDLESS = """
from workbench import tile as T

@T.prim_func
def slow(y: T.Tensor((32,), "int32")):
    with T.Kernel(1, threads=32):
        for k in range(2_000_000):
            y[T.get_thread_binding()] += 1

wb.compile(slow)
"""


@pytest.fixture(scope="module")
def page(lab):
    page = lab.run_cells(SETUP + "bad", "good", "bad.verify()", ENDLESS, "wb.compare(good, bad)")
    expect(page.locator(".wb-comparison")).to_have_count(1)
    yield page
    assert page.errors == []
    page.close()


def press(stepper, name):
    stepper.get_by_role("button", name=name, exact=True).click()


@pytest.mark.parametrize("which", [0, 2], ids=["the button", "a displayed verdict"])
def test_verify_marks_the_passes_and_turns_to_the_guilty_rewrite(page, which):
    stepper = page.locator(".wb-stepper").nth(which)
    if which == 0:
        press(stepper, "Verify")
    expect(stepper.locator(".wb-banner")).to_contain_text("✗ The pass trim_loops changes the result.")
    expect(stepper.locator('.wb-pass[data-verdict="bad"] > span')).to_have_text(["trim_loops"])
    expect(stepper.locator('.wb-pass[data-verdict="good"]').first).to_contain_text("input")
    expect(stepper.locator(".wb-why")).to_contain_text("line 14 of the cell: return replace(node, stop=Const(7))")
    expect(stepper.locator(".wb-diff .wb-added .wb-changed")).to_have_text(["7"])


def test_a_mistake_is_marked_the_edit_is_kept_and_a_right_one_runs(page):
    stepper = page.locator(".wb-stepper").nth(1)
    stepper.locator(".wb-pass", has_text="form_kernels").click()
    press(stepper, "Edit")
    editor = stepper.locator("textarea")
    text = editor.input_value()
    editor.fill(text.replace("/ 9.0", "/ nine"))
    editor.press("Control+Enter")
    expect(stepper.locator(".wb-wrong")).to_contain_text("/ nine")
    expect(stepper.get_by_role("alert")).to_contain_text("nine")
    stepper.locator(".wb-pass", has_text="input").click()
    stepper.locator(".wb-pass", has_text="form_kernels").click()
    press(stepper, "Edit")
    expect(editor).to_have_value(re.compile("/ nine"))
    editor.fill(text.replace("/ 9.0", "/ 8.0"))
    press(stepper, "Run the remaining passes")
    expect(stepper.locator(".wb-notes")).to_contain_text("Edited by hand")
    press(stepper, "Verify")
    expect(stepper.locator(".wb-banner")).to_contain_text("The edited snapshot form_kernels changes the result")
    press(stepper, "Undo edit")
    expect(stepper.locator(".wb-upper")).not_to_contain_text("Edited by hand")


def test_a_long_run_shows_progress_and_stops(page):
    stepper = page.locator(".wb-stepper").nth(3)
    press(stepper, "Verify")
    expect(stepper.locator(".wb-banner")).to_contain_text("Checking input")
    press(stepper, "Stop")
    expect(stepper.locator(".wb-banner")).to_have_text("Stopped.")


def test_the_save_button_downloads_a_file_that_loads(page):
    with page.expect_download() as download:
        press(page.locator(".wb-stepper").first, "Save")
    assert wb.load(download.value.path()).verify().first_bad == "trim_loops"


def test_a_comparison_opens_at_the_first_difference(page):
    comparison = page.locator(".wb-comparison")
    expect(comparison.locator('[aria-current="true"]')).to_contain_text("trim_loops")
    expect(comparison.locator("tr", has_text="global stores")).to_contain_text("× 0.875")


@pytest.fixture
def offline(lab, tmp_path):
    context, errors = lab.browser.new_context(offline=True), []

    def open_saved(trace):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(trace.save(tmp_path / "trace.html").as_uri())
        return page

    yield open_saved
    context.close()
    assert errors == []


def test_a_saved_file_has_every_pass_and_tab_offline(offline):
    trace = wb.compile(matmul(), target="sm_80")
    page = offline(trace)
    for snapshot in trace:
        page.locator(".wb-pass").get_by_text(snapshot.name, exact=True).click()
        expect(page.locator(".wb-diff .wb-line").first).to_be_visible()
    page.locator(".wb-tabs").get_by_text("Layouts").click()
    expect(page.locator("canvas").first).to_be_visible()
    page.locator(".wb-tabs").get_by_text("Source and CUDA").click()
    page.locator(".wb-python .wb-line", has_text="T.gemm").click()
    expect(page.locator(".wb-cuda .wb-related", has_text="mma_m16n8k16").first).to_be_visible()
    expect(page.get_by_role("button", name="Verify")).to_have_count(0)


def test_a_long_listing_draws_only_what_is_near_the_marked_line(offline):
    page = offline(wb.compile(long_kernel(400), target="c"))
    page.get_by_role("searchbox").fill("+ 390")
    page.locator(".wb-diff .wb-line", has_text="+ 390").last.click()
    for side in (".wb-python", ".wb-cuda"):
        expect(page.locator(f"{side} .wb-related").last).to_contain_text("390")
    assert page.locator(".wb-line").count() < 300
