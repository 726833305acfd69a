"""Random scalar expressions, as text that both the compiler and NumPy can evaluate. Whole numbers stay whole."""

from tests.fuzz.program import is_float

ANY_DTYPE = (
    *("({a} + {b})", "({a} - {b})") * 3,
    *("({a} * {small})", "({small} - {a})", "({leaf} * {leaf})", "({a} + {small})"),
    *("{T}.max({a}, {b})", "{T}.min({a}, {b})", "{T}.max({a}, {small})", "{T}.abs({a})", "(-{a})"),
    *("{T}.if_then_else({condition}, {a}, {b})", "{T}.if_then_else({condition}, {small}, {a})"),
)
INTEGER = (
    *("({a} // {divisor})", "({a} % {divisor})") * 2,
    *("({a} % {divisor} % {divisor})", "({a} * {small} // {divisor})", "(({a} + {small}) // {divisor})"),
    *("({a} // ({b} % {three} + {one}))", "({a} % ({b} % {four} + {one}))", "({a} >> {shift})", "({a} << {shift})"),
    *("({a} & {b})", "({a} | {small})", "({a} ^ {b})", "(~{a})"),
)
SIGNED = ("({a} // ({b} % {three} - {three}))", "({a} % ({b} % {three} - {four}))")
FLOAT = ("{T}.floor({a} / 2)", "{T}.ceil({a} / -4)")
INEXACT = (
    *("{T}.exp({a} / 2048)", "{T}.exp2({a} / 1024)", "{T}.tanh({a} / 8)", "{T}.erf({a} / 8)", "{T}.sin({a})"),
    *("{T}.cos({a})", "{T}.sqrt({T}.abs({a}))", "{T}.rsqrt({T}.abs({a}) + 1)", "{T}.log({T}.abs({a}) + 1)"),
    *("{T}.log2({T}.abs({a}) + 2)", "{T}.sigmoid({a} / 512)", "({a} / 7)"),
)
"""These round, so they come last in a program, which is then compared with a tolerance."""

CONDITIONS = ("{a} < {b}", "{a} >= {small}", "{a} == {b}", "{a} != {small}", "{index} > {limit}", "{index} % 2 == 0")
JOINED = {
    "te": ("te.all({condition}, {condition})", "te.any({condition}, {condition})"),
    "T": ("({condition} and {condition})", "({condition} or {condition})", "(not {condition})", "0 < {a} <= 4"),
}


class Formula:
    """Fills in the forms above. `leaf()` reads a value of the dtype, and `indices` are the loops around it."""

    def __init__(self, dice, language, dtype, leaf, indices):
        self.dice, self.language, self.dtype, self.leaf, self.indices = dice, language, dtype, leaf, indices
        self.depth = 0

    def value(self, depth):
        if depth <= 0:
            return self.leaf()
        if is_float(self.dtype):
            return self.filled(ANY_DTYPE + FLOAT, depth)
        return self.filled(ANY_DTYPE + INTEGER + SIGNED * self.dtype.startswith("i"), depth)

    def condition(self, depth=1):
        return self.filled(JOINED[self.language] if self.dice.chance(0.2) else CONDITIONS, depth)

    def filled(self, forms, depth):
        outer, self.depth = self.depth, depth
        text = self.dice.choice(forms).format_map(self)
        self.depth = outer
        return text

    def __getitem__(self, hole):
        dice, sign = self.dice, 1 if self.dtype.startswith("u") else self.dice.pick(1, 1, -1)
        match hole:
            case "T":
                return self.language
            case "a":
                return self.value(self.depth - 1)
            case "b":
                return self.value(self.depth - dice.pick(1, 2))
            case "leaf":
                return self.leaf()
            case "condition":
                return self.condition()
            case "index":
                return index_formula(dice, self.indices)
            case "divisor":
                return self.number(sign * dice.pick(1, 2, 3, 4, 4, 5, 8, 12))
            case "one" | "three" | "four":
                return self.number({"one": 1, "three": 3, "four": 4}[hole])
            case "small":
                return self.number(sign * dice.randint(0, 4))
        return dice.randint(0, 3)

    def number(self, value):
        return literal(value, self.dtype, self.language)


def literal(value, dtype, language="te"):
    """A bare number would widen a narrow integer here and not in NumPy. idioms.py draws those."""
    if dtype not in ("int8", "uint8", "int16", "uint16"):
        return value
    return f"{'te.const' if language == 'te' else 'T.cast'}({value}, '{dtype}')"


def index_formula(dice, indices):
    """Arithmetic on loop indices, of either sign: what the simplifier and isl work on."""
    i, j = dice.choice(indices), dice.choice(indices)
    linear = dice.pick(i, f"{i} - {dice.randint(1, 5)}", f"{i} * {dice.pick(2, 3, 4, -2)} + {j}", f"{i} - {j}")
    for _ in range(dice.pick(0, 0, 1, 1, 2)):
        linear = f"({linear}) {dice.pick('//', '%')} {dice.pick(2, 3, 4, 4, 6, 10, -2, -3)}"
    return f"({linear})"


def tolerance_of(dtype):
    return {"float16": 4e-3, "bfloat16": 3e-2}.get(dtype, 2e-5)
