"""Kernels in everyday Python, on narrow data beside literals. CPython runs the same text on wide arrays."""

import contextlib
import hashlib
import linecache
from types import SimpleNamespace

import numpy as np

import workbench as wb
from tests.fuzz.program import GPUS, NAME, Program, Unsuitable
from workbench import tile

ROWS, CELLS = 6, 4
HEADING = f"""from collections import namedtuple
Pair = namedtuple("Pair", "low high")
WEIGHTS, kept, v0 = (3, -2, 5), 99, 77

def mixed(a, b):
    return a * 2 - b

@T.macro
def ordered(a, b):
    return Pair(min(a, b), max(a, b))

@T.macro
def rotate(y, i, values):
    for at, value in enumerate(values):
        y[i, (at + 1) % {CELLS}] = value

@T.prim_func
def {NAME}(u: T.Tensor({ROWS}, "uint8"), s: T.Tensor({ROWS}, "int8"), w: T.Tensor({ROWS}, "uint16"),
        h: T.Tensor({ROWS}, "float16"), y: T.Tensor(({ROWS}, {CELLS}), "int64")):
    with T.Kernel(1, threads={{threads}}):
        for i in {{loop}}({ROWS}):
"""
LEAVES = (
    *("y[i, {cell}]", "{name}", "{name}", "i", "{small}"),
    *("((u[i] & 15) - 8)", "(u[i] * 3)", "(s[i] * 100 // 7)", "(1 - u[i])", "(w[i] + 65535)", "(s[i] & 255)"),
    *("(u[i] ** 2)", "int(u[i])", "(u[i] >> 4 | 256)", "int(h[i] * 1024.5)", "int(h[i] / (i - 70000) * 0.0)"),
)
VALUES = (
    *("({a} + {a})", "({a} - {a})", "({a} % 1000 * {small})", "({a} // {divisor})", "({a} % {divisor})", "abs({a})"),
    *("({a} if {test} else {a})", "({small} if {test} else {small})", "(({small} if {test} else 7) * {divisor})"),
    *("min({a}, {a})", "max(({a}, {a}, {small}))", "sum(({a}, {a}))", "divmod({a}, {divisor})[{bit}]", "int({test})"),
    *("mixed({a}, {a})", "({a}, {a})[{bit} - 1]", "(lambda q, r={small}: q - r)({a})", "{{'k': {a}}}['k']"),
    "T.ceildiv({a}, {divisor})",
)
TESTS = (
    *("{a} < {a}", "{a} == {small}", "-5 < {a} <= 60", "({a} % 2, i) == (1, {cell})", "(i, {a} % 3) != (1, 0)"),
    *("{a} % 5 in (0, 3)", "i not in range(1, 6, 2)", "u[i] > 200", "s[i] < -1", "w[i] != -1", "h[i] > 0.1"),
    *("({test} and {test})", "({test} or not {test})", "any(({test}, {a} % 2))", "all(({test}, {test}))"),
)
STATEMENTS = (
    *("y[i, {cell}] = {a}", "y[i, {cell}] += {a}", "{name} = {a}", "{name} -= {a}", "{name}, {name} = {a}, {a}"),
    "y[i, {cell}], y[i, {cell}] = y[i, {cell}], {a}",
    "kept = ({a}, y[i, 0])\ny[i, 0] = {a}\n{name} = kept[{bit}]",
    "kept = ordered(y[i, 1], {a})\ny[i, 1] = kept.low\ny[i, 2] = kept.high",
    "kept = {{'a': {a}, 'b': v1}}\nv1 += 1\ny[i, 3] = kept['a'] + kept['b']",
    "rotate(y, i, (y[i, 0], y[i, 1], {a}))",
    "for c, value in zip(WEIGHTS, (y[i, 0], v0, y[i, 1])):\n    y[i, 1] += c * (value % 1000)",
)
BLOCKS = (
    *("if {test}:", "if {test}:", "for k{depth} in range({a} % 3):", "for k{depth} in range(5, 0, -2):"),
    *("for k{depth} in reversed(range(2)):", "for k{depth} in (1, 2):"),
)


class _Writer:
    def __init__(self, dice):
        self.dice = dice
        self.height = 0
        self.depth = 0

    def body(self):
        lines = []
        for _ in range(self.dice.randint(1, 3) if self.depth else self.dice.randint(3, 7)):
            if self.depth < 2 and self.dice.chance(0.3):
                heading = self.filled(BLOCKS)
                lines += self.block(heading)
                if heading.startswith("if") and self.dice.chance(0.4):
                    lines += self.block("else:")
            else:  # a tuple's name cannot be given another one in a branch, so each depth has its own
                lines += self.filled(STATEMENTS).replace("kept", "kept" + "_" * self.depth).splitlines()
        return lines

    def block(self, heading):
        self.depth += 1
        lines = [heading, *(f"    {line}" for line in self.body())]
        self.depth -= 1
        return lines

    def filled(self, forms):
        self.height += 1
        text = self.dice.choice(forms).format_map(self)
        self.height -= 1
        return text

    def __getitem__(self, hole):
        dice = self.dice
        match hole:
            case "a":
                return self.filled(LEAVES if self.height > 2 or dice.chance(0.4) else VALUES)
            case "test":
                return self.filled(TESTS[:-4] if self.height > 2 else TESTS).join("()")
            case "name":
                return f"v{dice.randrange(3)}"
        drawn = {"cell": range(CELLS), "small": range(-4, 9), "divisor": (2, 3, 8, -5), "bit": (0, 1)}
        return self.depth if hole == "depth" else dice.choice(drawn[hole])


def source_function(text, names):
    """The names that `text` defines when it runs as a notebook's cell does, whose source Python can find."""
    path = f"<ipython-input-{hashlib.sha256(text.encode()).hexdigest()}>"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    names = names | {"T": tile, "__name__": "__main__"}
    exec(compile(text, path, "exec"), names)
    return names


class PythonProgram(Program):
    """Read as a decorated function, which unlike IR text can use the Python around it."""

    def compile(self, target, name=NAME):
        return wb.compile(source_function(self.text.replace(NAME, name), {})[name], target=target)


def in_cpython(text, names):
    """The names that `text` defines when Python simply runs it."""
    language = SimpleNamespace(
        prim_func=lambda function: function,
        macro=lambda function: function,
        Tensor=lambda *_: None,
        Kernel=lambda *_, **__: contextlib.nullcontext(),
        Parallel=range,
        ceildiv=lambda a, b: -(-a // b),
    )
    names = names | {"T": language}
    exec(text, names)
    return names


def draw(dice):
    heading = HEADING.format(**dice.pick({"threads": 1, "loop": "range"}, {"threads": 32, "loop": "T.Parallel"}))
    lines = ["v0, v1, v2 = 0, i, y[i, 0]", *_Writer(dice).body(), "y[i, 0] += v0 + v1 + v2"]
    text = heading + "".join(f"{' ' * 12}{line}\n" for line in lines)
    random = np.random.default_rng(dice.getrandbits(32))
    inputs = [random.integers(np.iinfo(d).min, np.iinfo(d).max, ROWS, d, True) for d in ("uint8", "int8", "uint16")]
    inputs.append(np.float16(random.integers(-900, 900, ROWS) / 4))
    start = dice.numbers((ROWS, CELLS), "int64")
    wide = start.astype(object)
    in_cpython(text, {})[NAME](*(each.astype(object) for each in inputs), wide)
    if max(map(abs, wide.flat)) > 2**27:
        raise Unsuitable
    return PythonProgram(text, [*inputs, start], [*inputs, wide.astype("int64")], (dice.choice(GPUS), "c"))
