"""Random `te` formulas: stencils, reductions and scans, over arrays of a few dozen elements."""

from tests.fuzz.formulas import INEXACT, Formula, index_formula, literal, tolerance_of
from tests.fuzz.program import NAME, is_float


class Pipeline:
    """Stages that each read the one before, and maybe earlier ones."""

    def __init__(self, dice):
        self.dice, self.dtype, self.tolerance = dice, dice.dtype(), 0
        self.sizes = {"h": dice.pick(1, 2, 3, 4, 4, 5, 6, 7), "w": dice.pick(1, 3, 4, 5, 6, 7, 8, 8), "c": 2}
        self.symbolic = [size for size in "hw" if dice.chance(0.08)]
        self.lines = [f'{s} = te.var("{s}")' if s in self.symbolic else f"{s} = {n}" for s, n in self.sizes.items()]
        self.tensors, self.inputs, self.scans = {}, {}, {}
        self.reductions = "kl"  # those that are left: nested in each other, more would take long to simulate
        for name in "xz"[: dice.pick(1, 1, 2)]:
            shape = ("h", "w") if name == "x" else self.shape()
            dtype = self.dtype if name == "x" else dice.pick(self.dtype, "uint8")
            self.inputs[name] = dice.data([self.sizes[size] for size in shape], dtype)
            self.define(name, shape, dtype, f'te.placeholder({_tuple(shape)}, "{dtype}", "{name}")')
        for number in range(dice.choices(range(4), (10, 22, 5, 1))[0]):
            (self.scan if dice.chance(0.08) else self.stage)(f"t{number}")
        extra = [list(self.tensors)[-1]] if len(self.tensors) > len(self.inputs) and dice.chance(0.05) else []
        self.stage(NAME, is_last=True)
        self.outputs = [*extra, NAME]

    def shape(self):
        return self.dice.pick(*[("h", "w")] * 8, ("w", "h"), ("w",), ("h",), ("c", "h", "w"))

    def define(self, name, shape, dtype, text):
        self.tensors[name] = shape, dtype
        self.lines.append(f"{name} = {text}")

    def stage(self, name, is_last=False):
        dice, shape = self.dice, self.shape()
        own = dict(zip("nij"[-len(shape) :], shape, strict=True))
        if dice.chance(0.1) and not is_float(self.dtype):
            self.dtype = dice.dtype()
        axes = {}
        for letter in self.reductions[: dice.pick(0, 0, 0, 0, 0, 0, 1, 1, 1, 2)]:
            self.reductions = self.reductions[1:]
            limits = dice.pick((0, 2), (0, 3), (-1, 2), (1, 3), (0, "w"), (0, "h"))
            self.lines.append(f'{letter}_{name} = te.reduce_axis({_tuple(limits)}, "{letter}")')
            axes[f"{letter}_{name}"] = limits[1] if limits[1] in self.sizes else None
        formula = self.formula(own | axes)
        body = formula.value(dice.pick(1, 1, 2) - bool(axes))
        if axes:
            op = dice.pick("sum", "sum", "sum", "max", "min")
            if not is_float(self.dtype) and dice.chance(0.1):
                op = "comm_reducer(lambda a, b: a ^ b, lambda dtype: te.const(0, dtype))"
            where = f", where={formula.condition()}" if op == "sum" and dice.chance(0.15) else ""
            body = f"te.{op}({body}, axis=[{', '.join(axes)}]{where})"
        elif is_last and is_float(self.dtype) and dice.chance(0.25):
            body, self.tolerance = dice.choice(INEXACT).format(T="te", a=body), tolerance_of(self.dtype)
        self.define(name, shape, self.dtype, f'te.compute({_tuple(shape)}, lambda {", ".join(own)}: {body}, "{name}")')

    def scan(self, name):
        """Each element depends on one or two earlier ones, so only some loop orders are legal."""
        dice, dtype, indices = self.dice, self.dtype, {"i": "h", "j": "w"}
        one = literal(1, dtype)
        reads = [
            f"te.if_then_else(te.all(i >= {y}, j >= {x}, j < w + {x}), state_{name}[i - {y}, j - {x}], {one})"
            for y, x in dice.sample([(1, 0), (1, 0), (1, 1), (1, -1), (2, 0), (0, 1)], dice.pick(1, 1, 2))
        ]
        step = f"{' - '.join(reads)} + {self.formula(indices).leaf()}"
        self.lines += [
            f'state_{name} = te.placeholder((h, w), "{dtype}", "state")',
            f'first_{name} = te.compute((1, w), lambda i, j: te.const(j % 3, "{dtype}"), "first_{name}")',
            f'next_{name} = te.compute((h, w), lambda i, j: {step}, "next_{name}")',
        ]
        self.define(name, ("h", "w"), dtype, f"te.scan(first_{name}, next_{name}, state_{name})")
        self.scans[name] = f"next_{name}"

    def formula(self, indices):
        dice, unread = self.dice, [list(self.tensors)[-1]]

        def leaf():
            if not unread and dice.chance(0.15):
                return f'te.const({index_formula(dice, list(indices))}, "{self.dtype}")'
            name = unread.pop() if unread else dice.choice([*self.tensors, *list(self.tensors)[-1:] * 2])
            value = self.read(name, indices)
            return value if self.tensors[name][1] == self.dtype else f'te.const({value}, "{self.dtype}")'

        return Formula(dice, "te", self.dtype, leaf, list(indices))

    def read(self, name, indices):
        """`indices` gives each index's extent, or None for a short one that slides a window."""
        dice, places, guards = self.dice, [], []
        for extent in self.tensors[name][0]:
            fitting = [index for index, own in indices.items() if own == extent]
            i, other = dice.choice(fitting or list(indices)), dice.choice(list(indices))
            slid = f"{i} + {dice.choice([index for index, own in indices.items() if not own] or [-2, -1, 1, 2])}"
            if fitting and dice.chance(0.55):
                places.append(dice.pick(*[i] * 9, f"{extent} - 1 - {i}", f"{i} // 2 * 2", f"{i} // 3", "0"))
            elif dice.chance(0.4):
                places.append(slid)
                guards += [f"{slid} >= 0", f"{slid} < {extent}"]
            elif dice.chance(0.75):
                places.append(f"te.min(te.max({slid}, 0), {extent} - 1)")
            elif dice.chance(0.2) and not is_float(self.tensors["x"][1]):
                places.append(f'te.const(x[{i} % h, 0], "int32") % {extent}')
            else:
                inner = dice.pick(slid, slid, f"{i} * {other}", index_formula(dice, list(indices)))
                places.append(f"({inner}) % {extent}")
        value = f"{name}[{', '.join(places)}]"
        padding = literal(dice.randint(0, 3), self.tensors[name][1])
        return f"te.if_then_else(te.all({', '.join(guards)}), {value}, {padding})" if guards else value


def _tuple(items):
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"
