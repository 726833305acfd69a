"""The node for an asynchronous GEMM, and what the passes that move it say when they cannot."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, kernel
from workbench.ir.rewrite import find
from workbench.ir.stmt import AsyncGemm

A, B = np.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype(np.float16)
PRODUCT = np.float32(A) @ np.float32(B)[:, :16]
GEMM = "T.gemm(a, b, c)"


def compiled(work, stages=2, **options):
    body = f"""
    a, b = T.alloc_shared((64, 16), "float16"), T.alloc_shared((16, 16), "float16")
    c, d = T.alloc_fragment((64, 16), "float32"), T.alloc_fragment((64, 16), "float32")
    T.clear(c)
    for k in T.Pipelined(4, num_stages={stages}):
        T.copy(A[0, k * 16], a)
        T.copy(B[k * 16, 0], b)
        {work}
    T.copy(c, C)
    """
    arrays = {"A": "(64, 64), 'float16'", "B": "(64, 64), 'float16'", "C": "(64, 16)"}
    return wb.compile(kernel(arrays, body, "1, threads=128"), target="sm_90", **options)


def said(snapshot):
    return " ".join(map(str, snapshot.remarks))


@pytest.mark.parametrize(
    ("work", "stages", "factor", "reason"),
    [
        (GEMM, 2, 1, "so its GEMMs overlap"),
        (GEMM, 1, 1, "the circular buffer has only one stage"),
        (GEMM, 0, 1, "do not come from a producer"),
        (f"{GEMM}; {GEMM}", 2, 2, "an iteration has 2 GEMMs"),
        (f"{GEMM}; T.copy(c, d)", 2, 1, "a statement (line 11) follows the GEMM"),
        (f"T.copy(c, d); {GEMM}", 2, 1, "other statements use the accumulator `c`"),
    ],
)
def test_gemms_overlap_or_a_remark_says_why_not(work, stages, factor, reason):
    trace = compiled(work, stages)
    assert len(find(trace["lower_ops"].ir, AsyncGemm)) == factor
    assert not find(trace["plan_memory"].ir, AsyncGemm)
    assert reason in said(trace["overlap_products"])
    check_every_snapshot(trace, [A, B], PRODUCT * factor)


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (f"{GEMM}; {GEMM}", "would use `c` while the second GEMM still has it"),
        (f"T.gemm(a, b, d, clear_accum=True); {GEMM}; {GEMM}", "follows the second GEMM"),
    ],
)
def test_a_remark_says_why_no_gemm_is_delayed(work, reason):
    assert reason in said(compiled(work, stages=48, multiprocessors=2)["delay_products"])


def test_the_node_holds_only_wgmma():
    text = compiled(GEMM)["lower_ops"].text
    opening = next(line for line in text.splitlines() if "T.async_gemm" in line)
    with pytest.raises(wb.Error, match=r"holds only T\.wgmma"):
        wb.compile(wb.parse(text.replace(opening, f"{opening}\n{opening.split('with')[0]}    T.sync_threads()")))
