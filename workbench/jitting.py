"""`@wb.jit`: a tile kernel that can be called like a function."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench import compiler
from workbench.backends import device
from workbench.ir import dtypes
from workbench.ir.arguments import Argument, bind_arguments
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer
from workbench.ir.module import Function, Module
from workbench.ir.rewrite import statements
from workbench.ir.text.definitions import Definition
from workbench.ir.text.eager import is_eager, read_eager
from workbench.ir.text.vocabulary import Tensor
from workbench.trace import Trace

_TRACES_KEPT = 32


class PassConfigKey(enum.StrEnum):
    """The keys of `pass_configs`. Forbidding TMA or warp specialisation sets `disable_tma_lower`."""

    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    """A permission, which this compiler does not use."""


def jit(
    function: Callable[..., Any] | Module | None = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: str = "cuda",
    pass_configs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Makes a kernel callable. A call runs on the GPU, or in the simulator where there is none.

    On a Python function that returns a `@T.prim_func`, calling that function gives the compiled kernel, and
    `out_idx` lists the parameters that the kernel allocates and returns. On a function that contains
    `with T.Kernel(...)` itself, sizes come from the arguments: see `T.const` and `T.empty`.

    Either way `.trace` is the compilation. `target` and the other keywords are those of `wb.compile`.
    """
    for key, value in (pass_configs or {}).items():
        if key not in list(PassConfigKey):
            raise Error(f"{key!r} is not a pass_configs key here.", f"one of {', '.join(PassConfigKey)}.")
        if value and key != PassConfigKey.TL_ENABLE_FAST_MATH:
            options["disable_tma_lower"] = True
    options["target"] = "cuda" if target == "auto" else target

    def decorate(decorated: Any, enclosing: Mapping[str, Any] | None = None) -> Any:
        if isinstance(decorated, Module):
            return _with_outputs(compiler.compile(decorated, **options), out_idx)
        if not callable(decorated):
            raise Error(
                f"wb.jit takes a function, not a {type(decorated).__name__}.", "naming the option: out_idx=[-1]."
            )
        return Jitted(decorated, sys._getframe(1).f_locals if enclosing is None else enclosing, out_idx, options)

    return decorate if function is None else decorate(function, sys._getframe(1).f_locals)


@dataclass(eq=False)
class CompiledKernel:
    """Call it with the inputs. As a cell's last line, it shows the stepper."""

    trace: Trace
    made: tuple[int, ...] = ()
    """The parameters that a call allocates, filled with zeros."""
    returned: int | tuple[int, ...] | None = None
    last_run: Any = field(default=None, repr=False)
    """What the latest call measured: a `Run` from the simulator, or a `Launch` from the GPU."""

    def __call__(self, *inputs: Any) -> Any:
        entry = self.trace[0].ir.entry
        given = tuple(param for position, param in enumerate(entry.params) if position not in self.made)
        call = bind_arguments(Function(entry.name, given, ()), inputs)
        if unknown := [size.name for size in entry.sizes if size not in call.scalars]:
            raise Error(f"No input gives the size `{unknown[0]}`, so the outputs cannot be made.", "passing them in.")
        like = next((value for value in inputs if _is_array(value)), None)
        values = dict(zip(given, inputs, strict=True))
        for param in entry.params:
            if isinstance(param, Buffer) and param not in values:
                values[param] = _zeros(call.shape_of(param), param.dtype, like)
        arguments = [values[param] for param in entry.params]
        if self.trace.target == "c" or (self.trace.target != "vector" and device.attached()):
            self.last_run = self.trace.launch(*arguments)
        else:
            self.last_run = self.trace.run(*arguments)
            print(self.last_run.stdout, end="")
        if isinstance(self.returned, tuple):
            return tuple(arguments[position] for position in self.returned)
        return None if self.returned is None else arguments[self.returned]

    def get_kernel_source(self) -> str:
        """The same as `.trace.source`."""
        return self.trace.source

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return self.trace._repr_mimebundle_()


