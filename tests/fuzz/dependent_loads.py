"""Random pipelined loops whose loads take their row from memory, as paged attention takes it from a block table.

No pass may start such a load before its row is known. The loop folds each tile that it loads into a total, so a tile
from the wrong row, or in the wrong iteration, changes the result.
"""

import contextlib

import numpy as np

from tests.fuzz.tile_writer import Writer
from tests.support import blank

PAGES, ENTRIES = 8, 4
"""The tiles that a load can choose from, and the entries in a row of the table."""


def draw(dice):
    return Gather(dice).program()


class Gather(Writer):
    def __init__(self, dice):
        super().__init__(dice)
        self.target = dice.pick("sm_75", "sm_80", "sm_90", "sm_90", "sm_90")
        self.as_if_large = self.target == "sm_90" and dice.chance(0.5)
        # Blocks persist, and GEMMs overlap or run late, only where TMA can take every load.
        self.suits_tma = self.as_if_large and dice.chance(0.5)
        self.multiplies = dice.chance(0.7 if self.suits_tma else 0.3)
        self.m, self.n = (64, 16) if self.multiplies else dice.pick((2, 16), (4, 8), (8, 32))
        self.threads = 128 if self.multiplies else dice.pick(32, 64, 128)
        self.dtype = "float16" if self.multiplies else "int32"
        self.grid, self.is_dynamic = (1, 3 if self.suits_tma else dice.pick(1, 2, 3)), False
        self.iterations = dice.randint(1, 5)
        kinds = [self.loaded_tile] * 3 + [self.chain, self.stale_tile, self.tile_from_before, self.variable]
        kinds += [self.rewritten_array, self.constant_array, self.computed_tile]
        kinds = [self.constant_array] if self.suits_tma else kinds
        self.sources = [dice.choice(kinds)() for _ in range(dice.pick(1, 1, 2))]
        wide = "float32" if self.multiplies else "int32"
        self.totals = [self.allocate((self.m, self.n), wide, "fragment") for _ in self.sources]
        for total in self.totals:
            self.say(f"T.clear({total.name})")
        self.loop()
        self.store()

    def table(self, rows):
        return self.parameter(np.abs(self.dice.numbers((rows, ENTRIES), "int32", most=PAGES - 1)))

    def entry(self, tile):
        return f"{tile.name}[{self.dice.randrange(ENTRIES)}]"

    def load(self, window, tile):
        option = ", disable_tma=True" if not self.suits_tma and self.dice.chance(0.3) else ""
        self.say(f"T.copy({window}, {tile.name}{option})")

    # ---- Where a row comes from. Each sets up before the loop, and gives a function that writes its part of the body.

    def loaded_tile(self):
        table = self.table(self.iterations + PAGES)
        rows = self.allocate((ENTRIES,), "int32", self.dice.pick("shared", "shared", "shared", "fragment"))

        def row():
            self.load(f"{table}[k + bx, :]", rows)
            return self.entry(rows)

        return row

    def chain(self):
        first, table, rows = self.loaded_tile(), self.table(PAGES), self.allocate((ENTRIES,), "int32", "shared")

        def row():
            self.load(f"{table}[{first()}, :]", rows)
            return self.entry(rows)

        return row

    def stale_tile(self):
        """Each iteration uses the row that the one before has loaded."""
        table, rows = self.table(self.iterations), self.allocate((ENTRIES,), "int32", "shared")
        self.say(f"T.fill({rows.name}, 1)")

        def row():
            self.say(f"old_{rows.name} = {self.entry(rows)}")
            self.load(f"{table}[k, :]", rows)
            return f"old_{rows.name}"

        return row

    def tile_from_before(self):
        rows = self.allocate((ENTRIES,), "int32", self.dice.pick("shared", "fragment"))
        self.load(f"{self.table(3)}[bx, :]", rows)
        return lambda: f"{rows.name}[k % {ENTRIES}]"

    def computed_tile(self):
        first, rows = self.loaded_tile(), self.allocate((ENTRIES,), "int32")

        def row():
            start = first()
            with self.under(f"for i in T.Parallel({ENTRIES}):"):
                self.say(f"{rows.name}[i] = ({start} + i * k) % {PAGES}")
            return self.entry(rows)

        return row

    def variable(self):
        """Follows a linked list."""
        table, name = self.table(PAGES), f"node{len(self.lines)}"
        self.say(f'{name} = T.cast(bx, "int32")')

        def row():
            self.say(f"{name} = {table}[{name}, k % {ENTRIES}]")
            return name

        return row

    def rewritten_array(self):
        """Each block has a row of a global array, which every iteration writes and then reads."""
        table, mine = self.table(self.iterations), self.table(3)
        rows = self.allocate((ENTRIES,), "int32", "shared")

        def row():
            self.load(f"{table}[k, :]", rows)
            self.say(f"T.copy({rows.name}, {mine}[bx, :])")
            return f"{mine}[bx, 1]"

        return row

    def constant_array(self):
        table = self.table(self.iterations)
        return lambda: f"{table}[k, bx]"

    # ---- The loop

    def loop(self):
        dice = self.dice
        stop = dice.pick(*[self.iterations] * 4, f"T.min({self.table(3)}[bx, 0], {self.iterations})")
        with self.under("for again in range(2):") if dice.chance(0.1) else contextlib.nullcontext():
            header = len(self.lines)
            with self.under(f"for k in T.Pipelined({stop}, num_stages={dice.pick(1, 2, 2, 3, 4)}):"):
                for source, total in zip(self.sources, self.totals, strict=True):
                    self.total = total
                    self.use(source())
                if dice.chance(0.25):
                    self.plan(header)

    def plan(self, header):
        """Stages that never fall keep the body's order, so they are refused only for what passes between iterations."""
        indent = "    " * self.depth
        body = [line.removeprefix(indent) for line in self.lines[header + 1 :]]
        count = sum(not line.startswith((" ", "else")) for line in body)
        if not any(line.startswith(("row", "node")) for line in body):  # whether those count depends on what they read
            stages = sorted(self.dice.randint(0, 2) for _ in range(count))
            opening = self.lines[header].partition("num_stages")[0]
            self.lines[header] = f"{opening}order={list(range(count))}, stage={stages}):"

    def use(self, row):
        dice = self.dice
        if dice.chance(0.3):
            name = f"row{len(self.lines)}"
            self.say(f"{name} = {row} * {dice.pick(1, 2)} % {PAGES}")
            row = name
        match dice.pick("index", "index", "index", "index", "condition", "bound", "inner index"):
            case "index":
                self.fold(row)
            case "condition":
                with self.under(f"if {row} % 2 == 0:"):
                    self.fold(dice.pick(row, "k"))
            case "bound":
                with self.under(f"for part in T.Pipelined({row} % 3, num_stages=2):"):
                    self.fold("part + k")
            case "inner index":
                with self.under(f"for part in T.Pipelined(3, num_stages={dice.pick(2, 3)}):"):
                    self.fold(f"({row} + part) % {PAGES}")

    def page(self, row, height):
        pages = self.parameter(self.dice.numbers((PAGES * height, self.n), self.dtype, most=2))
        tile = self.allocate((height, self.n), self.dtype, "shared")
        self.load(f"{pages}[({row}) * {height}:({row}) * {height} + {height}, :]", tile)
        return tile

    def fold(self, row):
        dice, total = self.dice, self.total.name
        tile = self.page(row, self.m)
        if self.multiplies:
            self.say(f"T.gemm({tile.name}, {self.page(dice.pick(row, 'k'), self.n).name}, {total})")
            return
        with self.under(f"for i, j in T.Parallel({self.m}, {self.n}):"):
            self.say(f"{total}[i, j] = {tile.name}[{self.m - 1} - i, j] * (k + 1) - {total}[i, j]")
        if dice.chance(0.2):
            copies = self.parameter(np.zeros((3, PAGES * self.m, self.n), self.dtype))
            self.say(f"T.copy({tile.name}, {copies}[bx, ({row}) * {self.m}:({row}) * {self.m} + {self.m}, :])")

    def store(self):
        for total in self.totals:
            y = self.parameter(blank(np.zeros((self.grid[1], self.m, self.n), self.dtype)))
            self.say(f"T.copy({total.name}, {y}[bx, :, :])")
