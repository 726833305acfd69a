import pytest

import workbench as wb
from tests.golden.pages import PASSES, before_and_after, page, path_of


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_does_what_its_golden_file_shows(name):
    before, after = before_and_after(name)
    assert page(name, before, after) == path_of(name).read_text(encoding="utf-8")
    assert PASSES[name](wb.parse(before.text)) == after.ir, "The text before a pass holds all that the pass needs."


def test_no_golden_file_outlives_its_pass():
    assert {path.stem for path in path_of("any").parent.glob("*.txt")} == set(PASSES)
