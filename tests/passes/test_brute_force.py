"""What isl works out, footprints and dependences, against walking through every point."""

import itertools
import random

import islpy as isl
import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot
from workbench import te

ACCESSES = {
    "[i - 1, j]; c[i, j] -> p[i + 1, j + 2]": lambda i, j: [(i - 1, j), (i + 1, j + 2)],
    "[j, 2i]": lambda i, j: [(j, 2 * i)],
    "[8 - i, floor(j/3)]; c[i, j] -> p[i, j]": lambda i, j: [(8 - i, j // 3), (i, j)],
    "[max(0, i - 2), (j + i) mod 4]": lambda i, j: [(max(0, i - 2), (j + i) % 4)],
}
ORDERS = {
    "floor(i/3), floor(j/2), i mod 3, j mod 2": lambda i, j: (i // 3, j // 2, i % 3, j % 2),
    "floor((7i + j)/4), (7i + j) mod 4": lambda i, j: ((7 * i + j) // 4, (7 * i + j) % 4),
    "i + j, j": lambda i, j: (i + j, j),
}


@pytest.mark.parametrize(("access", "order"), list(itertools.product(ACCESSES, ORDERS)))
def test_footprints_agree_with_brute_force(access, order):
    for level in range(2):
        transform = wb.ComputeAtTransform(
            "{ p[i, j] : 0 <= i < 9 and 0 <= j < 8 }",
            "{ c[i, j] : 0 <= i < 5 and 0 <= j < 7 }",
            f"{{ c[i, j] -> p{access} }}",
            "{ p[i, j] -> p[i, j] }",
            f"{{ c[i, j] -> c[{order}] }}",
            level,
        )
        needs = {}
        for point in np.ndindex(5, 7):
            inside = {(y, x) for y, x in ACCESSES[access](*point) if 0 <= y < 9 and 0 <= x < 8}
            needs.setdefault(ORDERS[order](*point)[: level + 1], set()).update(inside)
        pairs = (f"c{list(prefix)} -> p{list(element)}" for prefix, found in needs.items() for element in found)
        assert transform.needs.set_tuple_name(isl.dim_type.in_, "c").is_equal(isl.Map(f"{{ {'; '.join(pairs)} }}"))
        boxes = [np.ptp(list(found), axis=0) + 1 for found in needs.values() if found]
        assert transform.shape == np.max(boxes, axis=0).tolist()
        assert transform.producer_evaluations == sum(map(len, needs.values()))


def test_counting_a_large_image_does_not_visit_it():
    transform = wb.ComputeAtTransform(
        "{ p[y, x] : 0 <= y < 8194 and 0 <= x < 8192 }",
        "{ c[y, x] : 0 <= y < 8192 and 0 <= x < 8192 }",
        "{ c[y, x] -> p[v, x] : y <= v <= y + 2 }",
        "{ p[y, x] -> p[y, x] }",
        "{ c[y, x] -> c[floor(y/8), floor(x/32), y mod 8, x mod 32] }",
        level=1,
    )
    assert transform.producer_evaluations == 1024 * 10 * 8192


@pytest.mark.parametrize("seed", range(24))
def test_a_new_order_of_a_recurrence_is_refused_exactly_if_it_flips_a_pair(seed):
    rng = random.Random(seed)
    offsets = rng.sample([(1, -2), (1, -1), (1, 0), (1, 1), (2, -1), (0, 1), (0, 2)], 2)
    skew, height, width, swap = rng.choice([0, 0, 1, 2, -1]), rng.randint(1, 3), rng.randint(1, 4), rng.random() < 0.4
    state = te.placeholder((6, 7), "int32")

    def formula(i, j):
        reads = [te.if_then_else(te.all(i >= y, j >= x, j < 7 + x), state[i - y, j - x], 1) for y, x in offsets]
        return reads[0] + 2 * reads[1]

    result = te.scan(te.compute((1, 7), lambda _, j: j), update := te.compute((6, 7), formula), state)
    s = te.create_schedule(result.op)
    loops = s[update].skew(*update.op.axis, skew) if skew else update.op.axis
    io, jo, ii, ji = s[update].tile(*loops, height, width)
    if swap:
        s[update].reorder(jo, io, ji, ii)

    def time(i, j):
        diagonal = j + (skew * i if skew >= 0 else 5 - i)
        iterations = np.array([[i // height, diagonal // width], [i % height, diagonal % width]])
        return (iterations[:, ::-1] if swap else iterations).ravel().tolist()

    expected, flips = np.tile(np.arange(7, dtype=np.int32), (6, 1)), False
    for i, j in itertools.product(range(1, 6), range(7)):
        sources = [(i - y, j - x) if i >= y and 0 <= j - x < 7 else None for y, x in offsets]
        expected[i, j] = np.dot([1, 2], [expected[source] if source else 1 for source in sources])
        flips |= any(source and source[0] > 0 and time(*source) > time(i, j) for source in sources)
    if flips:
        with pytest.raises(wb.Error, match="This order would change") as refusal:
            wb.compile(s, [result])
        assert time(*refusal.value.figure.source) > time(*refusal.value.figure.sink)
    else:
        check_every_snapshot(wb.compile(s, [result], target="c"), [], expected)
