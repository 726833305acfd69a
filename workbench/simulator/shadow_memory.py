"""Shadow memory: an epoch for each element of an array, in space that stays small however large the array is.

Only the pages that recent blocks have touched are kept open. Older ones are compressed together, and
epochs are so regular that they shrink to almost nothing. A page that is touched again is unpacked.
"""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.support.integers import ceildiv

OPEN_EPOCHS = 1 << 20
_PAGE_BITS = 6
_PAGE = 1 << _PAGE_BITS
_SCATTERED = 8  # bundles unpacked at once, beyond which packing would cost more than it saves


class ShadowMemory:
    def __init__(self, size: int, may_pack: bool) -> None:
        self.paged = may_pack and size > OPEN_EPOCHS
        self.epochs = np.zeros(0 if self.paged else size, np.int64)
        self.slots = np.full(ceildiv(size, _PAGE) * self.paged, -1, np.int32)
        """Each page's place in `epochs`, or -1."""
        self.bundle_of = np.zeros_like(self.slots)
        """The number, from 1, of the bundle with each page's latest epochs."""
        self.bundles: list[tuple[Array, bytes]] = []
        self.open_pages = np.zeros(0, np.int32)
        self.budget: float = OPEN_EPOCHS // _PAGE

    def take(self, address: Any) -> Any:
        places = self._places(address)
        return self.epochs.take(places)

    def put(self, address: Array, epochs: Array) -> Any:
        """Stores the epochs and reads them back. Where an address comes twice, only one of its epochs survives."""
        places = self._places(address)
        self.epochs[places] = epochs
        return self.epochs.take(places)

    def raise_to(self, address: Array, epochs: Array) -> None:
        places = self._places(address)
        np.maximum.at(self.epochs, places, epochs)

    def _places(self, address: Any) -> Any:
        if not self.paged:
            return address
        pages = address >> _PAGE_BITS
        slots = self.slots.take(pages)
        if (slots < 0).any():
            if len(self.open_pages) > self.budget:
                self._pack()
            pages_needed = np.unique(pages)
            self._open(pages_needed[self.slots[pages_needed] < 0])
            slots = self.slots.take(pages)
        within_page = address & (_PAGE - 1)
        return slots.astype(np.intp) * _PAGE + within_page

    def _pack(self) -> None:
        steps = np.diff(self.epochs[: len(self.open_pages) * _PAGE], prepend=0)
        self.bundles.append((self.open_pages, zlib.compress(steps.data, 1)))
        self.slots[self.open_pages] = -1
        self.bundle_of[self.open_pages] = len(self.bundles)
        self.epochs = self.epochs[:0].copy()
        self.open_pages = self.open_pages[:0]

    def _open(self, pages: Array) -> None:
        first = len(self.open_pages)
        self.open_pages = np.concatenate([self.open_pages, pages], dtype=np.int32)
        self.slots[pages] = np.arange(first, len(self.open_pages))
        if (short := len(self.open_pages) * _PAGE - len(self.epochs)) > 0:
            self.epochs = np.pad(self.epochs, (0, max(short, len(self.epochs))))
        numbers = np.setdiff1d(self.bundle_of[pages], [0])
        self.budget = math.inf if len(numbers) > _SCATTERED else self.budget
        for number in numbers:
            packed, data = self.bundles[number - 1]
            epochs = np.frombuffer(zlib.decompress(data), np.int64).cumsum().reshape(-1, _PAGE)
            wanted = (self.slots[packed] >= first) & (self.bundle_of[packed] == number)
            self.epochs.reshape(-1, _PAGE)[self.slots[packed[wanted]]] = epochs[wanted]
