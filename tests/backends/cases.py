"""Expressions and names that C and CUDA must both get right."""

import numpy as np

import workbench as wb

INTS, SPECIAL = np.int32([-7, -4, -1, 0, 5]), np.float32([np.inf, np.nan, -np.inf, 2, -0.0])


CASES = {
    "x[t] // 4": (INTS, INTS // 4),
    "x[t] % -4": (INTS, INTS % -4),
    "T.ceildiv(x[t], 4)": (INTS, np.int32([-1, -1, 0, 0, 2])),
    "x[(t - 2) % 5]": (INTS, np.roll(INTS, 2)),
    "x[t] / 2": (INTS, np.float32(INTS / 2)),
    "(x[t] ^ 3) + (x[t] >> 1) - -x[t]": (INTS, (INTS ^ 3) + (INTS >> 1) + INTS),
    "0 < x[t] + 5 < 6": (INTS, np.array([0, 1, 1, 1, 0], bool)),
    "t < 4 and x[t + 1] < 0": (INTS, np.array([1, 1, 0, 0, 0], bool)),
    "x[t] * T.int8(100) // 3": (np.int8(INTS), np.int8(INTS) * np.int8(100) // np.int8(3)),
    "x[t] * 100 // 3": (np.int8(INTS), INTS * 100 // 3),
    "T.int64(x[t]) + 2**40 + 1": (INTS, np.int64(INTS) + 2**40 + 1),
    "0 * x[t]": (SPECIAL, np.float32([np.nan, np.nan, np.nan, 0, 0])),
    "x[t] == x[t]": (SPECIAL, np.array([1, 0, 1, 1, 1], bool)),
    "T.max(x[t], 1)": (SPECIAL, np.float32([np.inf, 1, 1, 2, 1])),
    "T.min(x[t], -T.infinity('float32'))": (SPECIAL, np.full(5, -np.inf, np.float32)),
    "x[t] + 2048 - 2048": (np.float16(INTS), np.float16(INTS) + np.float16(2048) - np.float16(2048)),
    "x[t] * (1e-25 / 3)": (np.float64(INTS), INTS * (1e-25 / 3)),
    "x[t] * 2.0**-140": (np.float32(INTS), np.float32(INTS) * np.float32(2.0**-140)),
}


NAMES = ["float", "half", "min", "threadIdx", "main", "α", "a.b", "T", "and", "", "2", '</script>"\n*/', "fmaxf", "__x"]


CPU = 'with T.Kernel(1, threads=1, level="cpu"):'


def on_cpu(arrays, body, scalars="", **options):
    """A trace of `body`, with a parameter like each of the arrays."""
    tensors = ", ".join(f"{name}: T.Tensor({a.shape}, '{a.dtype}')" for name, a in arrays.items())
    lines = "".join(f"        {line}\n" for line in body.strip("\n").splitlines())
    return wb.compile(wb.parse(f"@T.prim_func\ndef f({scalars}{tensors}):\n    {CPU}\n{lines}"), target="c", **options)
