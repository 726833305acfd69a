"""What a random kernel does to its `tile`, which is m × n. A step changes it in place, or makes the next one."""

import numpy as np

from tests.fuzz.numpy_languages import identity
from tests.fuzz.program import is_float
from tests.fuzz.tile_writer import Held, Writer


class Steps(Writer):
    def step(self):
        dice = self.dice
        if dice.chance(0.25):
            dice.pick(self.move, self.map, self.map, self.map, self.each_thread, self.registers, self.halves)()
            self.tiles.append(self.tile)
            return
        headers = [
            f"for iteration in {dice.pick('range', 'T.unroll', 'T.serial')}(2):",
            "for iteration in range(bx + 1):",
        ]
        headers += ["if (bx + by) % 2 == 0:", f"if {self.tile.name}[0, 0] > -3:", "if by == 0:"]
        if self.threads >= 64:
            headers += [dice.pick("if tx < 32:", "if tx >= 32:")] * 2
        if not dice.chance(0.25):
            return self.in_place()
        header = dice.choice(headers)
        self.uses_threads |= "tx" in header
        with self.under(header, "if True:" if "tx" in header else header):
            self.in_place()

    def in_place(self):
        steps = [self.update, self.reduce, self.reduce, self.reduce, self.cumsum, self.patch, self.reducer]
        steps += [self.histogram, self.serial, self.square, self.scalar, self.through_memory, self.cube, self.permute]
        self.dice.choice(steps)()

    def update(self, *sources):
        dice, tile = self.dice, self.tile
        indices, loop = self.over(tile)
        formula, element = self.formula(tile.dtype, indices, sources, tile), f"{tile.name}[i, j]"
        with loop:
            if dice.chance(0.8):
                self.say(f"{element} {dice.pick('+=', '-=')} {formula.value(dice.pick(0, 0, 1) + (not sources))}")
                return
            self.say(f"value = {formula.value(1)}")
            with self.under(f"if {formula.condition()}:"):
                self.say(f"{element} = value")
            with self.under("else:"):
                self.say(f"{element} += value if {formula.condition()} else {formula.leaf()}")

    def map(self):
        dice = self.dice
        for shape in dice.pick([(self.m, self.n)], [(self.m, self.n)], [(self.n, self.m), (self.m, self.n)]):
            tile = self.allocate(shape, self.tile.dtype if dice.chance(0.8) else dice.dtype())
            indices, loop = self.over(tile)
            with loop:
                self.say(f"{tile.name}[i, j] = {self.formula(tile.dtype, indices, [self.tile]).value(dice.pick(1, 2))}")
            self.tile = tile

    def move(self):
        tile = self.allocate(self.tile.shape, self.dice.pick(self.tile.dtype, self.tile.dtype, "float32", "float16"))
        self.say(f"T.copy({self.tile.name}, {tile.name})")
        self.tile = tile

    def reduce(self):
        dice, source = self.dice, self.tile
        for _ in range(dice.pick(1, 1, 1, 2)):
            dim = dice.randrange(len(source.shape))
            op = dice.pick("sum", "sum", "max", "max", "min", "abssum", "absmax")
            out = self.allocate(source.shape[:dim] + source.shape[dim + 1 :] or (1,), source.dtype)
            clear = dice.chance(0.8)
            if not clear:
                self.say(f"T.fill({out.name}, 2)")
            self.say(f"T.reduce_{op}({source.name}, {out.name}, dim={dim}, clear={clear})")
            source = out
        self.update(source)

    def cumsum(self):
        self.say(f"T.cumsum({self.tile.name}, {self.tile.name}, {self.dice.pick(0, 1)}, {self.dice.chance(0.3)})")

    def patch(self):
        """Fills part of the tile, or copies another part over it, which may overlap it."""
        dice, tile = self.dice, self.tile
        extents = [dice.randint(1, extent) for extent in tile.shape]

        def part():
            starts = [dice.randint(0, whole - extent) for whole, extent in zip(tile.shape, extents, strict=True)]
            return f"{tile.name}[{', '.join(f'{at}:{at + n}' for at, n in zip(starts, extents, strict=True))}]"

        if dice.chance(0.3):
            return self.say(f"T.fill({part()}, 5)")
        if dice.chance(0.5):
            return self.say(f"T.copy({part()}, {part()})")
        between = self.allocate(tuple(extents), tile.dtype)
        self.say(f"T.copy({part()}, {between.name})")
        self.say(f"T.copy({between.name}, {part()})")

    def reducer(self):
        dice, tile, dim = self.dice, self.tile, self.dice.pick(0, 1)
        op = dice.pick("sum", "max", "min") if tile.dtype not in ("float16", "bfloat16") else "max"
        out = Held(f"r{len(self.lines)}", (tile.shape[dim],), tile.dtype, "fragment")
        held, start = f"{out.name}[{'ij'[dim]}]", identity(op, tile.dtype).item()
        shape = f'{out.shape}, "{out.dtype}"'
        self.say(f'{out.name} = T.alloc_reducer({shape}, "{op}")', f"{out.name} = T.alloc_fragment({shape})")
        self.say(f"T.fill({out.name}, {start})".replace("inf)", f'T.infinity("{out.dtype}"))'))
        with self.over(tile)[1]:
            term = f"{tile.name}[i, j]"
            self.say(f"{held} += {term}" if op == "sum" else f"{held} = T.{op}({held}, {term})")
        self.say(f"T.finalize_reducer({out.name})", "pass")
        self.update(out)

    def histogram(self):
        counts = self.allocate((self.dice.pick(3, 4, self.n),), "int32", "shared")
        self.say(f"T.clear({counts.name})")
        with self.over(self.tile)[1]:
            place = f'{counts.name}[T.cast({self.tile.name}[i, j], "int32") % {counts.shape[0]}]'
            self.say(f"T.atomic_add({place}, 1)", f"{place} += 1")
        self.update(counts)

    def serial(self):
        dice, tile = self.dice, self.tile
        row = self.allocate((self.m,), tile.dtype)
        with self.under(f"for i in T.Parallel({self.m}):"):
            self.say(f'total = T.cast(1, "{tile.dtype}")')
            limit = dice.pick(self.n, self.n, f"T.min(i + 1, {self.n})", f"{self.n // 2}, {self.n}")
            with self.under(f"for j in range({limit}):"):
                self.say(f"total = {tile.name}[i, j] - total")
            self.say(f"{row.name}[i] = total")
        self.update(row)

    def square(self):
        """Multiplies the tile by a square matrix, as attention does its weights by the values."""
        dice, tile = self.dice, self.tile
        if self.n > 16 and not self.on_tensor_cores:
            return self.update()
        dtype, total = ("float16", "float32") if is_float(tile.dtype) else ("int32", "int32")
        left, right = self.allocate(tile.shape, dtype), self.allocate((self.n, self.n), dtype, "shared")
        out = self.allocate(tile.shape, total, "fragment")
        self.say(f"T.copy({tile.name}, {left.name})")
        self.say(f"T.copy({self.parameter(dice.numbers(right.shape, dtype, most=1))}, {right.name})")
        self.say(f"T.gemm({left.name}, {right.name}, {out.name}, clear_accum=True)")
        self.say(f"T.copy({out.name}, {tile.name})")

    def each_thread(self):
        dice, dtype, self.uses_threads = self.dice, self.tile.dtype, True
        count = dice.pick(self.threads, min(self.threads, self.n), dice.randint(1, self.threads))
        first, second = self.allocate((count,), dtype, "shared"), self.allocate((count,), dtype, "shared")
        with self.under(f"if tx < {count}:", "if True:"):
            for out, source in ((first, self.tile), (second, first)):
                value = self.formula(dtype, {"tx": count}, [source]).value(1)
                self.say(f"{out.name}[tx] = {value}", f"for tx in range({count}): {out.name}[tx] = {value}")
        self.update(second)

    def registers(self):
        """Each of the first m threads takes a row into an array of its own."""
        if self.threads < self.m:
            return self.update()
        dice, tile, self.uses_threads = self.dice, self.tile, True
        own, out = self.allocate((self.n,), tile.dtype, "local"), self.allocate(tile.shape, tile.dtype, "shared")
        with self.under(f"if tx < {self.m}:", f"for tx in range({self.m}):"):
            self.say(f"for j in {dice.pick('T.vectorized', 'T.unroll')}({self.n}): {own.name}[j] = {tile.name}[tx, j]")
            with self.under(f"for j in {dice.pick('T.vectorized', 'range')}({self.n}):"):
                value = self.formula(tile.dtype, {"tx": self.m, "j": self.n}, [own]).value(1)
                self.say(f"{out.name}[{dice.pick('tx', f'{self.m - 1} - tx')}, j] = {value}")
        self.update(out)

    def scalar(self):
        """A variable that every thread keeps, and changes in a loop."""
        tile, name = self.tile, f"v{len(self.lines)}"
        self.say(f'{name} = T.cast(1, "{tile.dtype}")')
        with self.under(f"for turn in range({self.dice.pick('2', 'bx + 1')}):"):
            self.say(f"{name} = {self.formula(tile.dtype, {'turn': 3}, [tile]).leaf()} - {name}")
            with self.over(tile)[1]:
                self.say(f"{tile.name}[i, j] += {name}")

    def through_memory(self):
        """Out to an array of which each block has a part, and back in."""
        tile = self.tile
        array = self.parameter(np.zeros((self.grid[0] * self.m, self.grid[1] * self.n), tile.dtype))
        self.transfer(f"T.copy({tile.name}, {{}})", array, (self.top, self.left), tile.shape)
        if self.dice.chance(0.5):
            back = self.allocate(tile.shape, tile.dtype)
            self.transfer(f"T.copy({{}}, {back.name})", array, (self.top, self.left), tile.shape)
            return self.update(back)
        with self.over(tile)[1]:
            self.say(f"{tile.name}[i, j] -= {array}[{self.top} + {self.m - 1} - i, {self.left} + j // 2]")

    def cube(self):
        dice, tile, axis = self.dice, self.tile, self.dice.randrange(3)
        indices = [("i", self.m), ("j", self.n)]
        indices.insert(axis, ("layer", 2))
        indices = dict(indices)
        cube, out = self.allocate(tuple(indices.values()), tile.dtype), self.allocate(tile.shape, tile.dtype)
        with self.under(f"for {', '.join(indices)} in T.Parallel{cube.shape}:"):
            self.say(f"{cube.name}[{', '.join(indices)}] = {self.formula(tile.dtype, indices, [tile]).value(1)}")
        layer = f"{cube.name}[{', '.join('1' if index == 'layer' else ':' for index in indices)}]"
        self.say(dice.pick(f"T.reduce_sum({cube.name}, {out.name}, {axis})", f"T.copy({layer}, {out.name})"))
        self.update(out)

    def permute(self):
        dice, tile, out = self.dice, self.tile, self.allocate(self.tile.shape, self.tile.dtype)
        by_data = f'i, T.cast({tile.name}[i, j], "int32") % {self.n}'
        moves = f"{self.m - 1} - i, j", f"i, (j + i) % {self.n}", f"(i + bx + 1) % {self.m}, {self.n - 1} - j"
        to, source = dice.pick(("i, j", by_data), (dice.choice(moves), "i, j"), (dice.choice(moves), "i, j"))
        with self.under(f"for i in T.Parallel({self.m}):"):
            self.say(f"for j in {dice.pick('T.Parallel', 'T.Parallel', 'range')}({self.n}):")
            self.say(f"    {out.name}[{to}] = {tile.name}[{source}]")
        self.update(out)

    def halves(self):
        """Two groups of warps each work on a tile of their own."""
        if self.threads < 64:
            return self.update()
        first, second = self.tile, self.allocate(self.tile.shape, self.tile.dtype)
        others, self.uses_threads = self.tiles, True
        self.say(f"T.copy({first.name}, {second.name})")
        for header, self.tile in (("if tx < 32:", second), ("else:", first)):
            with self.under(header, "if True:"):
                self.tiles = [self.tile]
                self.dice.pick(self.reduce, self.cumsum, self.update, self.permute)()
        self.tiles = others
        self.update(second)
