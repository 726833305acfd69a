import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench import tile as T
from workbench.assets.samples.matmul import matmul
from workbench.passes.figures.pipeline import Action, Pipeline, Role
from workbench.views.accesses import served
from workbench.views.finding import find_picture
from workbench.views.pictures import picture_of
from workbench.views.warp_requests import Requests


@pytest.fixture(scope="module")
def trace():
    return wb.compile(matmul(), target="sm_80")


def turns(access):
    return [side["wavefronts"] for side in access["requests"][0]["sides"]]


def test_the_swizzle_takes_the_conflicts_out_of_ldmatrix(trace):
    # Eight rows of 64 bytes fall on two groups of banks, and eight of 256 bytes on one. There are four matrices.
    reads = [each for each in wb.show(trace, "Access").data["accesses"] if "ldmatrix" in each["title"]]
    assert {each["title"][-1]: turns(each) for each in reads} == {"a": [16, 4], "b": [32, 4]}


def test_padding_is_compared_with_row_major_and_indices_from_data_are_named():
    @T.prim_func
    def columns(where: T.Tensor((32,), "int32"), out: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((32, 32), "float32", layout=T.Layout((32, 32), lambda i, j: i * 33 + j))
            lane = T.get_thread_binding(0)
            for j in range(32):
                tile[lane, j] = 1.0
            row = where[lane] % 32
            out[lane] = tile[row, 0]

    picture = wb.show(wb.compile(columns, target="sm_80"), "Access").data
    assert list(map(turns, picture["accesses"])) == [[32, 1]]
    assert "tile depends on data" in picture["note"]


@settings(max_examples=100)
@given(st.sampled_from([1, 2, 4, 8, 16]), st.booleans(), st.integers(0, 40), st.integers(1, 4), st.integers(0, 9))
def test_the_rows_drawn_are_the_wavefronts(width, store, stride, repeat, seed):
    offsets = (np.arange(32) // repeat * stride + np.random.default_rng(seed).integers(0, 1 + seed, 32)) * width
    drawn = served(offsets, Requests(offsets[None], {}, width, 1, store))
    assert drawn["wavefronts"] == wb.wavefronts(offsets, width, store) == len({at for _, _, at, _ in drawn["lanes"]})


@pytest.mark.parametrize("stride", [0, 1, 2, 3, 8, 12, 32, 33])
def test_a_stride_of_words_conflicts_in_as_many_ways_as_it_shares_with_the_banks(stride):
    offsets = np.arange(32) * stride * 4
    assert served(offsets, Requests(offsets[None], {}, 4, 4, False))["ways"] == (np.gcd(stride, 32) if stride else 1)


def test_the_inference_graph_follows_the_steps(trace):
    picture = wb.show(trace, "Inference").data
    assert [step["level"] for step in picture["steps"]] == ["strict"] * 3
    assert sorted(tile for step in picture["steps"] for tile in step["tiles"]) == [0, 1, 2]
    (gemm,) = {step["user"] for step in picture["steps"]}
    assert picture["origins"][gemm] == trace["infer_layouts"].steps[0].origin.id


@pytest.mark.parametrize(("stages", "iterations"), [(2, 1), (3, 2), (3, 8), (4, 9)])
def test_every_tile_is_loaded_once_before_its_use_and_holds_its_stage_meanwhile(stages, iterations):
    roles = (
        Role("producer", (Action("load", "TMA", 0, ("a",)),)),
        Role("consumers", (Action("use", "T.gemm", 0, ("a",)),)),
    )
    picture = picture_of(Pipeline("k", {"a": stages}, iterations, roles))
    loads, uses = (role["rows"][0]["tiles"] for role in picture["roles"])
    assert (
        [tile for tile in loads if tile is not None]
        == [tile for tile in uses if tile is not None]
        == [*range(iterations)]
    )
    for tile in range(iterations):
        held = picture["buffers"][0]["stages"][tile % stages][loads.index(tile) : uses.index(tile) + 1]
        assert [each["tile"] for (each,) in held] == [tile] * stages


@pytest.mark.parametrize(("target", "roles", "stages"), [("sm_75", 1, 2), ("sm_80", 1, 3), ("sm_90", 2, 3)])
def test_each_target_shows_its_pipeline_and_its_memory(target, roles, stages):
    trace = wb.compile(matmul(), target=target)
    pipeline, memory = (wb.show(trace, tab).data for tab in ("Pipeline", "Memory"))
    (buffers,) = pipeline["buffers"]
    assert (len(pipeline["roles"]), len(buffers["stages"]), pipeline["iterations"]) == (roles, stages, 256 // 32)
    assert [each["size"] for each in memory["tiles"] if each["name"] == "a"] == [stages * 128 * 32 * 2]
    assert memory["limit"] == {"sm_75": 64, "sm_80": 163, "sm_90": 227}[target] * 1024


def test_a_missing_tab_or_title_is_refused_with_the_nearest(trace):
    with pytest.raises(wb.Error, match="Layouts, which is the nearest"):
        wb.show(trace, "Layout")
    with pytest.raises(wb.Error, match="total, which is the nearest"):
        wb.show(trace, "Layouts", "totl")


def test_mbarriers_are_not_drawn_as_tiles():
    trace = wb.compile(matmul(), target="sm_90")
    assert "full = T.alloc_shared" in str(trace["infer_layouts"].ir)
    graph = find_picture(trace, "Inference", None).compute()["svg"]
    assert ">total<" in graph
    assert ">full<" not in graph
    with pytest.raises(wb.Error, match="no picture called 'full'"):
        find_picture(trace, "Layouts", "full")
