"""Random loops with a random plan that keeps every dependence, and what NumPy makes of them.

Each statement makes a row of 64 numbers from earlier rows, and keeps it in a tile, a fragment, a local array or a name.
The last two fold rows into a total and store one. After the loop, one row is read again.
"""

import numpy as np

from tests.support import kernel

MOST = 6
"""Iterations."""
_ALLOCATIONS = {"shared": "shared(64", "fragment": "fragment(64", "local": "local(1"}


class PlannedLoop:
    def __init__(self, dice):
        self.dice = dice
        self.x = np.random.default_rng(dice.randrange(1000)).integers(0, 10, (MOST + 8, 64)).astype(np.int32)
        self.start = dice.choice([0, 0, 1])
        self.stop = dice.randint(0, MOST)
        self.is_dynamic = dice.random() < 0.5
        self.inputs = [self.x, np.array([self.stop], np.int32)]
        self.before, self.inside, self.lines, self.needs = [], [], [], []
        self.kinds, self.rows = [], []
        """For each statement, where its row is kept, and the row for every k."""
        self.load()
        for _ in range(dice.randint(1, 4)):
            dice.choice([self.load, self.compute, self.compute, self.compute, self.name])()
        tiles = [at for at, kind in enumerate(self.kinds) if kind in ("shared", "fragment")]
        self.folded, self.stored = dice.choice(tiles[-2:]), len(self.kinds) - 1
        self.kept = dice.choice([at for at in tiles if f"r{at} " not in "".join(self.inside)] or [None])
        self.say(f"for i in T.Parallel(64): total[i] = total[i] * 3 + r{self.folded}[i] + k", self.folded)
        self.say(self.assignment("y[k, {i}]", self.stored, "{row}", self.kinds[self.stored] == "fragment"), self.stored)
        self.plan()

    def say(self, line, *needs):
        self.lines.append(line)
        self.needs.append(needs)

    def define(self, kind, rows):
        name = f"r{len(self.kinds)}"
        self.kinds.append(kind)
        self.rows.append(rows)
        if kind in _ALLOCATIONS:
            place = self.inside if self.dice.random() < 0.3 else self.before
            place.append(f'{name} = T.alloc_{_ALLOCATIONS[kind]}, "int32")')
            if place is self.before and kind != "local":
                place.append(f"T.fill({name}, 7)")
        return name

    def load(self):
        first = self.dice.randrange(8)
        name = self.define(self.dice.choice(["shared", "shared", "fragment"]), self.x[first : first + MOST])
        self.say(f"T.copy(x[k + {first}, :], {name})")

    def read(self, source, index):
        """A shared tile is read backwards, so that threads must wait for each other."""
        forms = {"shared": f"[63 - {index}]", "fragment": f"[{index}]", "local": "[0]", "name": ""}
        return f"r{source}{forms[self.kinds[source]]}"

    def seen(self, source):
        return self.rows[source][:, ::-1] if self.kinds[source] == "shared" else self.rows[source]

    def assignment(self, target, source, value, in_parallel):
        index = "i" if in_parallel else "t"
        line = f"{target} = {value}".format(i=index, row=self.read(source, index))
        return f"for i in T.Parallel(64): {line}" if in_parallel else line

    def compute(self):
        source = self.dice.randrange(len(self.kinds))
        choices = {"shared": ["shared", "fragment", "local"], "fragment": ["shared", "fragment"]}
        kind = self.dice.choice(choices.get(self.kinds[source], ["shared", "local"]))
        name = self.define(kind, self.seen(source) * 2 + np.arange(MOST)[:, None])
        target = f"{name}[0]" if kind == "local" else name + "[{i}]"
        self.say(self.assignment(target, source, "{row} * 2 + k", "fragment" in (kind, self.kinds[source])), source)

    def name(self):
        sources = [at for at, kind in enumerate(self.kinds) if kind != "fragment"]
        if sources:
            source = self.dice.choice(sources)
            self.say(f"{self.define('name', self.seen(source) + 1)} = {self.read(source, 't')} + 1", source)

    def plan(self):
        """A statement that the order puts before one that it needs goes to a later stage."""
        self.order = self.dice.sample(range(len(self.lines)), len(self.lines))
        self.stage = []
        for place, needs in zip(self.order, self.needs, strict=True):
            earliest = max((self.stage[at] + (self.order[at] > place) for at in needs), default=0)
            self.stage.append(earliest + self.dice.choice([0, 0, 1, 2]))

    def module(self, iterations=None):
        """With a count of `iterations`, it is only for looking at."""
        stop = f"T.min(n[0], {MOST})" if self.is_dynamic else self.stop
        limits = iterations or f"{self.start}, {stop}"
        lines = ['total = T.alloc_fragment(64, "int32")', "T.clear(total)", "T.clear(y)", *self.before]
        lines.append(f"for k in T.Pipelined({limits}, order={self.order}, stage={self.stage}):")
        lines += ["    " + line for line in self.inside + self.lines]
        lines.append(f"T.copy(total, y[{MOST}, :])")
        if self.kept is not None:
            lines.append(f"T.copy(r{self.kept}, y[{MOST + 1}, :])")
        rows = iterations or MOST
        arrays = {"x": f"({rows + 8}, 64), 'int32'", "n": "1, 'int32'", "y": f"({rows + 2}, 64), 'int32'"}
        return kernel(arrays, "\n".join(lines))

    def expected(self):
        y = np.zeros((MOST + 2, 64), np.int32)
        y[-1] = 0 if self.kept is None else 7
        for k in range(self.start, self.stop):
            y[k] = self.seen(self.stored)[k]
            y[MOST] = y[MOST] * 3 + self.rows[self.folded][k] + k
            if self.kept is not None:
                y[-1] = self.rows[self.kept][k]
        return y
