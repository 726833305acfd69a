"""Layout algebra, against tables worked out by brute force."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench import tile as T
from workbench.ir.build import Value
from workbench.ir.layout import NOTHING, Fragment, Layout, swizzled

few = settings(max_examples=15)
shapes = st.lists(st.integers(1, 12), min_size=1, max_size=3).map(tuple)


@st.composite
def permutations(draw, shape=(8, 32)):
    """Layouts without padding, on a tile of 256 elements."""
    rows, columns = shape
    shift = draw(st.integers(0, 7))
    return draw(
        st.sampled_from(
            [
                Layout.row_major(shape),
                swizzled(shape, "float16"),
                swizzled(shape, "float32"),
                T.Layout(shape, lambda i, j: (j, i)),
                T.Layout(shape, lambda i, j: (i // 2, j // 4, i % 2, j % 4)),
                T.Layout(shape, lambda i, j: (rows - 1 - i, j ^ shift)),
                T.Layout(shape, lambda i, j: (i, (j + i * shift) % columns)),
            ]
        )
    )


@few
@given(permutations(), permutations(), permutations())
def test_composition_looks_one_table_up_in_the_other_and_is_associative(a, b, c):
    np.testing.assert_array_equal(a.compose(b).table, a.table.ravel()[b.table])
    assert a.compose(b).compose(c).same_as(a.compose(b.compose(c)))


@few
@given(permutations())
def test_an_inverse_undoes_from_either_side(layout):
    assert layout.inverse().compose(layout).same_as(Layout.row_major(layout.shape))
    assert layout.compose(layout.inverse()).same_as(Layout.row_major((256,)))


@pytest.mark.parametrize(
    "layout",
    [T.Layout((100, 64), lambda i, j: i * 65 + j), swizzled((3, 24, 128), "float16"), swizzled((256, 256), "int8")],
)
def test_large_padded_and_swizzled_layouts_have_an_inverse_formula(layout):
    assert layout.inverse().compose(layout).same_as(Layout.row_major(layout.shape))


@few
@given(shapes, st.sampled_from([1, 24, 32, 96, 128]), st.sampled_from([Fragment.dealt, Fragment.padded]))
def test_a_default_fragment_holds_each_element_once_and_its_inverse_finds_it(shape, threads, make):
    fragment = make(shape, threads, 1)
    assert sorted(fragment.table[fragment.table != NOTHING]) == list(range(math.prod(shape)))
    np.testing.assert_array_equal(fragment.table.ravel()[fragment.inverse().table].ravel(), range(math.prod(shape)))


@few
@given(permutations(), st.sampled_from([8, 32, 100]))
def test_a_fragment_given_from_the_tile_puts_each_element_where_it_was_told(order, threads):
    def place(i, j):
        position = Value(order.offset_of((i.expr, j.expr)))
        return position % threads, position // threads

    fragment = T.Fragment((8, 32), forward_fn=place)
    np.testing.assert_array_equal(fragment.table[order.table % threads, order.table // threads].ravel(), range(256))
    offsets = order.compose(fragment)
    held = offsets.table != NOTHING
    np.testing.assert_array_equal(offsets.table[held], np.add(*np.nonzero(held) * np.array([[1], [threads]])))


def test_replicas_and_registers_follow_from_a_thread_map_alone():
    fragment = T.Fragment((4, 8), forward_thread_fn=lambda i, j, copy: copy * 8 + j, replicate=2)
    assert fragment.holders((3, 5)) == [(5, 3), (13, 3)]


def test_two_elements_in_one_place_are_refused():
    with pytest.raises(wb.Error, match=r"both \(0, 0\) and \(0, 1\) in register 0 of thread 0"):
        T.Fragment((2, 2), forward_thread_fn=lambda i, j: i, forward_index_fn=lambda i, j: 0)
