"""No pass moves a load above what its index depends on, even where another warp role provides that."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch, kernel, needs_gpu

TARGETS = ("sm_75", "sm_80", "sm_90")
X = np.arange(8 * 32, dtype=np.int32).reshape(8, 32) ** 2 % 1009
TABLE = np.arange(8 * 4, dtype=np.int32).reshape(8, 4) * 3 % 7
ARRAYS = {"x": "(8, 32), 'int32'", "table": "(8, 4), 'int32'", "y": "32, 'int32'"}
OPENING = """
rows, more, s = T.alloc_shared(4, "int32"), T.alloc_shared(4, "int32"), T.alloc_shared(32, "int32")
held, total = T.alloc_fragment(4, "int32"), T.alloc_fragment(32, "int32")
"""
ADD = "for i in T.Parallel(32): total[i] += s[31 - i]"
PAGES = TABLE[:5, 2]

GATHERS = {
    "a shared tile": (["T.copy(table[k, :], rows)", "T.copy(x[rows[2], :], s)", ADD], PAGES),
    "a fragment": (["T.copy(table[k, :], held)", "T.copy(x[held[2], :], s)", ADD], PAGES),
    "a name": (["T.copy(table[k, :], rows)", "row = rows[2]", "T.copy(x[row, :], s)", ADD], PAGES),
    "a chain of two": (
        ["T.copy(table[k, :], rows)", "T.copy(table[rows[2], :], more)", "T.copy(x[more[1], :], s)", ADD],
        TABLE[PAGES, 1],
    ),
    "a condition": (
        ["T.copy(table[k, :], rows)", "if rows[2] > 2:", "    T.copy(x[k, :], s)", f"    {ADD}"],
        np.flatnonzero(PAGES > 2),
    ),
    **{
        f"a bound in {tile}": (
            [
                f"T.copy(table[k, :], {tile})",
                f"for part in T.Pipelined({tile}[2], num_stages=2):",
                "    T.copy(x[part, :], s)",
                f"    {ADD}",
            ],
            [part for count in PAGES for part in range(count)],
        )
        for tile in ("rows", "held")
    },
}


def gather(lines, plan="num_stages=2"):
    body = "".join(f"    {line}\n" for line in lines)
    text = f"{OPENING}T.clear(total)\nfor k in T.Pipelined(5, {plan}):\n{body}T.copy(total, y)"
    return kernel(ARRAYS, text, "1, threads=128")


def remarks(trace):
    return " ".join(str(remark) for snapshot in trace for remark in snapshot.remarks)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", GATHERS)
def test_a_load_waits_for_its_row(source, target):
    lines, rows = GATHERS[source]
    check_every_snapshot(wb.compile(gather(lines), target=target), [X, TABLE], X[rows].sum(0, np.int32)[::-1])


@needs_gpu
@pytest.mark.parametrize("source", GATHERS)
def test_a_load_waits_for_its_row_on_a_gpu(source):
    lines, rows = GATHERS[source]
    check_launch(wb.compile(gather(lines)), [X, TABLE], X[rows].sum(0, np.int32)[::-1])


def test_a_plan_loads_the_table_ahead_of_the_page():
    trace = wb.compile(gather(GATHERS["a shared tile"][0], "order=[0, 1, 2], stage=[0, 1, 2]"), target="sm_90")
    assert "statements 0 (2 iterations early), 1 (1 iteration early), 2." in remarks(trace)
    check_every_snapshot(trace, [X, TABLE], X[PAGES].sum(0, np.int32)[::-1])


def test_the_table_is_still_loaded_early_and_a_remark_says_why_the_page_is_not():
    trace = wb.compile(gather(GATHERS["a shared tile"][0], "num_stages=3"), target="sm_90")
    assert "loads `rows` with TMA" in remarks(trace)
    assert "`s` is not loaded early, because it reads `rows`, which is written (line" in remarks(trace)
    check_every_snapshot(trace, [X, TABLE], X[PAGES].sum(0, np.int32)[::-1])


def test_a_table_from_before_the_loop_holds_no_load_back():
    lines = ["T.copy(table[k, :], more)", "T.copy(x[rows[k % 4], :], s)", "if more[0] >= 0:", f"    {ADD}"]
    text = str(gather(lines)).replace("T.clear(total)", "T.clear(total); T.copy(table[1, :], rows)")
    trace = wb.compile(wb.parse(text), target="sm_90")
    assert "`cp.async` loads `s`" in remarks(trace) and "loads `more` with TMA" in remarks(trace)
    check_every_snapshot(trace, [X, TABLE], X[TABLE[1, [0, 1, 2, 3, 0]]].sum(0, np.int32)[::-1])


def test_a_load_under_a_condition_has_a_remark():
    trace = wb.compile(gather(GATHERS["a condition"][0]), target="sm_80")
    assert "`s` is not loaded early, because it stands under an `if`" in remarks(trace)


HAND_OVER = """
full, empty = T.alloc_shared(1, "uint64"), T.alloc_shared(1, "uint64")
if t == 0:
    T.mbarrier_init(full[0], 128)
    T.mbarrier_init(empty[0], 128)
