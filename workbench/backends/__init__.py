"""From the last snapshot to a running kernel: print it, build it, launch it."""
