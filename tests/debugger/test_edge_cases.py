"""A value that the program guards against is tried, even where its neighbours would be faults."""

import numpy as np
import pytest

import workbench as wb


def program(body, dtype="int32"):
    lines = "".join(f"            {line}\n" for line in body.split("; "))
    return wb.parse(f"""@T.prim_func
def f(x: T.Tensor((48,), "{dtype}"), k: T.Tensor((48,), "int32"), s: T.int32, y: T.Tensor((48,), "int32")):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(48):
{lines}""")


def compiled(body, dtype="int32"):
    return wb.compile(program(body, dtype), target="sm_80")


GUARDED = {
    "the result for a zero divisor": ("y[i] = x[i] % k[i] if k[i] != 0 else 9", "else 9", "else 8"),
    "a lost guard": ("y[i] = x[i] // k[i] if k[i] != 0 else 9", " if k[i] != 0 else 9", ""),
    "a guard that lets zero in": ("y[i] = x[i] // k[i] if k[i] > 0 else 9", "k[i] > 0", "k[i] >= 0"),
    "a clamped divisor": ("y[i] = x[i] // T.max(k[i], 1)", "k[i], 1", "k[i], 0"),
    "a scalar divisor": ("y[i] = x[i] // s if s != 0 else 9", "else 9", "else 8"),
    "beside an unguarded divisor": ("y[i] = 50 // x[i] + (50 // k[i] if k[i] != 0 else 9)", "else 9", "else 8"),
    "an index to ignore": ("y[i] = 9 if k[i] == -77 else x[k[i]]", "= 9", "= 8"),
    "a scalar index to ignore": ("y[i] = 9 if s == 500 else x[s]", "= 9", "= 8"),
    "negative indices beside an unguarded one": ("y[i] = x[s] + (9 if k[i] < 0 else x[k[i]])", "(9", "(8"),
    "a rare multiple": ("y[i] = 9 if x[i] % 360 == 0 and x[i] > 0 else 1", "% 360", "% 361"),
}
BINS = "if 0.0 <= x[i] < 60.0:;     T.atomic_add(y[T.min(T.int32(x[i] / 5), 11)], 1)"


def assert_only_the_edit_is_blamed(trace, old, new, *arrays):
    assert trace.verify(*arrays).ok
    assert old in trace[1].text
    edited = trace.resume(1, trace[1].text.replace(old, new))
    assert edited.verify(*arrays, launch=False).first_bad == edited[1].name


@pytest.mark.parametrize("name", GUARDED)
def test_a_bug_behind_a_guard_is_found(name):
    body, old, new = GUARDED[name]
    assert_only_the_edit_is_blamed(compiled(body), old, new)


def test_a_histogram_that_takes_in_its_upper_edge_is_found():
    assert_only_the_edit_is_blamed(compiled(BINS, "float32"), "< 60.0", "<= 60.0")


def test_halving_is_exact_and_so_leaves_no_floor_in_doubt():
    trace = compiled("y[i] = T.floor(T.float32(k[i] % 2 * 2 + 2) / 2.0) + x[i]", "float32")
    assert_only_the_edit_is_blamed(trace, "/ 2.0", "/ 4.0")


def test_a_loop_over_tiles_that_hang_over_the_edge_gets_an_iteration():
    text = """
@T.prim_func
def f(count: T.int32, x: T.Tensor((59,), "int32"), y: T.Tensor((64,), "int32")):
    with T.Kernel(1, threads=32):
        tile = T.alloc_shared((64,), "int32")
        T.clear(y)
        for k in range(count):
            T.copy(x[k * 64], tile)
            for i in T.Parallel(64):
                y[i] += tile[i] * 77"""
    assert_only_the_edit_is_blamed(wb.compile(wb.parse(text), target="sm_80"), "* 77", "* 78")


def test_the_users_arrays_need_not_hold_the_edge_case_and_do_not_get_it():
    x, k, y = (np.ones(48, "int32") for _ in range(3))
    body, old, new = GUARDED["an index to ignore"]
    assert_only_the_edit_is_blamed(compiled(body), old, new, x, k, 1, y)
    assert (k == 1).all()


def test_an_edge_case_that_makes_a_loop_too_long_is_left_out():
    verdict = compiled("y[i] = 0; for j in range(T.min(s, 2000000000)):;     y[i] = y[i] * 3 + x[i]").verify()
    assert verdict.ok and "some edge cases, which would take long" in str(verdict)


@pytest.mark.parametrize(("condition", "untaken"), [("x[i] == 4321", 0), ("x[i] * x[i] + k[i] * k[i] == 1234567", 1)])
def test_the_verdict_names_a_branch_that_no_data_took(condition, untaken):
    verdict = compiled(f"if {condition}:;     y[i] = 1; else:;     y[i] = 2").verify(launch=False)
    assert verdict.ok and sum("no data took" in each for each in verdict.not_checked) == untaken
