"""A statement that the compiler has not been taught stops it, and is never taken for straight-line code."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pytest

import workbench as wb
from workbench.backends.c_source import emit_c
from workbench.backends.cuda import emit_cuda
from workbench.debugger.data_flow import DataFlow
from workbench.debugger.shrinking import less_nesting
from workbench.debugger.sites import Survey
from workbench.ir.analysis.divergence import Divergence
from workbench.ir.analysis.effects import accesses
from workbench.ir.analysis.safety.walk import Walk
from workbench.ir.analysis.updates import updates_in
from workbench.ir.analysis.work import statements_run
from workbench.ir.control_flow import AnyStmt
from workbench.ir.module import Function
from workbench.ir.rewrite import exchange, find
from workbench.ir.stmt import Body, Stmt, Store
from workbench.ir.text.parser import parse
from workbench.ir.verify import verify
from workbench.passes.memory.insert_barriers import insert_barriers
from workbench.simulator import simulate

TEXT = """
@T.prim_func
def reverse(y: T.Tensor((64,), "int32")):
    with T.Kernel(1, threads={threads}, level="{level}") as bx:
        tx = T.get_thread_binding(0)
        y[tx] = y[63 - tx]
"""


@dataclass(frozen=True, slots=True)
class Twice(Stmt):
    repeated: Body


def with_twice(level="thread"):
    module = parse(TEXT.format(level=level, threads=1 if level == "cpu" else 64))
    (store,) = find(module, Store)
    return exchange(module, store, Twice((store,)))


def kernel_of(module):
    return module.entry.body[0]


WALKERS = {
    "printer": str,
    "simulator": lambda module: simulate(module, [np.zeros(64, np.int32)]),
    "accesses": lambda module: list(accesses(module.entry.body)),
    "divergence": lambda module: Divergence(kernel_of(module)),
    "updates": lambda module: updates_in(kernel_of(module)),
    "bounds": lambda module: list(Walk.of(module.entry, {})),
    "work": lambda module: statements_run(module.entry.body, {}),
    "barriers": insert_barriers,
    "cuda": emit_cuda,
    "c": lambda _: emit_c(with_twice("cpu")),
    "survey": lambda module: Survey(module.entry, {}),
    "data flow": lambda module: DataFlow(module.entry, {}),
    "shrinking": lambda module: list(less_nesting(module)),
}


@pytest.mark.parametrize("name", WALKERS)
def test_an_unknown_statement_stops_each_walker(name):
    with pytest.raises(AssertionError, match="Twice"):
        WALKERS[name](with_twice())


def test_the_verifier_refuses_an_unknown_statement():
    with pytest.raises(wb.Error, match="cannot stand at the thread level"):
        verify(with_twice())


def test_a_body_is_found_under_any_name():
    assert len(find(with_twice(), Store)) == 1


def test_the_union_has_every_statement():
    ours = {cls.__name__ for cls in Stmt.__subclasses__() if cls.__module__.startswith("workbench.")}
    assert ours == {cls.__name__ for cls in (*get_args(AnyStmt), Function)}
