"""Runs emitted CUDA text on the CPU, which tests the emitter and the launch code independently of the simulator."""
