"""Random nests of `while`, `for`, `break`, `continue` and `return`. CPython runs the same text as the oracle.

In a kernel for threads, each thread jumps by itself, and reads what others wrote only in a later round. In a kernel for
blocks, all threads jump together, around tile operators and parallel loops whose iterations jump by themselves.
"""

import itertools
import textwrap
from types import SimpleNamespace

import numpy as np

from tests.fuzz.program import GPUS, NAME, Program
from tests.support import kernel_text

SLOTS = 4
"""Each thread or iteration has so many elements of `y` to itself."""
ROUND = "# All threads come here before any goes on."


def draw(dice):
    return _Writer(dice).program()


class _Writer:
    def __init__(self, dice):
        self.dice = dice
        self.per_thread = dice.chance(0.5)
        self.threads = dice.pick(8, 32, 64)
        self.width = self.threads if self.per_thread else dice.pick(8, 32, 64)
        self.blocks = dice.pick(1, 2, 3)
        self.numbers = itertools.count()

    def program(self):
        dice, width = self.dice, self.width
        lines = [f's = T.alloc_shared(({width},), "int32")', f'r = T.alloc_shared(({width},), "int32")']
        lines += ["T.copy(x[bx, :], s)", "T.copy(x[0, :], r)", ROUND, "a = 1", "b = x[bx, 0]"]
        for number in range(dice.randint(1, 3)):
            # In each round, threads read one tile and write the other.
            self.source, self.sink = ("s", "r") if number % 2 else ("r", "s")
            place = SimpleNamespace(owner="t" if self.per_thread else None, jumps=("return",), depth=0)
            place.names = ["a", "b", "bx", *["t"] * 2 * self.per_thread]
            place.variables = ["a", "b"]
            lines += [*self.loop(place), *self.store(place), ROUND]
        body = "\n".join(lines)
        x = dice.numbers((self.blocks, width), "int32")
        y = dice.numbers((self.blocks, width * SLOTS), "int32")
        tensors = {"x": f"{x.shape}, 'int32'", "y": f"{y.shape}, 'int32'"}
        text = kernel_text(tensors, body, f"{self.blocks}, threads={self.threads}", NAME)
        targets = (dice.choice(GPUS),) if self.per_thread else (dice.choice(GPUS), "c")
        return Program(text, [x, y], [x, self.expected(body, x, y.copy())], targets)

    def expected(self, body, x, y):
        """Each thread is a generator, which yields between two rounds."""
        names = {}
        exec("def thread(T, x, y, bx, t):\n" + textwrap.indent(body.replace(ROUND, "yield"), "    "), names)
        for block in range(self.blocks):
            tiles = [np.zeros(self.width, np.int32) for _ in range(2)]
            owners = range(self.threads if self.per_thread else 1)
            list(itertools.zip_longest(*(names["thread"](_words(tiles), x, y, block, t) for t in owners)))
        return y

    # ---- Expressions

    def value(self, place):
        dice = self.dice
        first, second = dice.choice(place.names), dice.choice(place.names)
        at = f"({first} + {dice.randrange(9)}) % {self.width}"
        sums = f"{first} + {second}", f"{first} * 3 - {second}"
        return dice.pick(first, f"x[bx, {at}]", f"{self.source}[{at}]", f"{self.source}[{at}]", *sums)

    def condition(self, place):
        dice, value = self.dice, self.value(place)
        if dice.chance(0.15):
            return f"{self.condition(place)} {dice.pick('and', 'or')} {self.condition(place)}"
        if self.per_thread and dice.chance(0.1):
            return dice.pick("t < 32", "t >= 32")
        remainder = f"({value}) % {dice.randint(2, 5)} == 0"
        return dice.pick(remainder, remainder, f"{value} > {dice.randint(-2, 9)}", f"{value} < {dice.randint(-4, 4)}")

    # ---- Statements

    def body(self, place, **changes):
        place = SimpleNamespace(**vars(place) | {"depth": place.depth + 1} | changes)
        kinds = {self.assignment: 3, self.store: 3, self.jump: 4 * bool(place.jumps)}
        kinds |= {self.branch: 1, self.loop: 2} if place.depth < 3 else {}
        kinds |= {self.collective: 4} if place.owner is None else {}
        chosen = self.dice.choices(list(kinds), list(kinds.values()), k=self.dice.randint(1, 3))
        return _indented(line for kind in chosen for line in kind(place))

    def assignment(self, place):
        name = self.dice.choice(place.variables)
        return [f"{name} = ({name} + {self.value(place)}) % 23"]

    def store(self, place):
        dice, value = self.dice, f"({self.value(place)}) % 50"
        if place.owner is None:
            return [f"y[bx, {dice.randrange(self.width * SLOTS)}] = {value}"]
        if dice.chance(0.4):
            return [f"{self.sink}[{place.owner}] = {value}"]
        slot = dice.pick(dice.randrange(SLOTS), f"{dice.choice(place.names)} % {SLOTS}")
        return [f"y[bx, {place.owner} * {SLOTS} + {slot}] {dice.pick('=', '+=')} {value}"]

    def jump(self, place):
        word = self.dice.choice(place.jumps)
        before = self.dice.pick(self.assignment, self.store)(place) if self.dice.chance(0.3) else []
        if self.dice.chance(0.05):
            return [word]
        return [f"if {self.condition(place)}:", *_indented([*before, word])]

    def branch(self, place):
        lines = [f"if {self.condition(place)}:", *self.body(place)]
        return [*lines, "else:", *self.body(place)] if self.dice.chance(0.6) else lines

    def loop(self, place):
        """A `while` loop counts its iterations first, so that it ends whatever is skipped."""
        dice, index = self.dice, f"i{next(self.numbers)}"
        jumps = ("break", "break", "continue", "continue", *({"return"} & set(place.jumps)))
        most = dice.pick(dice.randint(0, 5), f"({self.value(place)}) % 5")
        counting = f"{index} += 1"
        openings = [
            [f"{index} = 0", f"while {index} < {dice.randint(1, 4)}:", f"    {counting}"],
            [f"{index} = 0", f"while {index} < 6 and not ({self.condition(place)}):", f"    {counting}"],
            [f"{index} = 0", "while True:", *_indented([counting, f"if {index} > {most}:", "    break"])],
            [f"for {index} in range({dice.randint(0, 5)}):"],
            [f"for {index} in {dice.pick('range(7, 0, -2)', 'T.unroll(3)', 'T.Pipelined(4, num_stages=2)')}:"],
            [f"for {index} in {dice.pick('(2, 5)', '(1, 4, 3)')}:"],
            [f"for {index} in range({most}):"],
        ]
        lines = dice.choice(openings) + self.body(place, jumps=jumps, names=[*place.names, index, index])
        return [*lines, "else:", *self.body(place)] if dice.chance(0.25) else lines

    def collective(self, place):
        dice, number = self.dice, next(self.numbers)
        if dice.chance(0.3):
            return [
                f"T.copy({dice.pick(self.sink, f'x[{dice.choice(place.names)} % {self.blocks}, :]')}, {self.source})"
            ]
        index, variable = f"p{number}", f"v{number}"
        names = [*place.names, index, index, variable]
        inside = self.body(place, owner=index, jumps=("continue",), names=names, variables=[variable], depth=1)
        return [f"for {index} in T.Parallel({self.width}):", f"    {variable} = {index}", *inside]


def _indented(lines):
    return [f"    {line}" for line in lines]


def _words(tiles):
    """The language as plain Python, for one thread."""
    unallocated = iter(tiles)
    return SimpleNamespace(
        alloc_shared=lambda shape, dtype: next(unallocated),
        copy=lambda source, target: np.copyto(target, source),
        Parallel=range,
        unroll=range,
        Pipelined=lambda count, num_stages: range(count),
    )
