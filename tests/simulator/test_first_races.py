"""Lost updates and gathers in place: each gives the right value or a race fault, in every snapshot."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, kernel, kernel_text
from workbench.simulator import plan

ARRAYS = {"p": "64, 'int32'", "x": "64, 'int32'", "y": "64, 'int32'"}
ONES, IDENTITY = np.ones(64, np.int32), np.arange(64, dtype=np.int32)
SHUFFLED = IDENTITY * 5 % 64
SHARED = 's = T.alloc_shared(64, "int32")\nT.copy(x, s)\n'
FRAGMENT = 's = T.alloc_fragment(64, "int32")\nT.copy(x, s)\n'
EACH = "for i in T.Parallel(64):\n    "


def compiled(body, launch="1, threads=32", target="sm_80"):
    return wb.compile(kernel(ARRAYS, body, launch), target=target)


def colliding(first, second):
    places = IDENTITY.copy()
    places[second] = first
    return places


def race_in(program, p, x=ONES):
    y = np.full(64, 7, np.int32)
    with pytest.raises(wb.Fault) as fault:
        program.run(p, x, y)
    assert fault.value.kind == "race" and (y == 7).all()
    return fault.value


def race_throughout(trace, p, x=ONES):
    faults = [race_in(program, p, x) for program in (trace[0], trace[len(trace) // 2], trace[-1], trace)]
    assert len({str(fault) for fault in faults}) == 1
    assert "T.atomic_add" in faults[0].hint and "second buffer" in faults[0].hint
    return faults[0]


@pytest.mark.parametrize("target", ["sm_75", "sm_90", "c"])
@pytest.mark.parametrize("rival", [4, 35], ids=["neighbours", "on one thread"])
@pytest.mark.parametrize(
    ("opening", "line"),
    [
        ("", "y[p[i]] += x[i]"),
        ("", "y[p[i]] = i"),
        ("", "y[i] = y[p[i]]"),
        ("", "old = y[p[i]]; y[p[i]] = old + 1"),
        ("", "for k in range(2): y[p[i]] += k"),
        ("", "T.atomic_add(y[p[i]], 1); y[i] = 0"),
        (SHARED, "s[p[i]] += 1"),
        (FRAGMENT, "s[i] = s[p[i]]"),
    ],
)
def test_two_iterations_that_collide_are_both_named(opening, line, rival, target):
    if line.startswith("for"):
        line = line.replace(": ", ":\n        ")
    fault = race_throughout(compiled(opening + EACH + line, target=target), colliding(3, rival))
    assert "iteration i = 3 " in fault.message and f"iteration i = {rival} " in fault.message
    assert fault.element == (3,) and fault.span.text in line


def test_nested_loops_name_both_indices():
    body = "for i in T.Parallel(8):\n    for j in T.Parallel(8):\n        y[p[i * 8 + j]] += 1"
    assert "i = 4, j = 3" in race_throughout(compiled(body), colliding(3, 35)).message


def test_a_store_that_agreed_with_another_is_still_remembered():
    body = EACH + "y[p[i]] = 0\n    if i == 35:\n        y[p[i]] = 1"
    assert "iteration i = 3 " in race_throughout(compiled(body), colliding(3, 35)).message


@pytest.mark.parametrize("threads", [32, 64])
@pytest.mark.parametrize(
    "body",
    [
        "y[p[t]] += x[t]",
        "y[p[t]] += 1",
        "place = p[t]\nold = y[place]\nnew = old + x[t]\ny[p[t]] = new",
        "total = y[p[t]]\nfor k in range(2):\n    total += x[k]\ny[p[t]] = total",
        SHARED + "s[p[t]] = T.max(s[p[t]], x[t])",
        FRAGMENT + "s[p[t]] += x[t]",
        "old = y[p[t]]\nT.sync_threads()\ny[p[t]] = old + 1",
        "old = y[0]\nT.sync_threads()\nif p[t] == 3:\n    y[0] = old + 1",
        SHARED + "s[t] = y[p[t]]\ny[p[t]] = s[t] + 1",
        "if p[t] == 3:\n    y[0] += 1",
        FRAGMENT + "if p[t] == 3:\n    s[0] += 1",
    ],
)
def test_two_threads_lose_an_update_even_if_their_sums_are_equal(body, threads):
    fault = race_throughout(compiled(body, f"1, threads={threads}"), colliding(3, 20))
    assert fault.threads == ((0, 3), (0, 20)) and "one update is lost" in fault.message


@pytest.mark.parametrize(
    ("reduction", "specials", "expected"),
    [("max", [0.0, -0.0, -0.0, 0.0], 0), ("sum", [np.nan, np.inf, -np.inf, 1], np.nan)],
)
def test_threads_that_store_a_zero_or_a_nan_of_either_sign_agree(reduction, specials, expected):
    body = f"""
        a, total = T.alloc_fragment(64, "float32"), T.alloc_fragment(1, "float32")
        T.copy(x, a)
        T.reduce_{reduction}(a, total, dim=0)
        y[0] = total[0]"""
    trace = wb.compile(kernel({"x": "64, 'float32'", "y": "1, 'float32'"}, body, "1, threads=32"), target="sm_80")
    x = np.random.default_rng(0).permutation(np.float32(specials + [-1] * 60))
    check_every_snapshot(trace, [x], np.float32([expected]))


def test_an_update_is_lost_in_a_kernel_that_is_written_at_the_thread_level():
    race_throughout(compiled("y[0] += x[t]", "1, threads=64, level='thread'"), IDENTITY)


@pytest.mark.parametrize("body", ["y[p[t]] = t", SHARED + "s[p[t]] = t", FRAGMENT + "s[p[t]] = t"])
def test_two_threads_store_different_values(body):
    trace = compiled(body)
    for program in (trace[0], trace):
        assert set(race_in(program, colliding(3, 20)).threads) == {(0, 3), (0, 20)}


@pytest.mark.parametrize("target", ["sm_80", "c"])
@pytest.mark.parametrize(
    "line", ["y[p[bx * 32 + i]] += 1", "y[p[bx * 32 + i]] = bx", "y[bx * 32 + i] = y[p[bx * 32 + i]]"]
)
def test_two_blocks_collide(line, target):
    trace = compiled(f"for i in T.Parallel(32):\n    {line}", "2, threads=32", target)
    assert {block for block, _ in race_throughout(trace, colliding(3, 40)).threads} == {0, 1}


@pytest.mark.parametrize(
    ("body", "blocks", "words"),
    [
        ("y[0] += x[t]", 1, "thread 0 and thread 1"),
        ("y[0] += 1", 1, "thread 0 and thread 1"),
        ("old = y[0]\ny[0] = old + 1", 1, "thread 0 and thread 1"),
        ("for k in range(2):\n    y[t // 8] += x[k]", 1, "thread 0 and thread 1"),
        (SHARED + "if t >= 16:\n    s[0] += x[t]", 1, "thread 16 and thread 17"),
        (FRAGMENT + "s[0] += x[t]", 1, "thread 0 and thread 1"),
        (EACH + "y[p[i] % 4] += 1", 1, "two of the iterations 0 to 4"),
        (EACH + "y[i] = y[63 - i]", 1, r"\(63,\) writes an element of `y` that \(0,\) reads"),
        ("if t == 0:\n    y[0] += x[bx]", 2, "block 0 writes an element of `y` that block 1 reads"),
        (EACH + "y[i] += x[i]", 2, "block 0 writes an element of `y` that block 1 reads"),
        ("T.clear(y)\nT.atomic_add(y, x)", 2, "block 0 writes an element of `y` that block 1 adds to"),
    ],
)
def test_a_certain_race_is_refused_and_is_a_fault_of_the_first_snapshot_too(body, blocks, words):
    for target in ("sm_80", *(() if "t" in set(body.replace("[", " ").replace("]", " ").split()) else ("c",))):
        with pytest.raises(wb.Fault, match=words) as refusal:
            compiled(body, f"{blocks}, threads=32", target)
        assert refusal.value.kind == "race" and "T.atomic_add" in refusal.value.hint
        assert refusal.value.span.text in body
    race_in(refusal.value.trace[0], IDENTITY)


def first(value):
    return np.int32([value, *[0] * 63])


X = IDENTITY + 1
CORRECT = {
    EACH + "y[p[i]] += x[i]": X[np.argsort(SHUFFLED)],
    EACH + "T.atomic_add(y[p[i] // 64], x[i])": first(X.sum()),
    EACH + "y[0] = 5": first(5),
    EACH + "if x[i] > 9:\n        y[0] = 5\n    if p[i] > 9:\n        y[0] = 5": first(5),
    EACH + "y[p[i] // 2] = p[i] // 2": np.where(IDENTITY < 32, IDENTITY, 0),
    "for i, j in T.Parallel(64, 4):\n    y[i] = x[i]": X,
    FRAGMENT + "for i, j in T.Parallel(64, 4):\n    s[i] = p[i]\nT.copy(s, y)": SHUFFLED,
    SHARED + EACH + "if i < 32:\n        s[i] = s[32 + p[i] % 32]\nT.copy(s, y)": np.r_[
        X[32 + SHUFFLED[:32] % 32], X[32:]
    ],
    "y[0] = x[3]": first(4),
    "y[0] += x[3]": first(4),
    "if t == 5:\n    y[0] += 1": first(1),
    "for _ in T.Parallel(1):\n    y[0] += 1": first(1),
    "for k in range(64):\n    y[p[k] // 64] += 1": first(64),
    "old = y[0]\nT.sync_threads()\ny[0] = old + 1": first(1),
    FRAGMENT + "s[0] += 1\nif t >= 32:\n    s[0] += 1\nT.copy(s, y)": X + first(2),
    "y[p[t]] += x[t]": X[np.argsort(SHUFFLED)],
    SHARED + "s[t] = s[p[t]]\nT.copy(s, y)": X[SHUFFLED],
    SHARED + "s[64 - s[63 - t]] = p[t]\nT.copy(s, y)": SHUFFLED,
    SHARED + "T.atomic_add(s[t], s[63 - t])\nT.copy(s, y)": X + X[::-1],
    SHARED + "if t % 2 == 0:\n    T.atomic_add(s[t], s[62 - t])\nT.copy(s, y)": np.where(X % 2, 64, X),
}


@pytest.mark.parametrize("body", CORRECT)
def test_a_correct_program_raises_no_alarm(body):
    trace = compiled(f"T.clear(y)\n{body}", "1, threads=64")
    check_every_snapshot(trace, [SHUFFLED, X], CORRECT[body].astype(np.int32))


@pytest.mark.parametrize("budget", [50, plan.LANE_BUDGET], ids=["block by block", "all at once"])
def test_blocks_may_all_raise_one_flag(budget, monkeypatch):
    monkeypatch.setattr(plan, "LANE_BUDGET", budget)
    trace = compiled(EACH + "if p[i] == bx * 45:\n        y[0] = 5", "2, threads=32")
    for snapshot in trace:
        y = np.zeros(64, np.int32)
        snapshot.run(IDENTITY, ONES, y)
        np.testing.assert_array_equal(y, first(5))


def test_jit_reports_the_race():
    histogram = wb.jitting.CompiledKernel(compiled(EACH + "y[p[i]] += 1"), made=(2,), returned=2)
    if not wb.backends.device.attached():
        with pytest.raises(wb.Fault, match="iteration"):
            histogram(IDENTITY // 2, ONES)
    np.testing.assert_array_equal(histogram(SHUFFLED, ONES), ONES)


def test_a_remark_says_what_only_the_data_can_tell():
    assert "a launch does not" in " ".join(map(str, compiled(EACH + "y[p[i]] += 1")["canonicalize"].remarks))
    assert not compiled(EACH + "y[i] += p[i]")["canonicalize"].remarks


def test_an_edit_that_repairs_the_race_is_not_blamed_for_it():
    trace = compiled(EACH + "y[p[i]] += 1")
    repaired = trace.resume(
        "canonicalize", kernel_text(ARRAYS, EACH + "T.atomic_add(y[p[i]], 1)", "1, threads=32", "f")
    )
    y = np.zeros(64, np.int32)
    repaired.run(IDENTITY * 0, ONES, y)
    np.testing.assert_array_equal(y, first(64))


def test_cores_do_not_share_blocks_that_may_update_one_element():
    assert "omp parallel" not in compiled(EACH + "y[p[i] + bx] += 1", "2, threads=32", "c").source
    assert "omp parallel" in compiled("for i in T.Parallel(32):\n    y[bx * 32 + i] += 1", "2, threads=32", "c").source
