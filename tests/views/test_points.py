"""The pictures of integer points, against isl's own enumeration and the recorded cases of compute_at."""

import json

import islpy as isl
import pytest
from hypothesis import given, settings

import workbench as wb
from tests.support import data
from tests.views.sets import enumerated, random_sets
from workbench import te
from workbench.assets.samples.blur import blur
from workbench.views.estimates import count
from workbench.views.pictures import picture_of


@settings(max_examples=60)
@given(random_sets)
def test_counts_agree_with_enumeration(points):
    assert count(points).value == len(enumerated(points))
    assert count(points).is_exact


def test_a_count_that_samples_says_so_and_is_close():
    counted = count(isl.Set("{ [i, j, k] : 0 <= k <= j <= i < 8192 }"))
    assert not counted.is_exact
    assert counted.value == pytest.approx(8192 * 8193 * 8194 // 6, rel=0.01)


@pytest.mark.parametrize("case", data("compute_at")["cases"], ids=lambda case: case["name"])
def test_the_table_of_costs_has_the_recorded_figures(case):
    transform = wb.ComputeAtTransform(**case["inputs"])
    picture, expected = picture_of(transform), case["expected"]
    level = picture["levels"][picture["chosen"]]
    assert len(picture["levels"]) == transform.ctransform.dim(isl.dim_type.out)
    footprint = transform.adjusted_pdomain
    for name, value in picture["selection"].items():
        if (at := footprint.find_dim_by_name(isl.dim_type.param, name)) >= 0:
            footprint = footprint.fix_val(isl.dim_type.param, at, value)
    assert not footprint.is_empty()
    assert level["upstream"] == expected["upstream_shape"]
    if not transform.pdomain.dim(isl.dim_type.param):
        assert (level["shape"], level["evaluations"]) == (expected["shape"], expected["producer_evaluations"])


def test_every_level_of_a_huge_blur_is_counted_exactly():
    picture = picture_of(wb.compile(*blur(8192, 8192))["compute_at"].steps[0])
    costs = [(level["shape"], level["evaluations"] / 8192**2, level["exact"]) for level in picture["levels"]]
    # Outside their loops, each of the 256 blocks along x and each of the 32 threads computes a copy of its own.
    outer = [([10, 8192], 1.25 * 256 * 32, True), ([10, 32], 1.25 * 32, True), ([3, 32], 3 * 32, True)]
    assert costs == [*outer, ([3, 1], 3, True)]


def test_a_union_has_a_panel_for_each_space_and_its_maps_join_them():
    picture = picture_of(isl.UnionMap("{ A[i] -> B[i, 0] : 0 <= i < 4; B[i, j] -> B[i + 1, j] : 0 <= i, j < 6 }"))
    assert [panel["title"] for panel in picture["panels"]] == ["A", "B"]
    assert [(each["from"], each["to"]) for each in picture["relations"]] == [(0, 1), (1, 1)]
    assert [(axis["low"], axis["high"]) for axis in picture["panels"][1]["axes"]] == [(0, 6), (0, 5)]


@pytest.mark.parametrize(
    "text",
    [
        "{ }",
        "[n] -> { : n > 3 }",
        "{ [[i] -> S[j]] : 0 <= i < j < 4 }",
        "{ [i] -> [j] : j > i }",
        "{ [] -> [] }",
        "[n] -> { A[i] : 0 <= i < n; B[] }",
        "\ufeff{ [i] :\r\n i < -5000000000 }",
    ],
)
def test_any_set_or_map_can_be_shown_from_its_text(text):
    assert json.loads(json.dumps(picture_of(text)))["kind"] == "domain"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{ [i] : i * i < 4 }", "not an isl set or map"),
        (f"{{ [i] : 0 <= i < {2**60} }}", "stop at 2..40"),
        (f"{{ {'; '.join(f'S{n}[0]' for n in range(13))} }}", "13 spaces"),
    ],
)
def test_what_cannot_be_drawn_is_refused(text, cause):
    with pytest.raises(wb.Error, match=cause):
        wb.show(text)


def test_the_order_of_a_reduction_is_one_of_terms():
    x, k = te.placeholder((6, 10), name="x"), te.reduce_axis((0, 10), name="k")
    total = te.compute((6,), lambda i: te.sum(x[i, k], axis=k), name="total")
    s = te.create_schedule(total.op)
    s[total].split(k, 4)
    picture = picture_of(wb.compile(s, [x, total], target="c")["transform_loops"].steps[0])
    assert picture["has_terms"] and "one *term*" in picture["terms"][-1]
