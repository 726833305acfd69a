"""Kernels that read one element at a random index, under random guards, with data that makes sums wrap."""

import random

import numpy as np

import workbench as wb

_LEAST, _GREATEST = -(2**31), 2**31 - 1
_EXTREMES = (_LEAST, _LEAST + 1, _GREATEST, _GREATEST - 1, 2**30, 2**29, 2**28, -(2**30), 65536, 1431655766, 255, 128)


class Writer(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.is_dynamic = self.random() < 0.3
        self.size = "n" if self.is_dynamic else str(self.choice((5, 8, 16)))
        self.names = ["i", "j", "bx"] + ["n"] * self.is_dynamic
        self.names += self.choice(([], [], ["data[j]"], ["k"], ["data[j]", "data[0]", "k"]))

    def number(self):
        return self.choice((1, 1, 2, 2, 3, 4, 7, 8, -1, -3, 16, 65536, 2**30, _GREATEST))

    def expression(self, depth):
        if depth == 0 or self.random() < 0.15:
            return self.choice(self.names)
        a, b = self.expression(depth - 1), self.expression(self.randrange(depth))
        forms = [f"({a} {op} {b})" for op in "+-+-*&|^"] + [f"({a} {op} {self.number()})" for op in "+-+-**"]
        forms += [f"({a} {op} {self.number()})" for op in ("//", "%", "%", "&")]
        forms += [f"({a} {op} {self.choice((self.size, f'T.max({b}, 1)'))})" for op in ("//", "%")]
        forms += [f"({a} {op} {self.choice((1, 3, 28, f'({b} & 3)'))})" for op in ("<<", ">>")]
        forms += [f"T.min({a}, {b})", f"T.max({a}, {b})", f"T.abs({a})", f"(-{a})", f"(~{a})"]
        forms += [f"T.int32(T.{dtype}({a}))" for dtype in ("int8", "uint8", "uint32")]
        forms += [f"T.int32(T.int64({a}) * 3 // 2)", f"T.ceildiv({a}, 4)", f"({a} if {self.comparison(b)} else {b})"]
        return self.choice(forms)

    def comparison(self, left):
        right = self.choice((self.size, "0", "3", self.expression(1)))
        return f"{left} {self.choice(('<', '<', '<=', '>', '>=', '==', '!='))} {right}"

    def nearly(self, text):
        return self.choice((text, text, text, text, f"({text} + 1)", f"({text} - 1)"))

    def lines(self):
        """They end with the access. Most keep it inside, or would but for one slip or one overflow."""
        index, last = self.expression(self.randint(1, 3)), f"{self.size} - 1"
        lines = []
        if self.random() < 0.3:
            lines, index = [f"named = {index}"], "named"
        low, high = f"{self.nearly(index)} >= 0", f"{self.nearly(index)} < {self.nearly(self.size)}"
        read = "y[bx, i, j] = x[{}, j]".format
        clamp = f"T.clamp({index}, 0, {self.nearly(f'({last})')})"
        variable = ['v = T.alloc_var("int32")', f"v = {index}"]
        carried = self.choice((clamp, index))
        return lines + self.choice(
            (
                [read(index)],
                [read(clamp)],
                [read(self.nearly(f"{index} % {self.size}"))],
                [f"if {self.comparison(self.expression(1))}:", "    " + read(index)],
                [f"if {self.choice((low, high))}:", "    " + read(index)],
                [f"if {low} and {high}:", "    " + read(self.nearly(index))],
                [f"if {low} and {high}:", "    " + read(f"{index} {self.choice(('// 2', '* 2 // 2', '* 1'))}")],
                [f"if not ({low}) or not ({high}):", "    y[bx, i, j] = -1", "else:", "    " + read(index)],
                [f"for r in range(T.max({index}, 0) % 9, T.min({self.expression(1)}, 9)):", "    " + read("r")],
                [*variable, "if v < 0:", "    v = 0", f"if v > {self.nearly(last)}:", f"    v = {last}", read("v")],
                [*variable, f"if v >= 0 and v < {self.size}:", f"    v = {self.nearly('v')}", "    " + read("v")],
                [variable[0], "v = 0", "for r in range(2):", "    " + read("v"), f"    v = {carried}"],
            )
        )


def random_kernel(seed):
    """The module, and several lists of arguments for it."""
    writer = Writer(seed)
    body = "".join(f"                {line}\n" for line in writer.lines())
    module = wb.parse(f"""
n = T.dynamic("n")
@T.prim_func
def f(x: T.Tensor(({writer.size}, 3), "int32"), data: T.Tensor((3,), "int32"), k: T.int32,
      y: T.Tensor((2, 4, 3), "int32")):
    with T.Kernel(2, threads=1) as bx:
        for i in range({"T.min(n, 4)" if writer.is_dynamic else 4}):
            for j in range({writer.choice(("3", "3", "T.min(i, 3)"))}):
{body}""")
    calls = []
    for wildness in (0, 0, 0.3, 0.3, 1, 1):
        rows = writer.choice((1, 2, 3, 4, 9, 40)) if writer.is_dynamic else int(writer.size)
        k, *data = (writer.choice(_EXTREMES if writer.random() < wildness else range(-1, 6)) for _ in range(4))
        x = np.arange(1, 1 + rows * 3, dtype=np.int32).reshape(rows, 3)
        calls.append([x, np.int32(data), k, np.zeros((2, 4, 3), np.int32)])
    return module, calls


def outcome(run, arguments):
    """The output's numbers, or the buffer of a bounds fault."""
    output = arguments[-1].copy()
    try:
        run(*arguments[:-1], output)
    except wb.Fault as fault:
        assert fault.kind == "bounds"
        assert not output.any()
        return fault.buffer
    return output.tolist()
