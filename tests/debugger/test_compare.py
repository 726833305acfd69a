import pytest

import workbench as wb
from workbench.assets.samples.blur import blur


def test_the_same_program_compiled_twice_never_differs():
    comparison = wb.compare(wb.compile(*blur()), wb.compile(*blur()))
    assert comparison.first_difference is None and not comparison.code


def test_a_dropped_pass_is_the_first_difference():
    fewer = [each for each in wb.pipeline() if each.name != "name_offsets"]
    comparison = wb.compare(wb.compile(*blur()), wb.compile(*blur(), passes=fewer))
    assert comparison.first_difference == "name_offsets" and comparison.stages[-1].only_in == "a"
    assert "image_base" in str(comparison.code)
    assert "name_offsets" in comparison._repr_mimebundle_()[0]["text/html"]


def test_counters_are_those_of_each_side():
    comparison = wb.compare(wb.compile(*blur(8, 32)), wb.compile(*blur(16, 32)))
    assert comparison.first_difference == "input"
    assert comparison.counters["global_stores"] == (8 * 32, 16 * 32)
    assert comparison.counters["global_loads"] == (9 * 8 * 32, 9 * 16 * 32)


def test_a_side_too_large_to_count_says_so():
    comparison = wb.compare(wb.compile(*blur(8, 32)), wb.compile(*blur(3000, 3000)))
    assert comparison.counters["global_stores"] == (256, None) and comparison.notes[0].startswith("b is not counted")
    with pytest.raises(wb.Error, match="two traces"):
        wb.compare(1, 2)
