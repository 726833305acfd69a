"""What ptxas makes of the full-size kernels. On a GPU, each of these properties is worth a large part of the speed."""

import importlib.util

import pytest

from tests.passes.sass import generated, opcodes
from workbench.assets.samples import h100
from workbench.assets.samples.attention import attention
from workbench.assets.samples.matmul import matmul

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="NVRTC is not installed")
MEMORY_AND_BARRIERS = {"LDG", "STG", "LDS", "STS", "LDL", "STL", "BAR", "MEMBAR", "FENCE"}


def check_is_sound(code, threads):
    assert code.spilled_bytes == 0
    assert not code.is_serialised
    assert not MEMORY_AND_BARRIERS & opcodes(code.main_loop).keys()
    start, *traded = code.registers
    if traded:  # consumers would wait for ever for registers that the block does not have
        assert traded[0] * 128 + traded[1] * threads <= start * (128 + threads)


@pytest.mark.parametrize("shape", h100.GEMMS)
def test_a_products_main_loop_only_waits_and_multiplies(shape):
    config = h100.GEMMS[shape][0]
    code = generated(matmul(*shape, **config), **h100.OPTIONS.get(shape, [{}])[0])
    check_is_sound(code, config["threads"])
    assert set(code.waits) == {1}
    assert len(code.main_loop) <= 22 * opcodes(code.main_loop)["HGMMA"]
    everywhere = opcodes(code.lines)
    assert everywhere["BAR"] <= 9
    assert everywhere["UTMALDG"] <= 5  # the producer's loop is not unrolled
    if shape[1] % 8 == 0:
        assert everywhere["STSM"] > 0
        assert everywhere["UTMASTG"] > 0
        assert everywhere["STG"] == 0


@pytest.mark.parametrize("causal", [False, True])
def test_attentions_softmax_runs_while_a_product_is_in_flight(causal):
    code = generated(attention(4 * 32, 4096, 128, causal, **h100.ATTENTION[0]))
    check_is_sound(code, 256)
    assert code.waits == [1, 0]
    first, second = (at for at, line in enumerate(code.main_loop) if "DEPBAR" in line)
    before, between = opcodes(code.main_loop[:first]), opcodes(code.main_loop[first:second])
    assert before["HGMMA"] == 16
    assert between["MUFU"] == 64 + 2  # one for each score, and one for each row's `shrink`
    assert between["FMUL"] < 8
    assert between["FSEL"] == (64 if causal else 0)
    assert not {"LDG", "STG"} & opcodes(code.lines).keys()
