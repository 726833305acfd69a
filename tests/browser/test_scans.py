"""The page's walk through a set, against isl's enumeration of it."""

import islpy as isl
import pytest
from hypothesis import given, settings

from tests.views.sets import enumerated, random_sets
from workbench.views.scans import scans_of
from workbench.widgets.bundle import script

pytestmark = pytest.mark.xdist_group("browser")

WALK = """([whole, fromTwo]) => ({
  points: pointsOf(whole, [], 3).sort(compare),
  first: firstPoint(whole, [], 3) ?? null,
  total: countPoints(whole, []).total,
  inWindow: pointsOf(whole, [], 3, { limits: [[0, 3], [1, 1]] }).sort(compare),
  images: pointsOf(fromTwo, [2], 2).sort(compare),
  members: [-5, 0, 1, 2, 5].filter((k) => contains(whole, [1, 1, k])),
})"""


@pytest.fixture(scope="module")
def page(lab):
    page = lab.browser.new_page()
    page.add_script_tag(content=script("views/parts/scans.js").replace("export ", ""))
    yield page
    page.close()


@settings(max_examples=60)
@given(points=random_sets)
def test_the_page_finds_exactly_the_points_of_a_set(page, points: isl.Set):
    expected = enumerated(points)
    scans = [[[list(map(list, rows)) for rows in scan] for scan in scans_of(points, (), known)] for known in (0, 1)]
    assert page.evaluate(WALK, scans) == {
        "points": expected,
        "first": expected[0] if expected else None,
        "total": len(expected),
        "inWindow": [[i, j, k] for i, j, k in expected if 0 <= i <= 3 and j == 1],
        "images": [rest for i, *rest in expected if i == 2],
        "members": [k for k in (-5, 0, 1, 2, 5) if [1, 1, k] in expected],
    }
