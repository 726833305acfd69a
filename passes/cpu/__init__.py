"""Passes that make kernels for the CPU, and make them fast."""
