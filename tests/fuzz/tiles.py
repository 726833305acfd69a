"""Random tile kernels. A block makes a tile, takes it through a few steps, and stores it."""

import contextlib

import numpy as np

from tests.fuzz.formulas import INEXACT, tolerance_of
from tests.fuzz.program import is_float
from tests.fuzz.tile_steps import Steps
from tests.support import blank


def draw(dice):
    return Kernel(dice).program()


class Kernel(Steps):
    def __init__(self, dice):
        super().__init__(dice)
        (start,) = dice.choices([self.load, self.stream, self.product, self.two_products], [44, 22, 11, 3])
        multiplies = start in (self.product, self.two_products)
        self.as_if_large = start != self.load and dice.chance(0.7 if start == self.two_products else 0.45)
        self.target = "sm_90" if self.as_if_large and dice.chance(0.8) else self.target
        self.choose_sizes(on_tensor_cores=multiplies and dice.chance(0.85))
        self.tile = start()
        self.tiles.append(self.tile)
        for _ in range(dice.pick(0, 0, 0, 1) if multiplies else dice.choices(range(4), (4, 12, 3, 1))[0]):
            self.step()
        self.store()

    def choose_sizes(self, on_tensor_cores):
        dice, self.on_tensor_cores = self.dice, on_tensor_cores
        if on_tensor_cores and self.as_if_large:
            self.m, self.n, self.threads = dice.pick((64, 16, 128), (64, 16, 128), (64, 32, 128), (128, 16, 256))
        elif on_tensor_cores:
            self.m, self.n, self.threads = dice.pick(
                *((16, 8, 32), (16, 16, 32), (16, 16, 64), (32, 16, 64), (32, 24, 64), (48, 8, 96), (32, 32, 128)),
                *((64, 8, 128), (64, 16, 128), (64, 32, 128), (64, 64, 128), (128, 16, 256), (64, 32, 256)),
            )
        else:
            self.m, self.n = dice.pick(1, 2, 3, 4, 4, 5, 8, 8, 16), dice.pick(1, 3, 4, 7, 8, 8, 16, 16, 24, 32)
            self.threads = dice.pick(4, 20, 32, 32, 32, 64, 64, 96, 128, 128)
        self.grid = dice.pick((1, 1), (1, 1), (2, 1), (1, 2), *[(2, 2), (3, 2)][: 2 * (self.m * self.n <= 128)])
        if self.as_if_large:
            self.grid = dice.pick((1, 2), (2, 1), (3, 1), (2, 2))
        self.height = max(1, self.m * self.grid[0] - dice.pick(0, 0, 1, 3))
        self.width = max(1, self.n * self.grid[1] - dice.pick(0, 0, 0, 0, 1, 4, 8))
        self.top, self.left, self.is_dynamic = f"by * {self.m}", f"bx * {self.n}", dice.chance(0.12)
        if dice.chance(0.2):
            self.say(f"top, left = {self.top}, {self.left}")
            self.top, self.left = "top", "left"

    # ---- The first tile

    def load(self):
        dice, dtype = self.dice, self.dice.dtype()
        x = self.parameter(dice.data((self.height, self.width), dtype))
        tile = self.allocate((self.m, self.n), dtype if dice.chance(0.85) else dice.pick("float32", "int32"))
        corner = f"{self.top} + {dice.pick(0, 0, 0, -1, 2)}", f"{self.left} + {dice.pick(0, 0, 0, 0, -1, 1, 4, -8)}"
        if dice.chance(0.2):
            with self.under(f"for i, j in T.Parallel({self.m}, {self.n}):"):
                self.say(f"{tile.name}[i, j] = {x}[{corner[0]} + i, {corner[1]} + j]")
        else:
            lowest = f'-T.infinity("{dtype}")' if is_float(dtype) and is_float(tile.dtype) else 7
            extra = dice.pick(*[""] * 5, ", fill=3", f", fill={lowest}", ", coalesced_width=1")
            self.transfer(f"T.copy({{}}, {tile.name}{extra})", x, corner, tile.shape)
        return tile

    def pipelined(self, iterations, statements):
        dice = self.dice
        limits = dice.pick(*[iterations] * 5, f"1, {iterations}", f"{iterations} - bx")
        if dice.chance(0.15):
            limits = self.parameter(dice.randint(0, iterations))
        plan = f"num_stages={dice.pick(0, 1, 2, 2, 2, 3, 3, 4)}"
        if statements and dice.chance(0.1):
            plan = f"order={list(range(statements))}, stage={[0] * (statements - 1) + [dice.randint(1, 3)]}"
        return self.under(f"for k in T.Pipelined({limits}, {plan}):")

    def stream(self):
        """Folds a sequence of tiles into one, through a pipeline."""
        dice, dtype, iterations, shape = self.dice, self.dice.dtype(), self.dice.randint(1, 5), (self.m, self.n)
        x = self.parameter(dice.numbers((self.height, max(1, self.n * iterations - dice.pick(0, 0, 0, 3, 8))), dtype))
        staged, self.tile = self.allocate(shape, dtype, "shared"), self.allocate(shape, dtype)
        self.say(f"T.fill({self.tile.name}, 1)")
        self.tiles.append(self.tile)
        if outlives := dice.chance(0.1):
            self.say(f"T.clear({staged.name})")
        repeats = self.under("for again in range(2):") if dice.chance(0.12) else contextlib.nullcontext()
        with repeats, self.pipelined(iterations, 0):
            load = f"T.copy({{}}, {staged.name}{dice.pick(*[''] * 6, ', fill=2', ', disable_tma=True')})"
            self.transfer(load, x, (self.top, dice.pick(*["k"] * 4, f"({iterations - 1} - k)") + f" * {self.n}"), shape)
            with self.under(f"if k % 2 == {dice.pick(0, 1)}:") if dice.chance(0.15) else contextlib.nullcontext():
                self.update(staged)
            if dice.chance(0.4):
                self.tiles.append(staged)
                dice.pick(self.in_place, self.in_place, lambda: self.write_out(staged, iterations))()
                self.tiles.pop()
        if outlives:
            self.update(staged)
        return self.tile

    def write_out(self, staged, iterations):
        """Each iteration stores a tile, maybe after changing the one that it loaded."""
        dice = self.dice
        tile = dice.pick(staged, self.tile)
        if tile == staged and dice.chance(0.5):
            self.say(f"T.cumsum({staged.name}, {staged.name}, 0, False)")
        array = self.parameter(np.zeros((self.height, self.grid[1] * iterations * self.n), tile.dtype))
        self.transfer(
            f"T.copy({tile.name}, {{}})", array, (self.top, f"(bx * {iterations} + k) * {self.n}"), tile.shape
        )

    def product(self):
        dice, m, n, iterations = self.dice, self.m, self.n, self.dice.pick(1, 2, 2, 3, 4)
        dtype, total = dice.pick(*[("float16", "float32")] * 4, ("bfloat16", "float32"), ("float16", "float16"))
        depth = dice.pick(16, 16, 32, 32, 64)
        if not self.on_tensor_cores:
            depth, (dtype, total) = dice.pick(1, 4, 5), dice.pick((dtype, total), ("int8", "int32"), ("float32",) * 2)
        length, operands = max(1, depth * iterations - dice.pick(0, 0, 0, 8, 5)), []
        c = self.allocate((m, n), total, "fragment")
        self.say(f"T.fill({c.name}, {dice.pick(0, 0, 1)})")
        with self.pipelined(iterations, 3):
            for size, tile, start, turned in ((self.height, m, self.top, -1), (self.width, n, self.left, 1)):
                flip, scope = dice.pick(1, 1, -1), "fragment" if turned < 0 and dice.chance(0.15) else "shared"
                array = self.parameter(dice.numbers((length, size)[:: flip * turned], dtype, most=2))
                held = self.allocate((depth, tile)[:: flip * turned], dtype, scope)
                self.transfer(
                    f"T.copy({{}}, {held.name})", array, (f"k * {depth}", start)[:: flip * turned], held.shape
                )
                operands.append((held.name, flip < 0))
            (a, turn_a), (b, turn_b), policy = *operands, dice.pick("Square", "Square", "FullRow", "FullCol")
            self.say(f'T.gemm({a}, {b}, {c.name}, {turn_a}, {turn_b}, "{policy}"{dice.pick(*[""] * 9, ", True")})')
        return c

    def two_products(self):
        """Shaped like attention: one product's result is weighed, and is an operand of the next."""
        dice, m, n, iterations = self.dice, self.m, self.n, self.dice.randint(1, 3)
        depth, keys = (16, dice.pick(16, 32)) if self.on_tensor_cores else (3, 4)
        length, policy = keys * iterations - dice.pick(0, 0, 3), dice.pick("FullRow", "FullRow", "Square")
        q, k, v = (self.allocate(shape, "float16", "shared") for shape in ((m, depth), (keys, depth), (keys, n)))
        scores, peak, total = (self.allocate(shape, "float32", "fragment") for shape in ((m, keys), (m,), (m, n)))
        weights = self.allocate((m, keys), "float16", "fragment")
        queries = self.parameter(dice.numbers((self.height, depth), "float16", most=1))
        self.transfer(f"T.copy({{}}, {q.name})", queries, (self.top, "0"), q.shape)
        self.say(f"T.clear({total.name})")
        self.say(f"T.clear({peak.name})")
        with self.pipelined(iterations, 0):
            for tile, width, left in ((k, depth, "0"), (v, self.width, self.left)):
                array = self.parameter(dice.numbers((length, width), "float16", most=1))
                self.transfer(f"T.copy({{}}, {tile.name})", array, (f"k * {keys}", left), tile.shape)
            self.say(f"T.clear({scores.name})")
            self.say(f'T.gemm({q.name}, {k.name}, {scores.name}, transpose_B=True, policy="{policy}")')
            self.say(f"T.reduce_max({scores.name}, {peak.name}, clear=False)")
            for tile in dice.pick([scores], [total, scores]):
                with self.over(tile)[1]:
                    self.say(f"{tile.name}[i, j] -= {peak.name}[i]")
            self.say(f"T.copy({scores.name}, {weights.name})")
            self.say(f'T.gemm({weights.name}, {v.name}, {total.name}, policy="{policy}")')
        return total

    # ---- The end

    def store(self):
        dice, tile = self.dice, self.tile
        dtype = dice.pick(*[tile.dtype] * 5, "float32", "float16")
        if dtype == tile.dtype and dtype in ("int32", "float32", "float16", "bfloat16") and dice.chance(0.15):
            y = self.parameter(dice.numbers((self.height, self.n), dtype))
            return self.transfer(f"T.atomic_add({{}}, {tile.name})", y, (self.top, "0"), tile.shape)
        y = self.parameter(blank(np.zeros((self.height, self.width), dtype)))
        if dice.chance(0.75):
            if self.on_tensor_cores and dice.chance(0.4):
                tile = self.allocate(tile.shape, dtype, "shared")
                self.say(f"T.copy({self.tile.name}, {tile.name})")
            return self.transfer(f"T.copy({tile.name}, {{}})", y, (self.top, self.left), tile.shape)
        value = f"{tile.name}[i, j]"
        if is_float(dtype) and dtype == tile.dtype and dice.chance(0.5):
            value, self.tolerance = dice.choice(INEXACT).format(T="T", a=value), tolerance_of(dtype)
        with self.over(tile)[1]:
            self.say(f"{y}[{self.top} + i, {self.left} + j] = {value}")
