"""The tile scheduler: which tile a persistent block takes in each *wave*, or round of one tile for every block.

Tiles go to the blocks round-robin. If they differ in length, every other wave goes backwards,
so that the block which had the longest tile gets the shortest next:

    block      0  1  2  3        lengths
    wave 0     0  1  2  3        8  7  6  5
    wave 1     7  6  5  4        1  2  3  4
"""

from __future__ import annotations

import math

import numpy as np

from workbench.ir.analysis.definitions import Definitions
from workbench.ir.analysis.effects import Access, accesses
from workbench.ir.arith.bounds import upto
from workbench.ir.arith.simplify import chunk_count, simplify
from workbench.ir.arith.tables import depends_only_on, tabulate
from workbench.ir.dtypes import Array
from workbench.ir.expr import ZERO, Binary, Const, Expr, Select, Var, constant, unravel
from workbench.ir.rewrite import variables
from workbench.ir.stmt import For, Kernel, Let
from workbench.ir.support.integers import ceildiv
from workbench.passes.pipelining.prefetch import is_load
from workbench.passes.tile.ops.block_order import in_panels


class TileScheduler:
    """A fixed assignment of tiles to blocks. If the GPU's own scheduler would do better, `obstacle` says why."""

    def __init__(self, kernel: Kernel, multiprocessors: int) -> None:
        self.kernel = kernel
        self.multiprocessors = multiprocessors
        self.grid = tuple(constant(extent, "The grid") for extent in kernel.grid)
        self.count = math.prod(self.grid)
        self.tile = Var("tile")
        self.definitions = Definitions(kernel.body)
        self.loads = [use for use in accesses(kernel.body) if is_load(use.stmt) and use.reads]
        self.panel = self._panel_height()
        self.places = self._places()
        self.obstacle: str | None = None
        self.work = sum(map(self._elements_loaded, self.loads), np.zeros(self.count))
        # Fewer blocks may finish in as many waves, and are preferred unless the busiest of them gets more work.
        fewest = ceildiv(self.count, ceildiv(self.count, multiprocessors))
        self.blocks = min(fewest, multiprocessors, key=self._longest_share)
        # The GPU hands each tile to whoever is free, and so ends at most one tile after the average.
        if self._longest_share(self.blocks) > self.work.sum() / multiprocessors + self.work.max():
            self.obstacle = "they differ so in length that some blocks would finish much later than others"

    @property
    def waves(self) -> int:
        return ceildiv(self.count, self.blocks)

    @property
    def is_even(self) -> bool:
        return bool((self.work == self.work[0]).all())

    def loop(self, block: Var) -> For:
        """Runs the kernel's body for each tile of one block."""
        wave = Var("wave")
        mirrored = Const(self.blocks - 1) - block
        offset = block if self.is_even else Select((wave % 2).equals(0), block, mirrored)
        last_offset = block if self.is_even or self.waves % 2 else mirrored
        ranges = {block: upto(self.blocks), wave: upto(self.waves), self.tile: upto(self.waves * self.blocks)}
        places = (Let(var, simplify(place, ranges)) for var, place in self.places.items())
        stop = simplify(chunk_count(Const(self.count) - last_offset, self.blocks), ranges)
        return For(wave, ZERO, stop, (Let(self.tile, wave * self.blocks + offset), *places, *self.kernel.body))

    def _panel_height(self) -> int | None:
        """How many rows of the grid a panel has, as a power of two, or None if panels would not help.

        A patch of h x w tiles reads h rows' operands and w columns', which is least when the two amounts are equal.
        There are panels only if some operand is the same along a row of the grid, and another down a column.
        """
        axes = self.kernel.blocks[:2]
        sizes = dict.fromkeys(axes, 0)
        for load in self.loads:
            moving = variables(self.definitions.expand(load.region)).intersection(axes)
            if len(moving) == 1:
                sizes[moving.pop()] += math.prod(load.region.extents)
        if len(axes) < 2 or not all(sizes.values()):
            return None
        best = math.sqrt(self.multiprocessors * sizes[axes[0]] / sizes[axes[1]])
        return min(self.grid[1], 2 ** max(0, round(math.log2(best))))

    def _places(self) -> dict[Var, Expr]:
        """Each of the old block indices, as a formula in the tile's number. `min` shows later passes its range."""
        slowest, *faster = unravel(self.tile, self.grid[::-1])
        places = [*faster[::-1], Binary("min", slowest, Const(self.grid[-1] - 1))]
        if self.panel:
            width, height, *planes = self.grid
            number = self.tile % (width * height) if planes else self.tile
            places[:2] = in_panels(number, Const(width), Const(height), self.panel, {})
        return dict(zip(self.kernel.blocks, places, strict=True))

    def _elements_loaded(self, load: Access) -> Array:
        """How much each tile loads here, as a measure of its time. A factor that all tiles share may be left out."""
        numbers = {self.tile: np.arange(self.count, dtype=np.int32)}
        where = {var: tabulate(place, numbers) for var, place in self.places.items()}
        total = np.array(float(math.prod(load.region.extents)))
        iterations = (loop.stop - loop.start for loop in load.loops)
        for factor in self.definitions.expand((*iterations, *load.conditions)):
            if depends_only_on(factor, where.keys()):
                total = total * np.maximum(tabulate(factor, where), 0)
            elif variables(factor) & {*where, *self.definitions.opaque}:
                self.obstacle = "how long each takes is not known yet, and only the GPU can then balance the load"
        return total

    def _longest_share(self, blocks: int) -> float:
        """The work of the busiest of so many blocks, if every other wave goes backwards."""
        waves = np.pad(self.work, (0, -self.count % blocks)).reshape(-1, blocks)
        shares = waves[::2].sum(axis=0) + waves[1::2, ::-1].sum(axis=0)
        return float(shares.max())
