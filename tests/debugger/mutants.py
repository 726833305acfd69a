"""Random changes to one node of a snapshot, and an oracle that says whether a change matters.

The oracle shares nothing with `verify` but the simulator. It runs the snapshot and its mutant on 20 inputs of its own,
and compares the bits.
"""

import contextlib
import dataclasses
import random
from dataclasses import dataclass, replace

import numpy as np

import workbench as wb
from workbench.ir import dtypes
from workbench.ir.arith.tables import tabulate
from workbench.ir.errors import TooLarge
from workbench.ir.expr import Binary, Buffer, Cast, Const, Expr, Load, Select, Unary, Var
from workbench.ir.module import Function
from workbench.ir.operation import OPERATIONS, Operation, arguments_of
from workbench.ir.rewrite import find, map_children
from workbench.ir.stmt import Alloc, If, Parallel, Stmt
from workbench.ir.verify import verify
from workbench.passes.manager import run_passes_after
from workbench.simulator import simulate, step_limit

INPUTS = 20
RELATIVES = [
    ("+", "-", "*", "max", "min"),
    ("/", "*"),
    ("//", "%"),
    ("&", "|", "^"),
    ("<<", ">>"),
    ("<", "<=", ">", ">=", "==", "!="),
    ("and", "or"),
    ("exp", "exp2", "fast_exp2", "tanh", "abs", "-"),
    ("sqrt", "rsqrt", "log", "abs"),
    ("floor", "ceil"),
]
NARROWER = {"float64": "float32", "float32": "float16", "float16": "bfloat16", "int64": "int32", "int32": "int16"}


def variants(node, module, dice):
    """What one node could wrongly become."""
    if isinstance(node, Binary | Unary):
        yield from (replace(node, op=op) for group in RELATIVES if node.op in group for op in group if op != node.op)
    match node:
        case Const(value, "bool"):
            yield Const(not value, "bool")
        case Const(value, dtype):
            numbers = (value + 1, value - 1, value * 2, -value, 0)
            yield from (Const(each, dtype) for each in numbers if dtype in dtypes.FLOATS or dtypes.fits(each, dtype))
        case Var():
            yield dice.choice([each for each in find(module, Var) if each.dtype == node.dtype])
        case Binary(op, left, right):
            yield from (left, right, Binary(op, right, left))
        case Unary(_, operand) | Cast(Cast(operand)):
            yield operand
        case Select(condition, then, otherwise):
            yield from (then, otherwise, Select(condition, otherwise, then))
        case Load(buffer, indices):
            yield Load(buffer, indices[::-1])
            yield Load(dice.choice([each for each in find(module, Buffer) if each.dtype == node.dtype]), indices)
        case If(_, body):
            yield body
        case Parallel(_, extents):
            yield replace(node, extents=(*extents[:-1], extents[-1] - 1))
        case Operation():
            yield from _other_operations(node)
    if isinstance(node, Load | Binary) and node.dtype in NARROWER:
        yield Cast(Cast(node, NARROWER[node.dtype]), node.dtype)
    if isinstance(node, Stmt) and not isinstance(node, Function | Alloc):
        yield ()


def _other_operations(node):
    fields = {spec.name: getattr(node, spec.name) for spec in dataclasses.fields(node)}
    for sibling in OPERATIONS.values():
        if sibling.__bases__ == type(node).__bases__ and {spec.name for spec in dataclasses.fields(sibling)} == {
            *fields
        }:
            yield sibling(**fields)
    for spec in arguments_of(type(node)):
        value = fields[spec.name]
        if type(value) in (bool, int, float):
            yield replace(node, **{spec.name: not value if type(value) is bool else value + 1})


def _rebuilt(module, visit):
    def step(node):
        new = visit(node)
        return map_children(node, step) if new is None else new

    return step(module)


def mutated(module, dice):
    """A well-formed mutant and what was changed, or None. Half of all changes are to data, and not to indices."""
    nodes = []
    _rebuilt(module, nodes.append)
    about_data = [at for at, node in enumerate(nodes) if isinstance(node, Stmt) or _is_data(node)]
    chosen = dice.choice(about_data) if dice.random() < 0.5 else dice.randrange(len(nodes))
    with contextlib.suppress(wb.Error, IndexError, ValueError, TypeError, AttributeError):
        new = dice.choice(list(variants(nodes[chosen], module, dice)))
        places = iter(range(len(nodes) + 1))
        mutant = _rebuilt(module, lambda _: new if next(places, None) == chosen else None)
        verify(mutant)
        if mutant != module and wb.parse(str(mutant)) == mutant:
            return mutant, f"{_short(nodes[chosen])} -> {_short(new)}"
    return None


