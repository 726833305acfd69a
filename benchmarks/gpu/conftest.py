from tests.conftest import emulated_gpu

__all__ = ["emulated_gpu"]
