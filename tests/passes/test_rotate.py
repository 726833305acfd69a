"""`rotate` against the table that defines it: a part of stage s does iteration k in round k + s."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.support import kernel
from workbench.ir.rewrite import exchange, find
from workbench.ir.stmt import For
from workbench.passes.pipelining.rotate import LoopPart, rotate

LOGGING = """
at = T.alloc_var("int32")
for k in range(limits[0], limits[1]):
    tens = k * 10
    log[at] = tens; at += 1
    log[at] = tens + 1; at += 1
    log[at] = tens + 2; at += 1
"""


@pytest.mark.parametrize("peel", [False, True])
@pytest.mark.parametrize("stages", [(0, 0, 0), (-3, 0, -1), (0, 3, 1), (2, -2, 0), (1, 2, 2), (-1, -2, -1)])
def test_every_iteration_runs_in_its_round_however_few_there_are(stages, peel):
    module = kernel({"limits": "2, 'int32'", "log": "20, 'int32'"}, LOGGING, "1, threads=1")
    (loop,) = find(module, For)
    name, *work = loop.body
    parts = [LoopPart(tuple(work[2 * at : 2 * at + 2]), stage) for at, stage in enumerate(stages)]
    rotation = rotate(loop, [LoopPart((name,), min(stages)), *parts], peel=peel, exact=replace(loop.var))
    rotated = wb.compile(exchange(module, loop, rotation.body), target="sm_80")["input"]
    for start, count in itertools.product((0, 3), range(-2, 7)):
        events = itertools.product(range(start, start + count), range(3))
        expected = [k * 10 + at for k, at in sorted(events, key=lambda pair: (pair[0] + stages[pair[1]], pair[1]))]
        rotated.run(np.array([start, start + count], np.int32), log := np.full(20, -1, np.int32))
        assert log[log >= 0].tolist() == expected
