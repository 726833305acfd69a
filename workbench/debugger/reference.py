"""Calls the user's Python function that says what a program should compute."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.debugger.windows import CheckedOutput
from workbench.ir.arguments import Argument
from workbench.ir.errors import Error

_HOW = "a function that takes the inputs and returns the outputs, or takes every argument and writes them in place."


def run_reference(reference: Callable[..., Any], outputs: Sequence[CheckedOutput], *arguments: Any) -> None:
    """Writes the reference's results into the outputs among `arguments`, and changes none of the others."""
    numbers = {output.number for output in outputs}
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    inputs = [each for number, each in enumerate(copies) if number not in numbers]
    chosen = next((choice for choice in (inputs, copies) if _takes(reference, choice)), None)
    if chosen is None:
        raise Error(f"The reference takes neither the {len(inputs)} inputs nor all {len(copies)} arguments.", _HOW)
    with np.errstate(all="ignore"):
        returned = reference(*chosen)
        if returned is None and chosen is copies:
            returned = [copies[output.number] for output in outputs]
        returned = [] if returned is None else returned
        results = returned if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(outputs):
            raise Error(f"The reference gives {len(results)} results, but the program has {len(outputs)}.", _HOW)
        for output, result in zip(outputs, results, strict=True):
            arguments[output.number][...] = _fitted(result, output)


def _takes(reference: Callable[..., Any], arguments: list[Any]) -> bool:
    if isinstance(reference, np.ufunc):
        return reference.nin == len(arguments)
    try:
        inspect.signature(reference).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # a built-in function that does not say
        pass
    return True


def _fitted(result: Any, output: CheckedOutput) -> Any:
    is_number = isinstance(result, int | float | np.generic)
    array = np.asarray(result) if is_number else Argument.of(result, "the reference's result").read()
    if array.shape != output.shape and not array.size == np.prod(output.shape) == 1:
        raise Error(f"The reference gives shape {array.shape} for `{output.name}`, whose shape is {output.shape}.")
    return array.reshape(output.shape)
