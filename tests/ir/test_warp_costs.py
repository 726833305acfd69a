import numpy as np
import pytest

import workbench as wb
from tests.support import data
from workbench.ir.analysis.warp_costs import IDLE, sectors, sectors_of_warps, wavefronts, wavefronts_of_warps

RECORDS = data("counters")


def test_every_record_of_an_h100_is_reproduced():
    assert len(RECORDS) == 104
    for record in RECORDS:
        offsets, width = record["offsets"], record["width"]
        assert (wavefronts(offsets, width), wavefronts(offsets, width, store=True), sectors(offsets, width)) == (
            record["shared_load_wavefronts"],
            record["shared_store_wavefronts"],
            record["global_load_sectors"],
        ), (record["name"], width)


@pytest.mark.parametrize("width", [2, 4, 8, 16])
def test_many_warps_at_once_cost_what_each_does(width):
    records = [record for record in RECORDS if record["width"] == width]
    taken, fewest = wavefronts_of_warps(np.array([record["offsets"] for record in records]), width, store=False)
    assert taken.tolist() == [record["shared_load_wavefronts"] for record in records]
    assert (fewest <= taken).all()


def test_idle_lanes_cost_nothing():
    column = np.where(np.arange(32) < 5, np.arange(32) * 128, IDLE)
    warps = np.stack([column, np.full(32, IDLE)])
    assert np.array(wavefronts_of_warps(warps, 4, store=False)).tolist() == [[5, 0], [1, 0]]
    assert np.array(sectors_of_warps(warps, 4)).tolist() == [[5, 0], [1, 0]]


@pytest.mark.parametrize(
    ("offsets", "width", "words"),
    [
        (range(32), 4, "Lane 1 has offset 1"),
        (range(31), 1, "32 whole numbers"),
        ([0.5] * 32, 1, "32 whole numbers"),
        (7, 1, "32 whole numbers"),
        ([-4] * 32, 4, "Lane 0"),
        ([0] * 32, 3, "not 3"),
    ],
)
def test_an_access_that_no_warp_can_make_is_refused(offsets, width, words):
    for cost in (wavefronts, sectors):
        with pytest.raises(wb.Error, match=words):
            cost(offsets, width)
