"""Tensor intrinsics: `declare.py` and `call.py` are the language, and `library.py` has some for real hardware."""

from workbench.te.intrinsics.library import dp4a, gemv, load_tile, mma, store_tile

__all__ = ["dp4a", "gemv", "load_tile", "mma", "store_tile"]
