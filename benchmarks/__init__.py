"""Timings. `python -m benchmarks` runs them all, and `python -m benchmarks core browser` only those named."""
