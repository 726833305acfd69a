"""Wherever a term's seed puts the bugs of lab 9, they can be found, and not by the first thing that one tries."""

import numpy as np
import pytest

import workbench as wb
from tests.grading.labs import name_of, run_cell, source_of
from workbench.grading.planted import suspect_passes

SEEDS = range(9)


def hunted(seed):
    cells = [cell for cell in source_of("09-passes").cells if name_of(cell)]
    names = {"__name__": "__main__"}
    for cell in cells:
        if name_of(cell).partition("-")[0] in ("setup", "first", "second", "third"):
            run_cell(cell.source.replace("seed=2026", f"seed={seed}"), names)
    return names


def test_every_seed_gives_three_hunts(shown):
    blamed = set()
    for seed in SEEDS:
        names = hunted(seed)
        assert list(names["lab"].results.values()) == ["passed"] * 3, seed
        assert names["third"].verify(np.arange(34, dtype="f4"), np.zeros(32, "f4"), launch=False).ok
        assert names["third"].verify(launch=False).first_bad == names["third_finding"]()[1]
        assert names["second"](69).verify(launch=False).ok
        blamed.add((names["first"].verify(launch=False).first_bad, names["third_finding"]()[1]))
    assert len(blamed) >= 5


@pytest.mark.parametrize("hunt", [1, 2, 3])
def test_the_guilty_pass_looks_like_the_others(hunt):
    suspects, innocent = suspect_passes(hunt, seed=0), wb.pipeline("sm_80")
    assert [(repr(each), each.doc, each.group) for each in suspects] == [
        (repr(each), each.doc, each.group) for each in innocent
    ]
    assert sum(one is not other for one, other in zip(suspects, innocent, strict=True)) == 1