class Jitted:
    """A function under `@wb.jit`. It is read again at every call, so it always sees the Python around it as it is."""

    def __init__(self, function: Any, enclosing: Mapping[str, Any], out_idx: Any, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._out_idx, self._options = function, out_idx, options
        self._kernel: Definition | None = None
        """The function's source, if it is a kernel itself. One that only returns a kernel is simply called."""
        with contextlib.suppress(Error):
            definition = Definition.of(function, enclosing)
            self._kernel = definition if is_eager(definition) else None
        self._traces: dict[tuple[Module, tuple[str, ...]], Trace] = {}
        self._latest: CompiledKernel | None = None
        if self._kernel and out_idx is not None:
            raise Error("A kernel that takes its arrays directly has no use for out_idx.", "T.empty and `return`.")

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        kernel, inputs = self._specialize(args, keywords)
        return kernel(*inputs) if self._kernel else kernel

    def compile(self, *args: Any, **keywords: Any) -> CompiledKernel:
        """The kernel for these arguments, without running it. Keywords can give the `T.const` sizes in their place."""
        return self._specialize(args, keywords)[0]

    @property
    def trace(self) -> Trace:
        """The compilation behind the latest call."""
        if self._latest is None:
            raise Error("Nothing has been compiled yet.", "calling the function first, or its .compile(...).")
        return self._latest.trace

    def _specialize(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[CompiledKernel, list[Any]]:
        if self._kernel is None:
            program = self._function(*args, **keywords)
            if not isinstance(program, Module):
                raise Error("A function under @wb.jit must return a @T.prim_func, or contain `with T.Kernel(...)`.")
            self._latest = _with_outputs(self._compiled(program), self._out_idx)
            return self._latest, []
        signature = inspect.signature(self._function)
        sizes = {name: keywords.pop(name) for name in list(keywords) if name not in signature.parameters}
        try:
            bound = signature.bind_partial(*args, **keywords)
        except TypeError as error:
            raise Error(f"{self._function.__name__}{signature} cannot take these arguments: {error}.") from None
        bound.apply_defaults()
        described = {name: _described(value, name) for name, value in bound.arguments.items()}
        read = read_eager(self._kernel, sizes | described)
        if unused := sizes.keys() - read.sizes:
            raise Error(f"{self._function.__name__} has no parameter or T.const called `{min(unused)}`.")
        made = tuple(range(len(read.inputs), len(read.function.params)))
        self._latest = CompiledKernel(self._compiled(Module((read.function,))), made, read.returned)
        return self._latest, [bound.arguments[name] for name in read.inputs if name in bound.arguments]

    def _compiled(self, module: Module) -> Trace:
        """The key is the program itself, so nothing that could change it can be overlooked."""
        lines = tuple(str(stmt.span and stmt.span.text) for stmt in statements(module))
        trace = self._traces.pop((module, lines), None) or compiler.compile(module, **self._options)
        self._traces[module, lines] = trace
        if len(self._traces) > _TRACES_KEPT:
            del self._traces[next(iter(self._traces))]
        return trace


def _with_outputs(trace: Trace, out_idx: int | Sequence[int] | None) -> CompiledKernel:
    params = trace[0].ir.entry.params
    indices = [] if out_idx is None else list(out_idx) if isinstance(out_idx, Sequence) else [out_idx]
    for index in indices:
        if type(index) is not int or not -len(params) <= index < len(params) or not isinstance(params[index], Buffer):
            raise Error(f"out_idx has {index!r}, which is not the position of an array among {len(params)} parameters.")
    made = tuple(index % len(params) for index in indices)
    return CompiledKernel(trace, made, made[0] if len(made) == 1 else made or None)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic | type | Tensor)


def _described(value: Any, name: str) -> Any:
    return Tensor(tuple(value.shape), Argument.of(value, name).dtype) if _is_array(value) else value


def _zeros(shape: tuple[int, ...], dtype: str, like: Any) -> Any:
    """An array of the same library as `like`, and on its device."""
    if hasattr(like, "new_zeros"):
        return like.new_zeros(shape, dtype=getattr(sys.modules["torch"], dtype))
    if like is not None and Argument.of(like, "").library == "cupy":
        with like.device:
            return sys.modules["cupy"].zeros(shape, dtypes.to_numpy(dtype))
    return np.zeros(shape, dtypes.to_numpy(dtype))


def cdiv(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return -(-a // b)


def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()
