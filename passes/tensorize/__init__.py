"""Tensor intrinsics: matching a loop nest against a declared computation, and putting its statements there."""
