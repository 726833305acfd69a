"""What was saved in format 1 keeps the meaning that it was saved with, though the same source now means more."""

from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.support import blank, check_every_snapshot, kernel_text

DATA = Path(__file__).parents[1] / "data"
BYTES = np.uint8([0, 1, 7, 8, 100, 129, 200, 255])
HALVES = np.float16([0.01, 0.3, 1, 7, 90, -3, 1000, 0])
WORDS = np.uint32([0, 1, 2**24 + 1, 2**31, 2654435761, 5, 2**32 - 1, 77])


@np.errstate(all="ignore")
def as_it_was():
    """NumPy too gives a Python number the dtype of the array beside it."""
    b, h, u, i = BYTES, HALVES, WORDS, np.arange(8, dtype="int32")
    rows = [
        (b & 15) - 8,
        b * 3 // 2,
        h * 1e-8 + h * 0.1,
        np.where(i < 4, h, -np.inf),
        u * i,
        np.float32(np.where(i < 4, 1.0, 0.01)),
        np.sqrt(np.float32(2)) + np.float32(u.view("int32")),
        np.maximum(h, 0.1) / np.float16(i + 3000),
        np.float32(u) / 7 + np.float32(np.minimum(b, 200) * 2),
    ]
    return np.array(rows, "float64")


def test_every_snapshot_of_a_saved_trace_computes_what_it_did(tmp_path):
    trace = wb.load(DATA / "narrow_format_1.html")
    check_every_snapshot(trace, [BYTES, HALVES, WORDS], as_it_was())
    check_every_snapshot(trace.resume(0, trace[0].text), [BYTES, HALVES, WORDS], as_it_was())
    trace.save(tmp_path / "again.html")
    check_every_snapshot(wb.load(tmp_path / "again.html"), [BYTES, HALVES, WORDS], as_it_was())


def test_a_saved_sum_of_halves_still_stalls():
    trace = wb.compile(wb.parse((DATA / "half_sum_format_1.txt").read_text()), target="c")
    total = np.zeros(2, "float16")
    trace.launch(np.ones((2, 4096), "float16"), total)
    assert total.tolist() == [2048, 2048]


@pytest.mark.parametrize(
    ("value", "then", "now"),
    [
        ("b[7] + 1", 0, 256),
        ("b[7] ** 2", 1, 65025),
        ("T.clamp(b[7], 0, 250) + b[7]", 249, 505),
        ("T.if_then_else(t == 0, h[0], 0.0) * 1e-8", 0, np.float32(HALVES[0]) * np.float32(1e-8)),
        ("T.sqrt(2.0)", np.sqrt(np.float32(2)), np.sqrt(2)),
        ("T.floor(u[2])", 2**24, 2**24 + 1),
        ("u[6] + (t + 1)", 2**32, 0),
    ],
)
def test_edited_text_follows_its_version_line_and_text_without_one_is_source(value, then, now):
    arrays = {"b": "8, 'uint8'", "h": "8, 'float16'", "u": "8, 'uint32'", "y": "1, 'float64'"}
    text = kernel_text(arrays, f"y[0] = {value}", "1, threads=1", "f")
    for heading, expected in (("T.module(version=1)\n", then), ("T.module(version=2)\n", now), ("", now)):
        y = blank(np.zeros(1))
        wb.compile(wb.parse(heading + text)).run(BYTES, HALVES, WORDS, y)
        assert y[0] == expected, heading


def test_a_saved_plan_and_its_flat_gemm_resume_from_every_snapshot():
    trace = wb.load(DATA / "planned_format_1.html")
    assert "load_in_turn" in trace["lower_ops"].text
    assert "T.wgmma_fence()" in trace["lower_ops"].text
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype("float16") for shape in ((64, 64), (64, 16)))
    expected = np.float32(a) @ np.float32(b)
    check_every_snapshot(trace, [a, b], expected)
    for snapshot in trace:
        resumed = trace.resume(snapshot.name, snapshot.text)
        assert "wgmma_wait_group<0>" in resumed.source
        resumed.run(a, b, result := blank(expected))
        np.testing.assert_array_equal(result, expected)


def test_a_late_snapshot_keeps_its_roles_and_its_rolled_producer():
    trace = wb.compile(wb.parse((DATA / "roles_format_1.txt").read_text()), target="sm_90")
    assert "if T.role(tx >= 128):" in trace[0].text
    assert "#pragma unroll 1" in trace.source
    a, b = (np.random.default_rng(0).integers(-2, 3, shape).astype(np.float16) for shape in ((64, 256), (256, 64)))
    check_every_snapshot(trace, [a, b], np.float16(np.float32(a) @ np.float32(b)))
