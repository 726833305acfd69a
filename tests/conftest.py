import pytest
from hypothesis import HealthCheck, settings

from tests.host_cuda.emulator import pretend_gpu

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def emulated_gpu(monkeypatch):
    """`trace.launch` runs its CUDA text on the CPU. See tests/host_cuda."""
    with pretend_gpu(monkeypatch) as device:
        yield device
