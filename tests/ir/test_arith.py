import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.ir.analysis.independence import is_independent
from workbench.ir.arith.bounds import Interval, bounds, ranges_of
from workbench.ir.arith.inequalities import narrowed
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import fit_digits, tabulate
from workbench.ir.expr import Binary, Buffer, Const, Var
from workbench.ir.stmt import If, Store, loop

x, y, z = VARS = Var("x"), Var("y"), Var("z")
RANGES = {x: Interval(0, 39), y: Interval(-5, 6), z: Interval(0, 3)}
POINTS = dict(zip(VARS, np.ix_(*(np.arange(low, high + 1) for low, high in RANGES.values())), strict=True))
PYTHON = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
PYTHON |= {"^": operator.xor, "&": operator.and_, "min": np.minimum, "max": np.maximum}
PYTHON |= {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}

divisors = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 16, 32, -4]).map(Const)
indices = st.recursive(
    st.sampled_from(VARS) | st.integers(-9, 17).map(Const),
    lambda inner: (
        st.builds(Binary, st.sampled_from(["*", "//", "%"]), inner, divisors)
        | st.builds(Binary, st.sampled_from(["+", "+", "+", "-", "^", "&", "min", "max"]), inner, inner)
        | st.builds(lambda a, n: a // n * n + a % n, inner, divisors)
    ),
    max_leaves=8,
)


def brute_force(expr):
    if isinstance(expr, Binary):
        return PYTHON[expr.op](brute_force(expr.left), brute_force(expr.right))
    return POINTS[expr] if isinstance(expr, Var) else expr.value


@settings(max_examples=1000)
@given(indices)
def test_a_simplified_index_has_the_same_value_everywhere_and_stays_in_its_bounds(expr):
    values = brute_force(expr)
    assert np.all(tabulate(simplify(expr, RANGES), POINTS) == values)
    low, high = bounds(expr, RANGES)
    assert low <= np.min(values) <= np.max(values) <= high


@settings(max_examples=300)
@given(st.builds(Binary, st.sampled_from(["<", ">=", "==", "!="]), indices, indices))
def test_a_simplified_condition_has_the_same_value_everywhere(condition):
    assert np.all(tabulate(simplify(condition, RANGES), POINTS) == brute_force(condition))


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (x % 12 % 4, "x % 4"),
        (x % 10 % 4, "x % 10 % 4"),
        ((x * 4 + z) // 4, "x"),
        ((x * 4 + z) % 8, "x % 2 * 4 + z"),
        (x // 4 * 4 + x % 4, "x"),
        (x // 2 % 4 * 2 + x % 2, "x % 8"),
        (x // 2 // 4, "x // 8"),
        (Const(63) - x, "63 - x"),
        (x * 8 + z < 320, "T.bool(True)"),
    ],
)
def test_indices_read_as_a_person_would_write_them(expr, text):
    assert str(simplify(expr, RANGES)) == text


def test_floats_are_never_rearranged():
    value = Var("value", "float32")
    for expr in (Binary("-", value, value), Binary("*", Const(0, "float32"), value), Binary("==", value, value)):
        assert simplify(expr) is expr


def test_a_table_of_digits_gives_its_formula_and_any_other_none():
    assert str(simplify(fit_digits(np.array([0, 1, 4, 5, 8, 9]), x), {x: Interval(0, 5)})) == "x // 2 * 4 + x % 2"
    assert fit_digits(np.array([0, 1, 3, 2]), x) is None


@pytest.mark.parametrize(("guard", "expected"), [(16, True), (17, True), (18, False), (24, False)])
def test_a_guard_keeps_a_partial_tile_in_its_row(guard, expected):
    store = Store(Buffer("out", (Const(1000),), "int32"), (y * 17 + x * 8 + z,), y)
    rows = loop(y, 5, (loop(x, 3, (loop(z, 8, (If(x * 8 + z < guard, (store,)),)),)),))
    written = [{row * 17 + column for column in range(24) if column < guard} for row in range(5)]
    assert (sum(map(len, written)) == len(set().union(*written))) == expected
    assert is_independent(rows, ranges_of(rows)) == expected


@pytest.mark.parametrize("op", ["<", ">="])
@pytest.mark.parametrize("factor", [1, 3, -1, -2])
def test_a_condition_narrows_a_range_to_the_values_that_pass(op, factor):
    for number in range(-4, 5):
        passing = [value for value in range(-5, 7) if PYTHON[op](value * factor, number)]
        assert narrowed(RANGES, Binary(op, y * factor, Const(number)))[y] == (min(passing), max(passing))
