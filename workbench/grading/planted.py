"""Compilers with a bug in them, for students to hunt. A seed decides which pass has it, and where it strikes.

If you are a student in the middle of a hunt, reading on will spoil some of the fun, and will not name the pass.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Callable
from dataclasses import replace

from workbench.compiler import pipeline
from workbench.ir.arith.bounds import bounds, ranges_of
from workbench.ir.dtypes import FLOATS
from workbench.ir.errors import Error
from workbench.ir.expr import Binary, Const, Node, Select
from workbench.ir.module import Module
from workbench.ir.rewrite import exchange, find, rewrite
from workbench.ir.stmt import Body, If, Store
from workbench.passes.manager import Pass

Bug = Callable[[Module, Module, random.Random], Module]
"""From a pass's input and its right output, to a wrong one."""


def suspect_passes(hunt: int, seed: int) -> list[Pass]:
    """The passes for sm_80, of which one has a bug. Its name, its explanation and its remarks are the usual ones.

    The bug of hunt 1 strikes on every run, that of hunt 2 at some sizes, and that of hunt 3 on some values.
    """
    if hunt not in _HUNTS:
        raise Error(f"There is no hunt {hunt!r}.", "1, 2 or 3.")
    bug, hosts = _HUNTS[hunt]
    host = random.Random(f"host {hunt} {seed}").choice(hosts)
    return [
        replace(each, function=functools.partial(_spoiled, each, bug, seed)) if each.name == host else each
        for each in pipeline("sm_80")
    ]


def _spoiled(host: Pass, bug: Bug, seed: int, module: Module) -> Module:
    return bug(module, host(module), random.Random(seed))


def _short_stride(before: Module, after: Module, chance: random.Random) -> Module:
    untouched = find(before, Store)
    new_stores = [store for store in find(after, Store) if store not in untouched]
    strides = [
        (store, product, product.right)
        for store in new_stores
        for product in find(store, Binary)
        if product.op == "*" and product.dtype == "int32" and isinstance(product.right, Const)
    ]
    if not strides:
        return after
    store, product, stride = chance.choice(strides)
    wrong = replace(product, right=Const(stride.value - 1))
    return exchange(after, store, rewrite(store, lambda node: wrong if node is product else None))


def _hasty_proof(before: Module, after: Module, chance: random.Random) -> Module:
    ranges = ranges_of(after.entry.body)

    def drop_guard(node: Node) -> Body | None:
        match node:
            case If(Binary("<", index, Const(limit)), body) if bounds(index, ranges).high <= limit:
                return body
        return None

    return rewrite(after, drop_guard, expressions=False)


def _maximum_by_comparing(before: Module, after: Module, chance: random.Random) -> Module:
    comparison = chance.choice([">", ">="])

    def compare(node: Node) -> Select | None:
        match node:
            case Binary("max", left, right) if node.dtype in FLOATS:
                return Select(Binary(comparison, left, right), left, right)
        return None

    return rewrite(after, compare)


_ALWAYS_RUN = ["canonicalize", "infer_layouts", "lower_ops", "simplify", "flatten"]
_HUNTS: dict[int, tuple[Bug, list[str]]] = {
    1: (_short_stride, ["lower_ops", "flatten"]),
    2: (_hasty_proof, _ALWAYS_RUN),
    3: (_maximum_by_comparing, _ALWAYS_RUN),
}
