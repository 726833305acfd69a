import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.support import kernel
from workbench.assets.samples.blur import blur
from workbench.simulator import plan

EXPLICIT = 'threads=64, level="thread", barriers="explicit"'
SHARED = 's = T.alloc_shared(64, "int32")\n'


def run(body, blocks=1, output=None):
    output = np.zeros(64, np.int32) if output is None else output
    wb.compile(kernel({"y": "64, 'int32'"}, SHARED + body, f"{blocks}, {EXPLICIT}"), passes=[]).run(output)
    return output


@pytest.mark.parametrize(
    ("body", "blocks", "kind", "message"),
    [
        ("y[t + 1] = 0", 1, "bounds", r"Thread 63 of block 0 writes y\[64\]"),
        ("y[t] = y[t - 1]", 1, "bounds", r"Thread 0 of block 0 reads y\[-1\]"),
        ("if t > 0:\n    s[t] = 1\ny[t] = s[t]", 1, "uninitialized", r"reads s\[0\]"),
        ("s[t] = t\ny[t] = s[63 - t]", 1, "race", r"s\[63\]: thread 63 of block 0 writes .* thread 0 of block 0 reads"),
        ("s[t // 2] = t", 1, "race", r"s\[0\]"),
        ("y[t] = bx", 2, "race", "block 1 writes .* block 0 writes"),
        ("y[0] += 1", 1, "race", r"y\[0\]"),
        ("if t < 40:\n    T.sync_threads()", 1, "barrier", "24 of 64 threads never reach .* first is 40"),
        ("if t == 0:\n    T.move(y[1:5], s[0:4])", 1, "alignment", "byte 4, which must be a multiple of 16"),
    ],
)
def test_a_fault_names_its_witness_and_leaves_the_output_alone(body, blocks, kind, message):
    output = np.full(64, 7, np.int32)
    with pytest.raises(wb.Fault, match=message) as fault:
        run(body, blocks, output)
    assert fault.value.kind == kind
    assert fault.value.span.text in body
    assert (output == 7).all()


def test_threads_may_store_the_same_value_together():
    assert run("y[0] = 5")[0] == 5


def test_a_loop_whose_iterations_depend_on_each_other_runs_in_order():
    np.testing.assert_array_equal(run("if t == 0:\n    for i in range(1, 64):\n        y[i] = y[i - 1] + 1"), range(64))


def test_each_thread_runs_its_own_number_of_iterations():
    np.testing.assert_array_equal(
        run("for i in range(t // 2, t):\n    y[t] += i"), [sum(range(t // 2, t)) for t in range(64)]
    )


accesses = st.tuples(st.sampled_from(["read", "write"]), st.integers(0, 1), st.integers(0, 2), st.integers(0, 1))


@settings(max_examples=300)
@given(st.lists(accesses | st.just("barrier"), max_size=6))
def test_races_are_found_exactly(events):
    lines, seen, epoch, racy = [], [], 0, False
    for event in events:
        if event == "barrier":
            lines.append("T.sync_threads()")
            epoch += 1
            continue
        kind, block, thread, element = event
        lines.append(
            f"if bx == {block} and t == {thread}:\n    "
            + (f"v = y[{element}]" if kind == "read" else f"y[{element}] = 1")
        )
        racy |= any(
            e == element and "write" in (k, kind) and (b != block or (when == epoch and th != thread))
            for k, b, th, e, when in seen
        )
        seen.append((*event, epoch))
    try:
        run("\n".join(lines), blocks=2)
    except wb.Fault:
        assert racy
    else:
        assert not racy


def test_results_and_races_do_not_depend_on_how_much_runs_at_once(monkeypatch):
    monkeypatch.setattr(plan, "LANE_BUDGET", 50)
    image = np.arange(22 * 42, dtype=np.float32).reshape(22, 42)
    for snapshot in wb.compile(*blur(20, 40)):
        output = np.zeros((20, 40), np.float32)
        snapshot.run(image, output)
        np.testing.assert_array_equal(output, image[1:-1, 1:-1])
    with pytest.raises(wb.Fault, match="block 1"):
        run("y[t] = bx", blocks=2)
