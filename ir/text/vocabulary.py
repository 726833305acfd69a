"""The words of the tile language: everything that `T.` can be followed by, apart from the operations.

None of them has an effect. Each returns a description, and the parser decides what to do with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from workbench.ir import build, dtypes, layout
from workbench.ir.build import Value, as_index, as_shape, unwrap
from workbench.ir.errors import Error, one_of
from workbench.ir.expr import TRUE, ZERO, Buffer, Const, Expr, Scope, Var, constant
from workbench.ir.functions import MATHS
from workbench.ir.operation import OPERATIONS, Operation
from workbench.ir.stmt import Alloc

WORDS: dict[str, Any] = {}
Word = TypeVar("Word", bound=Callable[..., Any])


def word(definition: Word) -> Word:
    WORDS[definition.__name__.removesuffix("_")] = definition
    return definition


def look_up(name: str) -> Any:
    if name in WORDS:
        return WORDS[name]
    if name in OPERATIONS:
        return OperationWord(OPERATIONS[name])
    raise Error(
        f"The tile language has no T.{name}.", one_of(f"T.{name}", (f"T.{known}" for known in WORDS | OPERATIONS))
    )


class OperationWord:
    """`T.copy` and the like. Only the parser may call one, because anyone else would drop the statement."""

    def __init__(self, operation: type[Operation]) -> None:
        self.operation, self.__doc__ = operation, operation.__doc__

    def __call__(self, *args: Any, **keywords: Any) -> None:
        raise Error(
            f"T.{self.operation.name} has no effect in plain Python.", "moving it into the @T.prim_func's body."
        )


def _counts(values: object, what: str) -> tuple[int, ...]:
    return tuple(constant(extent, what) for extent in as_shape(values))


def checked_width(width: object) -> int | None:
    return None if width is None else _counts(width, "coalesced_width")[0]


# ---- Types and parameters


class DType(str):
    """A dtype such as `T.float16`. Calling it converts a value, or makes a constant: `T.float32("-inf")`."""

    def __call__(self, value: object) -> Value:
        special = value in ("inf", "-inf", "nan") if isinstance(value, str) else False
        return Value(build.cast(float(str(value)) if special else value, self))

    @property
    def bits(self) -> int:
        return 8 * dtypes.size_of(self)


WORDS.update({name: DType(name) for name in dtypes.NAMES}, float=DType("float32"))


@word
class Tensor:
    """The type of a parameter that is an array in global memory: `A: T.Tensor((M, K), "float16")`."""

    def __init__(self, shape: object, dtype: object = "float32") -> None:
        self.shape, self.dtype = as_shape(shape), dtypes.checked(dtype)


@word
def dynamic(name: str) -> Value:
    """A size that is read from the shape of an argument when the kernel is called."""
    return Value(Var(str(name)))


# ---- Blocks: what may follow `with`


@word
class Kernel:
    """`with T.Kernel(*grid, threads=128) as (bx, by):` runs its body once for each block of the grid."""

    def __init__(self, *grid: object, threads: object = 128, level: Any = "tile", barriers: Any = "implicit") -> None:
        self.grid, self.block_shape = as_shape(grid or (1,)), _counts(threads, "The number of threads")
        self.level, self.barriers = level, barriers
        if len(self.grid) > 3 or not 1 <= len(self.block_shape) <= 3:
            raise Error("A grid and a block have one to three axes each.")
        for setting, choices in ((level, ("tile", "thread", "cpu")), (barriers, ("implicit", "explicit"))):
            if setting not in choices:
                raise Error(f"T.Kernel has no setting {setting!r}.", one_of(setting, choices))


@word
class Schedule:
    """`with T.Schedule():` holds a loop nest for each tensor, and the directives that will rearrange them."""

    def __init__(self, device: Any = "target") -> None:
        if device not in ("target", "cpu"):
            raise Error(f"T.Schedule has no device {device!r}.", 'leaving it out, or device="cpu".')
        self.device = device


@word
class pragma:
    """`with T.pragma("label"):` marks its statements for a later pass."""

    def __init__(self, label: str) -> None:
        self.label = str(label)


@dataclass(frozen=True)
class ThreadIndex:
    axis: int


@word
def get_thread_binding(dim: int = 0) -> ThreadIndex:
    """The index of the running thread within its block."""
    return ThreadIndex(dim)


# ---- Loops: what may follow `for ... in`


@dataclass(frozen=True)
class Range:
    start: Expr
    stop: Expr
    step: int
    kind: str
    stages: int = 0

    @staticmethod
    def of(kind: str, start: object, stop: object = None, step: object = None, stages: int = 0) -> Range:
        first, end = (ZERO, as_index(start)) if stop is None else (as_index(start), as_index(stop))
        stride = 1 if step is None else constant(as_index(step), "The step of a loop")
        if stride == 0:
            raise Error("The step of a loop cannot be 0.")
        return Range(first, end, stride, kind, stages)


@word
def serial(start: object, stop: object = None, step: object = None) -> Range:
    """A loop that every thread runs in full, like `range`."""
    return Range.of("serial", start, stop, step)


WORDS["Serial"] = serial


@word
def unroll(start: object, stop: object = None, step: object = None) -> Range:
    """A serial loop that becomes one copy of its body per trip, so that the arrays it indexes can be registers."""
    return Range.of("unroll", start, stop, step)


@word
def vectorized(start: object, stop: object = None) -> Range:
    """A serial loop whose neighbouring accesses become wide ones, where that is possible."""
    return Range.of("vectorized", start, stop)


@word
def parallel(start: object, stop: object = None) -> Range:
    """A loop whose trips are independent, and on a CPU are shared among its cores."""
    return Range.of("parallel", start, stop)


@word
def Pipelined(start: object, stop: object = None, num_stages: int = 0) -> Range:
    """A serial loop whose copies may be started up to `num_stages` trips early."""
    return Range.of("pipelined", start, stop, stages=constant(as_index(num_stages), "num_stages"))


@word
def thread_binding(start: object, stop: object = None, *, thread: str) -> Range:
    """In a schedule, a loop whose trips go to different blocks or threads."""
    return Range.of(str(thread), start, stop)


@word
class Parallel:
    """`for i, j in T.Parallel(64, 32):` shares independent iterations among the threads of the block."""

    def __init__(self, *extents: object, layout: layout.Fragment | None = None) -> None:
        self.extents, self.layout = _counts(extents, "The extent of T.Parallel"), layout


# ---- Memory


def _allocator(scope: Scope, doc: str) -> None:
    def allocate(shape: object, dtype: object, *, layout: Any = None, offset: int | None = None) -> Alloc:
        return Alloc(Buffer(scope, as_shape(shape), dtypes.checked(dtype), scope), layout, offset)

    allocate.__name__ = allocate.__qualname__ = f"alloc_{scope}"
    allocate.__doc__ = doc
    word(allocate)


_allocator("global", "An array that lives from one kernel to the next. Only host code can allocate one.")
_allocator("shared", "A tile in the block's shared memory.")
_allocator("fragment", "A tile spread over the registers of the block's threads. Its layout is inferred.")
_allocator("local", "An array that each thread has to itself.")


@dataclass(frozen=True)
class Variable:
    dtype: str
    initial: object


@word
def alloc_var(dtype: object, init: object = None) -> Variable:
    """A number that each thread has to itself, and can assign to."""
    return Variable(dtypes.checked(dtype), unwrap(init))


def _indices(result: object) -> tuple[Expr, ...]:
    return tuple(map(as_index, result if isinstance(result, tuple | list) else (result,)))


@word
def Layout(shape: object, offset: Callable[..., object]) -> layout.Layout:
    """Where each element of a shared tile lies: `T.Layout((8, 8), lambda i, j: i * 9 + j)` pads each row."""
    extents = _counts(shape, "The shape of a layout")
    return layout.Layout(extents, as_index(offset(*map(Value, layout.AXES[: len(extents)]))))


@word
def Fragment(
    shape: object,
    *,
    threads: int,
    registers: int,
    holds: Callable[..., object],
    valid: Callable[..., object] | None = None,
) -> layout.Fragment:
    """Which element of a tile each thread `t` holds in each register `r`: `holds=lambda t, r: (t, r)`."""
    place = Value(layout.THREAD), Value(layout.REGISTER)
    extents, element = _counts(shape, "The shape of a layout"), _indices(holds(*place))
    if len(element) != len(extents):
        raise Error(f"`holds` gives {len(element)} indices for a shape of {len(extents)} axes.")
    threads, registers = _counts((threads, registers), "The size of a layout")
    return layout.Fragment(extents, threads, registers, element, build.as_condition(valid(*place)) if valid else TRUE)


# ---- Scalar functions


@word
def ceildiv(a: Any, b: Any) -> Any:
    """`a / b` rounded up. For Python integers it is a Python integer, so it can be a shape."""
    if isinstance(unwrap(b), int) and b > 0:
        return (a + (b - 1)) // b
    return -(-a // b)


@word
def cast(value: object, dtype: object) -> Value:
    """`value` converted to another dtype."""
    return Value(build.cast(value, dtype))


@word
def if_then_else(condition: object, then: object, otherwise: object) -> Value:
    """A choice made at run time. Only the chosen branch is evaluated."""
    return Value(build.select(condition, then, otherwise))


@word
def infinity(dtype: object) -> Value:
    """Positive infinity."""
    if dtypes.checked(dtype) not in dtypes.FLOATS:
        raise Error(f"{dtype} has no infinity.")
    return Value(Const(math.inf, dtypes.checked(dtype)))


def _extremum(op: str, values: tuple[Any, ...]) -> Any:
    first, *rest = values
    for other in rest:
        known = isinstance(first, int) and isinstance(other, int)
        first = (min if op == "min" else max)(first, other) if known else Value(build.binary(op, first, other))
    return first


@word
def min_(a: Any, b: Any, *more: Any) -> Any:
    """The least of the values. A NaN is ignored."""
    return _extremum("min", (a, b, *more))


@word
def max_(a: Any, b: Any, *more: Any) -> Any:
    """The greatest of the values. A NaN is ignored."""
    return _extremum("max", (a, b, *more))


@word
def pow_(base: object, exponent: object) -> Value:
    """`base` raised to `exponent`, as floats."""
    return Value(build.binary("pow", base, exponent))


def _elementwise(name: str) -> None:
    def apply(x: object) -> Value:
        return Value(build.unary(name, x))

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"The function {name} of one number."
    word(apply)


for _name in ("abs", *MATHS):
    _elementwise(_name)
