"""Pipelines planned by hand, with `order` and `stage`."""

import itertools

import numpy as np
import pytest

import workbench as wb
from tests.host_cuda.hopper import pretend_hopper
from tests.support import check_every_snapshot, check_launch, kernel
from workbench.ir.rewrite import find
from workbench.ir.stmt import Alloc

X = np.random.default_rng(0).integers(-9, 10, (2, 5, 64)).astype(np.int32)
BODY = """
a, b = T.alloc_shared(64, "int32"), T.alloc_shared(64, "int32")
total = T.alloc_fragment(64, "int32")
T.clear(total)
for k in T.Pipelined(5, {plan}):
    T.copy(x[0, k, :], a)
    row = 4 - k
    T.copy(x[1, row, :], b)
    for i in T.Parallel(64):
        total[i] = total[i] * 2 + a[63 - i]
    for i in T.Parallel(64):
        total[i] -= b[63 - i]
T.copy(total, y)
"""
EXPECTED = sum((X[0, k] - X[1, 4 - k])[::-1] * 2 ** (4 - k) for k in range(5))


def compiled(plan, target="sm_80", body=BODY):
    return wb.compile(kernel({"x": "(2, 5, 64), 'int32'", "y": "64, 'int32'"}, body.format(plan=plan)), target=target)


def remarks(trace):
    return " ".join(map(str, trace["canonicalize"].remarks))


def versions(trace):
    tiles = (alloc.buffer for alloc in find(trace["infer_layouts"].ir, Alloc))
    return {tile.name: tile.nbytes // 256 for tile in tiles if tile.name in ("a", "b")}


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("plan", "expected_versions", "said"),
    [
        ("order=[0, 1, 2, 3], stage=[0, 0, 2, 2]", (3, 3), "statements [0, 1] to load 2 iterations early"),
        ("order=[0, 2, 1, 3], stage=[0, 1, 1, 1]", (2, 1), "runs statements [2, 1, 3] in that order"),
        ("order=[1, 0, 2, 3], stage=[0, 0, 0, 0], num_stages=3", (1, 1), "loads nothing early"),
        ("order=[2, 3, 0, 1], stage=[0, 1, 3, 3]", (4, 4), "all early loads start together"),
        ("order=[0, 1, 3, 2], stage=[0, 0, 1, 2]", (3, 3), "in stage 1, but only a copy"),
    ],
)
def test_a_plan_is_followed(plan, expected_versions, said, target, emulated_gpu, monkeypatch):
    trace = compiled(plan, target)
    assert versions(trace) == dict(zip("ab", expected_versions, strict=True))
    assert said in remarks(trace)
    check_every_snapshot(trace, [X], EXPECTED)
    if target == "sm_90":
        pretend_hopper(monkeypatch)
    check_launch(trace, [X], EXPECTED)


@pytest.mark.parametrize("target", ["sm_75", "c"])
def test_targets_without_asynchronous_loads(target):
    check_every_snapshot(compiled("order=[0, 2, 1, 3], stage=[0, 2, 2, 2]", target), [X], EXPECTED)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("order=[0, 1, 2, 3]", "`stage` must be a list"),
        ("order=[0, 1, 2, -1], stage=[0, 0, 1, 1]", "`order` must be a list of whole numbers"),
        ("order=[0, 1, 2, 3], stage=[0, 0, 1.5, 2]", "`stage` must be a list"),
        ("order=[0, 1, 2, 3], stage=[0, 0, 1]", "`order` has 4 numbers and `stage` has 3"),
        ("order=[0, 1, 1, 3], stage=[0, 0, 1, 1]", "place 1 to more than one"),
        ("order=[0, 1, 2, 3], stage=[0, 0, 99, 99]", "the limit is 15"),
        ("order=[0, 1, 2], stage=[0, 0, 1]", r"for 3 statements, but the loop has 4: 0 \(line 9\), 1 \(line 11\)"),
        ("order=[0, 1, 2, 3], stage=[1, 0, 0, 1]", r"statement 2 \(line 12\) before statement 0 .*`a`"),
        ("order=[0, 1, 3, 2], stage=[0, 0, 1, 1]", "statement 3 .* before statement 2 .*`total`"),
        (
            "order=[0, 1, 2, 3], stage=[0, 0, 1, 2]",
            "of the next iteration .*`total` passes from iteration to iteration",
        ),
    ],
)
def test_a_wrong_plan_is_refused_at_its_line(plan, message):
    with pytest.raises(wb.Error, match=message) as raised:
        compiled(plan)
    assert plan in raised.value.span.text


def test_a_load_cannot_overtake_the_store_that_feeds_it():
    body = """
    a = T.alloc_shared(64, "int32")
    for k in T.Pipelined(4, {plan}):
        T.copy(x[0, k, :], a)
        T.copy(a, x[0, k + 1, :])
    """
    with pytest.raises(wb.Error, match="`x` passes from iteration to iteration"):
        compiled("order=[0, 1], stage=[0, 1]", body=body)


def test_a_name_for_a_changing_value_is_a_statement():
    body = """
    v = T.alloc_var("int32", 1)
    for k in T.Pipelined(3, {plan}):
        v += 1
        seen = v * 10
        y[t] = seen
    """
    check_every_snapshot(compiled("order=[0, 1, 2], stage=[0, 0, 0]", body=body), [X], np.full(64, 40, np.int32))
    with pytest.raises(wb.Error, match="`seen`"):
        compiled("order=[0, 2, 1], stage=[0, 0, 0]", body=body)


def test_a_plan_is_accepted_just_if_running_it_literally_keeps_every_dependence():
    uses = [(0, 2), (1, 3), (2, 3)]
    for order, stage in itertools.product(itertools.permutations(range(4)), [(0, 0, 0, 0), (0, 1, 0, 1)]):
        events = sorted(itertools.product(range(3), range(4)), key=lambda e: (e[0] + stage[e[1]], order[e[1]]))
        totals = [event for event in events if event[1] >= 2]
        is_legal = totals == sorted(totals) and all(events.index((0, a)) < events.index((0, b)) for a, b in uses)
        try:
            trace = compiled(f"order={order}, stage={stage}")
        except wb.Error:
            assert not is_legal
        else:
            assert is_legal
            trace.run(X, y := np.zeros(64, np.int32))
            np.testing.assert_array_equal(y, EXPECTED)
