"""Vector programs as data, in the form of `tests/data/pragma.json`, and their meaning as plain Python loops."""

import itertools
import re

import numpy as np

import workbench as wb
from tests.support import assert_close


def region(pragma, loops, buffer, index, value):
    return {"pragma": pragma, "loops": loops, "stores": [{"buffer": buffer, "index": index, "value": value}]}


def program(buffers, *regions, dtype="float16"):
    """X and Y are global, and every other buffer is in the UB."""
    described = {
        name: {"dtype": dtype, "scope": "global" if name in "XY" else "ub", "size": size}
        for name, size in buffers.items()
    }
    return {"buffers": described, "regions": list(regions)}


def module(inputs, extra=""):
    params = ", ".join(
        f'{name}: T.Tensor(({each["size"]},), "{each["dtype"]}", scope="{each["scope"]}")'
        for name, each in inputs["buffers"].items()
    )
    lines = ["@T.prim_func", f"def f({params}):"]
    for each in inputs["regions"]:
        lines.append(f'    with T.pragma("{each["pragma"]}"):')
        lines += [f"{'    ' * depth}for {var} in range({n}):" for depth, (var, n) in enumerate(each["loops"], 2)]
        indent = "    " * (len(each["loops"]) + 2)
        lines += [f"{indent}{store['buffer']}[{store['index']}] = {store['value']}" for store in each["stores"]]
    return wb.parse(re.sub(r"\bT(?=[:[])", "T_", "\n".join([*lines, extra])))  # a case has a buffer called T


def arrays(inputs):
    random = np.random.default_rng(0)
    return {
        name: random.integers(-9, 9, each["size"]).astype(each["dtype"]) for name, each in inputs["buffers"].items()
    }


def plain_loops(inputs):
    memory = arrays(inputs)
    for each in inputs["regions"]:
        lines = [compile(f"{s['buffer']}[{s['index']}] = {s['value']}", "", "exec") for s in each["stores"]]
        for point in itertools.product(*(range(extent) for _, extent in each["loops"])):
            for line in lines:
                exec(line, memory | dict(zip((var for var, _ in each["loops"]), point, strict=True)))
    return memory


def without_the_pass():
    return [each for each in wb.pipeline("vector") if each.name != "optimize_pragma"]


def check_snapshots(inputs, passes=None):
    """Every snapshot parses back and equals the plain loops. Returns the trace, and the last one's counters."""
    trace, expected = wb.compile(module(inputs), target="vector", passes=passes), plain_loops(inputs)
    for snapshot in trace:
        assert wb.parse(snapshot.text) == snapshot.ir, snapshot.name
        memory = arrays(inputs)
        run = snapshot.run(*memory.values())
        for name, array in memory.items():
            assert_close(array, expected[name], context=f"{name} after {snapshot.name}")
    return trace, run.counters
