"""The words of the tile language: everything that `T.` can be followed by, apart from the operations.

Scalar functions are in `scalar_words.py`, and layouts in `layout_words.py`.

None of them has an effect. Each returns a description, and the parser decides what to do with it.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_args

import numpy as np

from workbench.ir import build, dtypes, layout
from workbench.ir.build import Value, as_index, as_shape, unwrap
from workbench.ir.errors import Error, one_of
from workbench.ir.expr import ZERO, Buffer, Expr, Scope, Var, constant
from workbench.ir.operation import OPERATIONS, Operation
from workbench.ir.stmt import Alloc
from workbench.ir.trip_plan import TripPlan

WORDS: dict[str, Any] = {}
Word = TypeVar("Word", bound=Callable[..., Any])


def word(definition: Word) -> Word:
    WORDS[definition.__name__.removesuffix("_")] = definition
    return definition


def look_up(name: str) -> Any:
    if name in WORDS:
        return WORDS[name]
    if name not in OPERATIONS:  # the graph level's many operations load only when they are needed
        importlib.import_module("workbench.ir.graph.words")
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


def counts(values: object, what: str) -> tuple[int, ...]:
    return tuple(constant(extent, what) for extent in as_shape(values))


def checked_width(width: object) -> int | None:
    if width is not None and not (type(width) is int and width > 0):
        raise Error(f"coalesced_width must be a positive integer, not {width}.")
    return width


# ---- Types and parameters


class DType(str):
    """A dtype such as `T.float16`. Calling it converts a value, or makes a constant: `T.float32("-inf")`."""

    def __call__(self, value: object) -> Value:
        special = value in ("inf", "-inf", "nan") if isinstance(value, str) else False
        return Value(build.cast(float(str(value)) if special else value, self))

    @property
    def bits(self) -> int:
        return 8 * dtypes.size_of(self)


WORDS.update({name: DType(name) for name in dtypes.NAMES}, float=DType("float32"), half=DType("float16"))


@word
def dtype(name: object) -> DType:
    """The dtype of this name, which knows its width: `T.dtype("float16").bits`."""
    return DType(dtypes.checked(name))


WORDS["DataType"] = dtype


@word
class Tensor:
    """The type of a parameter that is an array in global memory: `A: T.Tensor((M, K), "float16")`.

    With `scope="ub"` it is in the vector unit's unified buffer instead.
    """

    def __init__(self, shape: object, dtype: object = "float32", scope: Scope = "global") -> None:
        self.shape, self.dtype, self.scope = as_shape(shape), dtypes.checked(dtype), scope
        if scope not in get_args(Scope):
            raise Error(f"There is no scope {scope!r}.", one_of(scope, ("global", "ub")))

    def __class_getitem__(cls, arguments: tuple[Any, ...]) -> Tensor:
        return cls(*arguments)


# A macro's parameters may be annotated with these. As in Python, nothing checks that.
WORDS.update(dict.fromkeys(("Buffer", "SharedBuffer", "FragmentBuffer", "LocalBuffer"), Tensor))


def _names(names: str) -> tuple[str, ...]:
    return tuple(str(names).replace(",", " ").split())


@word
def dynamic(name: str, dtype: str = "int32") -> Value | tuple[Value, ...]:
    """A size that is read from the shape of an argument when the kernel is called. "M, N" gives two."""
    if dtypes.checked(dtype) != "int32":
        raise Error(f"A size is an int32, not {dtype}.")
    sizes = tuple(Value(Var(each)) for each in _names(name))
    return sizes if len(sizes) > 1 else Value(Var(str(name)))


WORDS["symbolic"] = dynamic


@dataclass(frozen=True)
class Constants:
    names: tuple[str, ...]


@word
def const(names: str) -> Constants:
    """Under `@wb.jit`, `M, N = T.const("M, N")` takes sizes from the arguments, and compiles for each new shape."""
    return Constants(_names(names))


@dataclass(frozen=True)
class Output:
    shape: tuple[Expr, ...]
    dtype: str


@word
def empty(*shape: object, dtype: object = "float32") -> Output:
    """Under `@wb.jit`, an array that each call allocates, for the kernel to fill and return."""
    match shape:
        case extents, str() | type() | np.dtype() as named:
            return empty(extents, dtype=named)
    return Output(as_shape(shape[0] if len(shape) == 1 else shape), dtypes.checked(dtype))


# ---- Blocks: what may follow `with`


@word
class Kernel:
    """`with T.Kernel(*grid, threads=128) as (bx, by):` runs its body once for each block of the grid."""

    def __init__(self, *grid: object, threads: object = 128, level: Any = "tile", barriers: Any = "implicit") -> None:
        self.grid, self.block_shape = as_shape(grid or (1,)), counts(threads, "The number of threads")
        self.level, self.barriers = level, barriers
        if len(self.grid) > 3 or not 1 <= len(self.block_shape) <= 3:
            raise Error("A grid and a block have one to three axes each.")
        levels = ("tile", "thread", "cpu", "vector", "intrinsic")
        for setting, choices in ((level, levels), (barriers, ("implicit", "explicit"))):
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
    plan: Operation | None = None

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
class grid:
    """`for i, j in T.grid(4, 5):` is a nest of serial loops."""

    def __init__(self, *extents: object) -> None:
        self.extents = tuple(map(as_index, extents))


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
def Pipelined(start: object, stop: object = None, num_stages: int = 0, order: Any = None, stage: Any = None) -> Range:
    """A serial loop whose copies may be started up to `num_stages` trips early.

    To plan it by hand, give each statement a `stage`, which is how many trips it lags, and a place in the `order`.
    """
    loop = Range.of("pipelined", start, stop, stages=constant(as_index(num_stages), "num_stages"))
    if order is None and stage is None:
        return loop
    plan = TripPlan.build(order, stage)
    plan.check()
    return replace(loop, plan=plan)


@word
def thread_binding(start: object, stop: object = None, *, thread: str) -> Range:
    """In a schedule, a loop whose trips go to different blocks or threads."""
    return Range.of(str(thread), start, stop)


@word
class Parallel:
    """`for i, j in T.Parallel(64, 32):` shares independent iterations among the threads of the block."""

    def __init__(self, *extents: object, layout: layout.Fragment | None = None, coalesced_width: object = None) -> None:
        self.width = checked_width(coalesced_width)
        self.extents, self.layout = counts(extents, "The extent of T.Parallel"), layout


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
_allocator("ub", "An array in the vector unit's unified buffer.")
_allocator("local", "An array that each thread has to itself.")


@dataclass(frozen=True)
class Variable:
    dtype: str
    initial: object


@word
def alloc_var(dtype: object, init: object = None) -> Variable:
    """A number that each thread has to itself, and can assign to."""
    return Variable(dtypes.checked(dtype), unwrap(init))


@dataclass(frozen=True)
class Reducer:
    alloc: Alloc
    op: str


@word
def alloc_reducer(shape: object, dtype: object, op: str = "sum", replication: str | None = None) -> Reducer:
    """A fragment that all iterations of a T.Parallel loop may update: `r[i] += x`, or `r[i] = T.max(r[i], x)`.

    Fill it first, and call T.finalize_reducer before reading it. Inference decides its replication.
    """
    for setting, choices in ((op, ("sum", "max", "min")), (replication or "none", ("all", "none"))):
        if setting not in choices:
            raise Error(f"T.alloc_reducer has no setting {setting!r}.", one_of(setting, choices))
    return Reducer(WORDS["alloc_fragment"](shape, dtype), op)
