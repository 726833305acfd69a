import pytest

from tests.support import needs_nvrtc
from tests.sweep import fragments, product, run_case


@needs_nvrtc
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("make", [product, fragments])
def test_an_ordinary_configuration_is_right_at_every_snapshot_and_builds(make, seed):
    assert run_case(make, seed) is None