T.sync_threads()
if t >= 128:
    for k in {producer_loop}:
        T.mbarrier_wait(empty[0], (k + 1) % 2)
        {produce}
        T.mbarrier_arrive(full[0])
else:
    T.clear(total)
    for k in {consumer_loop}:
        T.mbarrier_wait(full[0], k % 2)
        {consume}
        for i in T.Parallel(32): total[i] += s[31 - i]
        T.mbarrier_arrive(empty[0])
    T.copy(total, y)
"""
PIPELINED = "T.Pipelined(5, num_stages=2)"


@pytest.mark.parametrize(
    ("producer_loop", "produce", "consumer_loop", "consume"),
    [
        ("range(5)", "T.copy(table[k, :], rows)", PIPELINED, "T.copy(x[rows[2], :], s)"),
        (PIPELINED, "T.copy(x[table[k, 2], :], s)", "range(5)", "pass"),
        (
            "range(5)",
            "T.copy(table[k, :], rows)",
            "T.Pipelined(5, order=[0, 1, 2, 3, 4], stage=[0, 0, 0, 0, 0])",
            "row = rows[2]; T.copy(x[row, :], s)",
        ),
    ],
    ids=["the producer writes the index", "the consumer reads the tile", "a plan leaves a name below its wait"],
)
def test_roles_that_are_written_by_hand_keep_their_dependences(producer_loop, produce, consumer_loop, consume):
    body = HAND_OVER.format(producer_loop=producer_loop, produce=produce, consumer_loop=consumer_loop, consume=consume)
    trace = wb.compile(kernel(ARRAYS, OPENING + body, "1, threads=256"), target="sm_90")
    check_every_snapshot(trace, [X, TABLE], X[PAGES].sum(0, np.int32)[::-1])


def test_a_tile_is_not_refilled_while_a_store_still_reads_it():
    body = """
    s = T.alloc_shared(32, "int32")
    for k in T.Pipelined(8, num_stages=2):
        if t == 0:
            T.wait_group("store")
        T.copy(x[k, :], s)
        if t == 0:
            T.bulk_store(s, y[k, :])
            T.commit_group("store")
    if t == 0:
        T.wait_group("store")
    """
    trace = wb.compile(kernel({"x": ARRAYS["x"], "y": ARRAYS["x"]}, body), target="sm_90")
    assert "`s` may still be in use" in remarks(trace)
    check_every_snapshot(trace, [X], X)


@pytest.mark.parametrize("target", TARGETS)
def test_barriers_that_are_written_out_keep_a_copy_between_them(target):
    body = """
    s = T.alloc_shared(32, "int32")
    for k in T.Pipelined(8, num_stages=2):
        T.sync_threads()
        T.copy(x[k, :], s)
        T.sync_threads()
        T.copy(s, y[k, :])
    """
    module = kernel({"x": ARRAYS["x"], "y": ARRAYS["x"]}, body, "1, threads=32, barriers='explicit'")
    check_every_snapshot(wb.compile(module, target=target), [X], X)


def test_a_product_gives_its_tiles_back_at_once_if_the_producer_has_no_others():
    body = """
    a, b = T.alloc_shared((64, 16), "float16"), T.alloc_shared((16, 16), "float16")
    bars = T.alloc_shared(2, "uint64")
    if t == 0:
        T.mbarrier_init(bars[0], 128)
        T.mbarrier_init(bars[1], 128)
    T.sync_threads()
    if t < 128:
        c = T.alloc_fragment((64, 16), "float32")
        T.clear(c)
        for k in range(3):
            T.mbarrier_wait(bars[0], k % 2)
            T.gemm(a, b, c)
            T.mbarrier_arrive(bars[1])
        T.copy(c, y)
    else:
        for k in range(3):
            T.mbarrier_wait(bars[1], (k + 1) % 2)
            T.copy(x[0, k * 16], a)
            T.copy(x[k * 16, 0], b)
            T.mbarrier_arrive(bars[0])
    """
    x = np.random.default_rng(0).integers(-2, 3, (64, 48)).astype(np.float16)
    module = kernel({"x": "(64, 48), 'float16'", "y": "(64, 16), 'float32'"}, body, "1, threads=256")
    check_every_snapshot(wb.compile(module, target="sm_90"), [x], np.float32(x @ x[:48, :16]))
