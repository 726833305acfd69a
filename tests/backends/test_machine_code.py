import pytest

import workbench as wb
from tests.support import needs_nvrtc
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul
from workbench.backends.machine_code import ptx, sass


@needs_nvrtc
@pytest.mark.parametrize(("listing", "product", "barrier"), [(ptx, "mma.sync", "bar.sync"), (sass, "HMMA", "BAR.SYNC")])
def test_each_instruction_leads_back_to_its_statement(listing, product, barrier):
    trace = wb.compile(matmul(), target="sm_80")
    statement = {line.origin: line.text for line in reversed(trace.records[-1].lines)}
    for instruction, expected in ((product, "T.mma("), (barrier, "T.sync_threads(")):
        found = [statement[line.origin] for line in listing(trace.program) if instruction in line.text]
        assert found
        assert all(expected in text for text in found)


def test_c_has_no_ptx():
    with pytest.raises(wb.Error, match="no CUDA"):
        ptx(wb.compile(*blur(), target="c").program)
