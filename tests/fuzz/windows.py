"""Random chains of stencils, each of which slides down a thread's tile in registers. Chance seldom finds that."""

import numpy as np

from tests.fuzz.numpy_languages import te_words
from tests.fuzz.program import GPUS, NAME, Program
from tests.support import blank


def draw(dice):
    dtype, height, width = dice.pick("float32", "float32", "int32", "float16"), dice.randint(5, 9), dice.randint(5, 12)
    x, names = dice.numbers((height, width), dtype), [*(f"t{at}" for at in range(dice.randint(0, 2))), NAME]
    lines = [f'x = te.placeholder({x.shape}, "{dtype}", "x")']
    for source, name in zip(["x", *names], names, strict=False):
        down, across = dice.pick((1, 0), (2, 0), (0, 1), (1, 1))
        height, width = height - down, width - across
        near, far = f"{source}[i, j]", f"{source}[i + {down}, j + {across}]"
        body = dice.pick(
            f"{near} + {near} - {far}", f"te.max({near}, {far})", f"{near} + {far} + {source}[i, j + {across}]"
        )
        lines.append(f'{name} = te.compute(({max(height, 1)}, {width}), lambda i, j: {body}, "{name}")')
    if height < 1:
        return draw(dice)
    values = {"te": te_words({"x": x}, {})}
    exec("\n".join(lines), values)
    y = np.array(values[NAME].values)
    sizes = ", ".join(map(str, (dice.pick(2, 3, 4), dice.pick(1, 2, 4), dice.pick(2, 3, 32))))
    lines += ["from workbench.assets.samples.stencils import slide_in_registers"]
    lines += [f"program = slide_in_registers(x, {NAME}, {sizes}), [x, {NAME}]"]
    return Program("\n".join(lines), [x, blank(y)], [x, y], (dice.choice(GPUS), "c"))
