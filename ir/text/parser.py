"""The two ways into the parser: a string of IR text, and a decorated Python function."""

from __future__ import annotations

import ast
import contextlib
import functools
import textwrap
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from workbench.ir.errors import Error
from workbench.ir.files import source_of
from workbench.ir.module import Function, Module
from workbench.ir.origin import Source, Span
from workbench.ir.target import DEFAULT_TARGET, Options, Target, target_named
from workbench.ir.text import FORMAT_VERSION
from workbench.ir.text.definitions import Definition, local_names
from workbench.ir.text.evaluator import LANGUAGE
from workbench.ir.text.format_1 import Format1Reader, without_magic_labels
from workbench.ir.text.runtime_values import bounded
from workbench.ir.text.scope import NameScope
from workbench.ir.text.statements import Reader, read_function
from workbench.ir.verify import MAX_DEPTH, verify


def parse(text: str, name: str = "the text") -> Module:
    """The module that a snapshot's text describes. A bare `@T.prim_func` function will do too.

    The text is read, never run.
    """
    source = source_of(text, name)
    outside: dict[str, Any] = {"T": LANGUAGE, "range": range, "min": min, "max": max, "abs": abs}
    top = Reader(source, NameScope(outside), {})
    functions = []
    target, options = DEFAULT_TARGET, Options()
    version = None  # text without a version line is a user's source, and not a printed snapshot

    def function(node: ast.FunctionDef) -> Function:
        def reader(variables: dict[Any, str]) -> Reader:
            kind = Format1Reader if version == 1 else Reader
            return kind(source, NameScope(outside, local_names(node)), variables, printed=version is not None)

        result = read_function(node, reader, {})
        return without_magic_labels(result) if version == 1 else result

    with _syntax_errors(source):
        for node in ast.parse(textwrap.dedent("\n".join(source.lines))).body:
            with top.at(node):
                match node:
                    case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                        pass
                    case ast.Expr(ast.Call(ast.Attribute(ast.Name("T"), "module"), [], keywords)):
                        version, target, options = _header({str(each.arg): top.value(each.value) for each in keywords})
                    case ast.Assign([ast.Name(constant)], value):
                        outside[constant] = bounded(top.value(value))
                    case ast.Assign([ast.Tuple(names)], value):
                        outside.update(zip(map(ast.unparse, names), map(bounded, top.value(value)), strict=True))
                    case ast.FunctionDef():
                        functions.append(function(node))
                    case _:
                        raise Error("Outside a function, IR text can only set constants.")
        if not functions:
            raise Error("This text has no function.", "starting it with @T.prim_func and def.", Span(source, 1, 1))
        module = Module(tuple(functions), target, options)
        verify(module)
    return module


def _header(settings: dict[str, Any]) -> tuple[int, Target, Options]:
    version = settings.pop("version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise Error(f"This text is in format {version}, and this release reads up to {FORMAT_VERSION}.", "upgrading.")
    return version, target_named(settings.pop("target", DEFAULT_TARGET.name)), Options.of(settings)


def parse_function(function: Callable[..., Any]) -> Function:
    """Reads a function's source, with the values that the names around it have at this moment."""
    definition = Definition.of(function)
    with _syntax_errors(definition.source):
        return read_function(definition.node, functools.partial(Reader.of, definition), definition.annotations)


@contextlib.contextmanager
def _syntax_errors(source: Source) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            yield
    except SyntaxError as error:
        line = error.lineno or 1
        hint = "dt.parse, since this looks like MLIR." if "func @" in "".join(source.lines) else ""
        raise Error(f"This is not valid syntax: {error.msg}.", hint, Span(source, line, line)) from None
    except (RecursionError, MemoryError):
        raise Error(f"This program is nested more than {MAX_DEPTH} deep.", "naming some of its parts.") from None
    except ValueError as error:
        raise Error(f"This text cannot be read: {error}.", span=Span(source, 1, 1)) from None
