"""What each machine offers. Figures are from the CUDA programming guide's table of compute capabilities."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.errors import Error, one_of

WARP = 32
BANKS = 32
MAX_THREADS = 1024
MAX_BLOCK_SHAPE = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_LOCAL_BYTES = 512 * 1024
MAX_RUN_TIME_SIZE = 2**31 - 2**20
"""The longest axis whose length is known only at run time. What is left of an int32 is room for a tile to overhang."""


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    capability: int
    """The compute capability: 80 for sm_80."""
    shared_bytes: int
    """The most shared memory that one block can ask for."""
    kind: str = "gpu"
    """Where kernels run: "gpu", "cpu" or "vector"."""


_SHARED_KB = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99, 121: 99}
TARGETS = {f"sm_{level}": Target(f"sm_{level}", level, size * 1024) for level, size in _SHARED_KB.items()}
TARGETS["c"] = Target("c", 0, 0, "cpu")
TARGETS["vector"] = Target("vector", 0, 256 * 1024, "vector")  # its on-chip memory is the unified buffer
DEFAULT_TARGET = TARGETS["sm_90"]


def target_named(name: object) -> Target:
    if name == "sm_90a":
        return TARGETS["sm_90"]
    if not isinstance(name, str) or name not in TARGETS:
        raise Error(f"Unknown target {name!r}.", f"one of cuda, {', '.join(TARGETS)}.")
    return TARGETS[name]


@dataclass(frozen=True, slots=True)
class Options:
    """Choices that passes read. They are part of a snapshot's text."""

    disable_tma_lower: bool = False
    multiprocessors: int = 132
    """How many a persistent kernel is spread over. The default is an H100 SXM's. Any number gives the same result."""
    row_alignment: int = 16
    """A much-read array is copied if its rows are no multiple of so many bytes. TMA needs 16, and 1 copies none."""
    check_bounds: bool = True
    """Whether compiled code checks the accesses that could not be proved to stay inside their arrays."""

    @staticmethod
    def of(settings: dict[str, object]) -> Options:
        defaults = Options()
        for name, value in settings.items():
            if name not in Options.__dataclass_fields__:
                raise Error(f"Unknown option {name!r}.", one_of(name, Options.__dataclass_fields__))
            expected = type(getattr(defaults, name))
            if type(value) is not expected:
                raise Error(f"The option {name} takes a {expected.__name__}, not {value!r}.")
            if type(value) is int and value < 1:
                raise Error(f"The option {name} must be 1 or more, not {value}.")
        return Options(**settings)  # type: ignore[arg-type]
