"""Random stores whose places come from the data, so that two iterations, threads or blocks may collide.

The oracle takes the owners one at a time, each from the memory that the statement found, and lists what they touch. It
is a race if two touch one element and one writes it, unless they only add atomically or only store one value.
"""

import itertools
from collections import defaultdict

import numpy as np

from tests.fuzz.program import GPUS, NAME, Program
from tests.support import kernel_text

STATEMENTS = {
    "store": ["{at} = {value}"],
    "flag": ["{at} = 7"],
    "add": ["{at} += {value}"],
    "count": ["{at} += 1"],
    "add by a name": ["old = {at}", "{at} = old + {value}"],
    "maximum": ["{at} = T.max({at}, {value})"],
    "atomic": ["T.atomic_add({at}, {value})"],
    "gather": ["{own} = {at}"],
}


def draw(dice):
    return Scatter(dice).program()


class Scatter:
    def __init__(self, dice):
        self.dice, self.kind = dice, dice.choice(list(STATEMENTS))
        self.scope = dice.pick("global", "global", "shared", *["fragment"] * (self.kind != "atomic"))
        self.per_thread, self.blocks = dice.chance(0.3), dice.pick(1, 1, 2, 3)
        self.threads = dice.pick(4, 32, 32, 64, 128)
        self.rows, self.columns = (1, self.threads) if self.per_thread else dice.pick((1, 8), (1, 64), (4, 8), (8, 32))
        self.count = self.rows * self.columns
        self.size = self.count * dice.pick(1, 2) * (self.blocks if self.scope == "global" else 1)
        self.is_guarded = dice.chance(0.3)
        self.dtype = dice.pick("int32", "int32", "float32")
        self.random = np.random.default_rng(dice.getrandbits(32))
        self.places = self.draw_places()
        shape = self.blocks, self.count
        self.values = np.ones(shape, self.dtype) if dice.chance(0.4) else dice.numbers(shape, self.dtype)
        self.start = dice.numbers((1 if self.scope == "global" else self.blocks, self.size), self.dtype)

    def own_place(self, block, owner):
        return block * self.count + owner if self.scope == "global" else owner

    def draw_places(self):
        """All different, and then maybe one pair alike: neighbours, or a whole number of warps apart, or any two."""
        dice, shape = self.dice, (self.blocks, self.count)
        if self.kind == "gather" and dice.chance(0.7):
            places = np.fromfunction(self.own_place, shape, dtype=int)
            places += (self.size // 2 > places.max()) * (self.size // 2)
        elif self.scope == "global":
            places = self.random.permutation(self.size)[: self.blocks * self.count].reshape(shape)
        else:
            places = np.stack([self.random.permutation(self.size)[: self.count] for _ in range(self.blocks)])
        if dice.chance(0.55):
            block, owner = dice.randrange(self.blocks), dice.randrange(self.count)
            distance = dice.pick(0, 1, self.threads, dice.randrange(self.count))
            rival = dice.randrange(self.blocks), (owner + distance) % self.count
            places[block, owner] = self.own_place(*rival) if self.kind == "gather" else places[rival]
        return places.astype(np.int32)

    def text(self):
        owner = "t" if self.per_thread else "j" if self.rows == 1 else f"i * {self.columns} + j"
        own = f"bx * {self.count} + {owner}" if self.scope == "global" else owner
        place, lines = f"p[bx, {owner}]", []
        if self.dice.chance(0.3):
            lines, place = [f"place = {place}"], "place"
        element = "y[0, {}]" if self.scope == "global" else "s[{}]"
        words = {"at": element.format(place), "own": element.format(own), "value": f"x[bx, {owner}]"}
        lines += [line.format(**words) for line in STATEMENTS[self.kind]]
        headers = [f"if x[bx, {owner}] > -3:"] * self.is_guarded
        if not self.per_thread:
            rows, columns = f"for i in T.Parallel({self.rows}):", f"for j in T.Parallel({self.columns}):"
            merged = f"for i, j in T.Parallel({self.rows}, {self.columns}):"
            headers = ([columns] if self.rows == 1 else self.dice.pick([merged], [rows, columns])) + headers
        for header in reversed(headers):
            lines = [header, *(f"    {line}" for line in lines)]
        if self.scope != "global":
            allocation = f's = T.alloc_{self.scope}({self.size}, "{self.dtype}")'
            lines = [allocation, "T.copy(y[bx, :], s)", *lines, "T.copy(s, y[bx, :])"]
        arrays = {"p": self.places, "x": self.values, "y": self.start}
        parameters = {name: f"{array.shape}, '{array.dtype}'" for name, array in arrays.items()}
        return kernel_text(parameters, "\n".join(lines), f"{self.blocks}, threads={self.threads}", NAME)

    def outcome(self):
        """What `y` becomes, and whether there is a race."""
        result, touches = self.start.copy(), defaultdict(list)
        for block, owner in np.ndindex(self.places.shape):
            row, value = 0 if self.scope == "global" else block, self.values[block, owner]
            if self.is_guarded and value <= -3:
                continue
            at = target = row, self.places[block, owner]
            old = self.start[at]
            if self.kind == "atomic":
                result[at] += value
                continue
            if self.kind == "gather":
                target = row, self.own_place(block, owner)
            by_kind = {"store": value, "flag": 7, "count": old + 1, "maximum": max(old, value), "gather": old}
            result[target] = by_kind.get(self.kind, old + value)
            touches[target].append((block, owner, result[target]))
            if self.kind not in ("store", "flag"):
                touches[at].append((block, owner, None))
        pairs = (pair for each in touches.values() for pair in itertools.combinations(each, 2))
        return result, any(self.race(*pair) for pair in pairs)

    def race(self, first, second):
        """Each is a block, an owner, and the value that it writes or else None."""
        if first[:2] == second[:2] or first[2] == second[2]:
            return False
        # The threads of one block all read a statement's operands before any of them writes.
        return not (self.per_thread and self.kind == "gather" and first[0] == second[0])

    def program(self):
        result, races = self.outcome()
        targets = (self.dice.choice(GPUS), *(() if self.per_thread else ("c",)))
        inputs = [self.places, self.values]
        return Program(self.text(), [*inputs, self.start], [*inputs, result], targets, races=races)
