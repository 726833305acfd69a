"""One simulator for every snapshot. `machine.py` is short enough to serve as the definition of the IR."""

from workbench.simulator.machine import Run, simulate
from workbench.simulator.observer import Observer, Touch

__all__ = ["Observer", "Run", "Touch", "simulate"]