def _is_data(node):
    return isinstance(node, Expr) and (node.dtype in dtypes.FLOATS or bool(find(node, Load)))


def _short(node):
    return str(node)[:100] if isinstance(node, Expr) else type(node).__name__


# ---- The oracle


def wide_ranging(function, number, indices):
    """Scales from 1e-4 to 1e4, either sign or both, ties, and integers of every width."""
    generator = np.random.default_rng(1000 + number)
    sizes = {size: np.int32(generator.integers(1, 150 if len(function.sizes) < 3 else 40)) for size in function.sizes}
    arguments = []
    for param in function.params:
        shape = tuple(int(tabulate(extent, sizes)) for extent in getattr(param, "shape", ()))
        if param.name in indices:
            values = indices[param.name](generator, shape)
        elif param.dtype == "bool":
            values = generator.random(shape) < 0.5
        elif param.dtype in dtypes.FLOATS:
            values = generator.standard_normal(shape) * 10.0 ** (0, -1, 1, -2, 2, -4, 4, 0, 0.5, 1)[number % 10]
            values = (values, values, np.abs(values), -np.abs(values), np.round(values))[number // 2 % 5]
        else:
            limits = np.iinfo(param.dtype)
            most = (3, 10, 100, 1000, 2**15, 2**31, 2**64)[number % 7]
            values = generator.integers(max(limits.min, -most), min(limits.max, most), shape, param.dtype, True)
        with np.errstate(over="ignore"):
            values = np.asarray(values).astype(dtypes.to_numpy(param.dtype))
        arguments.append(values if isinstance(param, Buffer) else values.item())
    return arguments


def _outcome(module, arguments):
    copies = [np.copy(each) if isinstance(each, np.ndarray) else each for each in arguments]
    printed = simulate(module, copies).stdout
    return printed, [each for each in copies if isinstance(each, np.ndarray)]


def first_change(module, mutant, indices):
    """In words, how the mutant differs on the first input on which it does."""
    for number in range(INPUTS):
        arguments = wide_ranging(module.entry, number, indices)
        try:
            printed, right = _outcome(module, arguments)
        except wb.Error:
            continue  # it is no input for this program
        try:
            also_printed, got = _outcome(mutant, arguments)
        except TooLarge:
            raise
        except wb.Error as error:
            return f"input {number}: {error.message}"
        if also_printed != printed:
            return f"input {number}: it prints something else"
        for a, b in zip(got, right, strict=True):
            if (differs := (a != b) & ((a == a) | (b == b))).any():
                return f"input {number}: {a[differs][0]} for {b[differs][0]}, in {differs.sum()} of {a.size} elements"
    return ""


@dataclass
class Report:
    snapshot: str
    is_early: bool
    mutation: str
    change: str
    """What the oracle saw, if anything."""
    verdict: object

    @property
    def is_caught(self):
        return self.verdict.first_bad == self.snapshot


def try_mutant(trace, seed, indices=None):
    """Plants a bug in one of the built-in passes. The later passes run on it, and then `verify`."""
    dice = random.Random(seed)
    for _ in range(200):
        position = dice.randrange(1, len(trace))
        if found := mutated(trace[position].ir, dice):
            break
    else:
        return None
    record = trace.records[position]
    mutant, mutation = found
    try:
        with step_limit(200_000):
            change = first_change(record.ir, mutant, indices or {})
    except TooLarge:
        return None  # the mutant is all but endless
    records = [*trace.records[:position], replace(record, ir=mutant, steps=())]
    failure = None
    try:
        for later in run_passes_after(records[-1], trace.passes):
            records.append(later)  # noqa: PERF402 (those before an error must survive it)
    except Exception as error:  # a later pass may well refuse it
        failure = error
    verdict = wb.Trace(records, trace.passes, failure).verify(launch=False)
    return Report(record.name, position < len(trace) / 2, mutation, change, verdict)
