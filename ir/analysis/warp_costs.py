"""What one warp's access to memory costs. The rules reproduce an H100's counters, which were recorded for full warps.

Shared memory has 32 banks, each 4 bytes wide, and one *wavefront* takes one word from each. Global memory is
fetched in *sectors* of 32 bytes. The plural functions take many warps at once, with the 32 lanes on the last axis.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.support.integers import ceildiv
from workbench.ir.target import BANKS, WARP

BANK_BYTES = 4
SECTOR_BYTES = 32
WIDTHS = (1, 2, 4, 8, 16)
IDLE = -1
"""The offset of a lane that takes no part."""


def wavefronts(offsets: Sequence[int] | Array, width: int, store: bool = False) -> int:
    """How many wavefronts shared memory needs to serve a warp, whose 32 lanes each access `width` bytes at `offsets`.

    >>> wavefronts(range(0, 32 * 4, 4), 4), wavefronts(range(0, 32 * 128, 128), 4)    # a row, and a column
    (1, 32)
    """
    return int(wavefronts_of_warps(_checked(offsets, width), width, store)[0])


def sectors(offsets: Sequence[int] | Array, width: int) -> int:
    """How many 32-byte sectors of global memory a warp touches, whose 32 lanes each access `width` bytes at `offsets`.

    >>> sectors(range(0, 32 * 4, 4), 4), sectors(range(0, 32 * 128, 128), 4)    # a row, and a column
    (4, 32)
    """
    return int(sectors_of_warps(_checked(offsets, width), width)[0])


def wavefronts_of_warps(offsets: Array, width: int, store: bool) -> tuple[Array, Array]:
    """For each warp, the wavefronts that it takes, and the number it would take without bank conflicts."""
    lanes = phase_lanes(offsets, width, store)
    taken, fewest = np.zeros(lanes.shape, np.int64), np.zeros(lanes.shape, np.int64)
    for count in np.unique(lanes):
        chosen = lanes == count
        costs = _phase_costs(offsets[chosen].reshape(-1, count)).reshape(-1, WARP // count)
        taken[chosen], fewest[chosen] = costs.sum(-1), (costs > 0).sum(-1)
    return taken, fewest


def phase_lanes(offsets: Array, width: int, store: bool) -> Array:
    """How many consecutive lanes are served together: as many as ask for 128 bytes, or twice that if they pair up."""
    lanes = np.full(offsets.shape[:-1], min(WARP, BANKS * BANK_BYTES // width))
    if store or width <= BANK_BYTES:
        return lanes
    # Lanes pair up if each reads the same address as the lane whose number differs in bit 0, or each in bit 1.
    pairs_up = [(offsets == offsets[..., np.arange(WARP) ^ bit]).all(-1) for bit in (1, 2)]
    return np.where(pairs_up[0] | pairs_up[1], 2 * lanes, lanes)


def _phase_costs(offsets: Array) -> Array:
    """For each row of lanes, the most distinct words that one bank must give.

    An aligned access wider than a word takes the same banks as any other that starts in its bank, so the
    first word stands for the rest.
    """
    words, is_new = _distinct(offsets // BANK_BYTES)
    slots = np.arange(len(words))[:, None] * BANKS + words % BANKS
    return np.asarray(np.bincount(slots[is_new], minlength=len(words) * BANKS).reshape(-1, BANKS).max(-1))


def sectors_of_warps(offsets: Array, width: int) -> tuple[Array, Array]:
    """For each warp, the sectors that it touches, and the fewest that could hold the bytes it wants."""
    wanted = _distinct(offsets)[1].sum(-1) * width
    return _distinct(offsets // SECTOR_BYTES)[1].sum(-1), ceildiv(wanted, SECTOR_BYTES)


def _distinct(numbers: Array) -> tuple[Array, Array]:
    """Each row sorted, and a mask of the first of each value. Idle lanes are left out."""
    ordered = np.sort(numbers, axis=-1)
    return ordered, np.diff(ordered, axis=-1, prepend=IDLE) > 0


def _checked(offsets: Sequence[int] | Array, width: int) -> Array:
    if not isinstance(width, int | np.integer) or width not in WIDTHS:
        raise Error(f"A lane accesses 1, 2, 4, 8 or 16 bytes, not {width!r}.")
    try:
        array = np.array(list(offsets))
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.shape != (WARP,) or array.dtype.kind not in "iu":
        raise Error(f"A warp's access is {WARP} whole numbers: the byte offset of each lane.", "range(0, 128, 4).")
    array = array.astype(np.int64)
    is_bad = (array < 0) | (array % width != 0)
    if is_bad.any():
        lane = is_bad.argmax()
        raise Error(
            f"Lane {lane} has offset {array[lane]}, but offsets must be multiples of the width, {width}, from 0 up.",
            "offsets in bytes, not in elements.",
        )
    return array
