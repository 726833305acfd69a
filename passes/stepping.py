"""Gives a user's pass a step for each rewrite that its rules make, with the line of the rule that made it."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from workbench.ir.expr import Expr, Node
from workbench.ir.module import Module
from workbench.ir.origin import Source, Span
from workbench.ir.rewrite import INTERCEPTOR, Rule, adopt, child_fields, rewrite, walk
from workbench.ir.stmt import Stmt
from workbench.ir.text.printer import headline
from workbench.passes import notes
from workbench.passes.notes import Step
from workbench.passes.well_formed import check_fields

_MAX_STEPS = 200
_MAX_NODES = 200_000  # over all the steps of one rewrite, each of which walks the tree again


def stepped(function: Callable[[Module], Module]) -> Callable[[Module], Module]:
    """A pass that records steps of its own keeps just those."""

    @functools.wraps(function)
    def run(module: Module) -> Module:
        recorder, said = _StepRecorder(module), notes.current()
        token = INTERCEPTOR.set(recorder.rewrite)
        try:
            result = function(module)
        finally:
            INTERCEPTOR.reset(token)
        if isinstance(result, Module) and result is not module:
            check_fields(result, getattr(function, "__name__", ""))
        if recorder.steps and not said.steps and isinstance(result, Module):
            said.steps += recorder.steps
            if result != recorder.steps[-1].ir:
                said.steps.append(Step("the rest", "Whatever else the pass changed, all at once.", ir=result))
        return result

    return run


@dataclass(frozen=True)
class _Firing:
    visit: int
    old: Node
    new: Any
    line: Span | None


class _StepRecorder:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.steps: list[Step] = []

    def rewrite(self, tree: Any, rule: Rule, expressions: bool) -> Any:
        """Stands in for `rewrite`. A rewrite inside a rule is part of that rule's step."""
        token = INTERCEPTOR.set(None)
        try:
            is_ours = str(getattr(getattr(rule, "func", rule), "__module__", "")).startswith("workbench.")
            if is_ours or not (isinstance(tree, Module) or _holds(self.module, tree)):
                return rewrite(tree, rule, expressions=expressions)
            firings: list[_Firing] = []
            result = rewrite(tree, _watched(rule, firings), expressions=expressions)
            self._add_steps(tree, firings, expressions)
            self.module = self._with(tree, result)
            return result
        finally:
            INTERCEPTOR.reset(token)

    def _add_steps(self, tree: Any, firings: list[_Firing], expressions: bool) -> None:
        room = min(_MAX_STEPS - len(self.steps), max(1, _MAX_NODES // sum(1 for _ in walk(self.module))))
        for count, firing in enumerate(firings[:room], 1):
            module = self._with(tree, rewrite(tree, _replayed(firings[:count]), expressions=expressions))
            where = f"{firing.line}" if firing.line else "a rule"
            why = f"Made by {where}: `{firing.line.text}`" if firing.line and firing.line.text else f"Made by {where}."
            origin = firing.old.origin if isinstance(firing.old, Stmt) else None
            self.steps.append(Step(f"`{_words(firing.old)}` → {_outcome(firing.new)} ({where})", why, origin, module))

    def _with(self, old: Any, new: Any) -> Any:
        return new if isinstance(old, Module) else _swapped(self.module, old, new)


def _watched(rule: Rule, firings: list[_Firing]) -> Rule:
    visits = itertools.count()

    def watched(node: Node) -> Any:
        visit, frames = next(visits), []

        def keep_frame(frame: FrameType, event: str, _: object) -> None:
            if event == "call":
                frames.append(frame)  # once the rule has returned, its frame still says from which line
                sys.setprofile(None)

        if is_free := sys.getprofile() is None:
            sys.setprofile(keep_frame)
        try:
            new = rule(node)
        finally:
            if is_free:
                sys.setprofile(None)
        if new is not None and _is_ir(new) and new != node and new != (node,):
            new = adopt(new, node.origin) if isinstance(node, Stmt) else new
            firings.append(
                _Firing(visit, node, new, _line_of(frames[0]) if frames and len(firings) < _MAX_STEPS else None)
            )
        return new

    return watched


def _replayed(firings: list[_Firing]) -> Rule:
    """Nodes are visited in the same order every time, so a firing is known by its number."""
    visits, results = itertools.count(), {firing.visit: firing.new for firing in firings}
    return lambda _: results.get(next(visits))


def _is_ir(value: object) -> bool:
    return isinstance(value, Node) or (isinstance(value, tuple) and all(isinstance(each, Stmt) for each in value))


def _line_of(frame: FrameType) -> Span:
    return Span(Source.of_file(frame.f_code.co_filename), frame.f_lineno, frame.f_lineno)


def _holds(module: Module, tree: Any) -> bool:
    return not isinstance(tree, Expr) and _swapped(module, tree, None) is not module


def _swapped(node: Any, old: Any, new: Any) -> Any:
    """`node` with a statement or a whole body, found by identity, replaced."""
    if node is old:
        return new
    if type(node) is tuple:
        items = [_swapped(item, old, new) for item in node]
        is_same = all(a is b for a, b in zip(items, node, strict=True))
        flat = [
            each
            for was, now in zip(node, items, strict=True)
            for each in (now if was is old and type(now) is tuple else (now,))
        ]
        return node if is_same else tuple(flat)
    if not isinstance(node, Stmt | Module):
        return node
    fields = {name: _swapped(getattr(node, name), old, new) for name in child_fields(type(node))}
    changed = {name: value for name, value in fields.items() if value is not getattr(node, name)}
    return replace(node, **changed) if changed else node


def _words(node: Node) -> str:
    try:
        return (
            headline(node) if isinstance(node, Stmt) else str(node) if isinstance(node, Expr) else type(node).__name__
        )
    except (TypeError, AttributeError):  # malformed, which the verifier will report with the pass's name
        return type(node).__name__


def _outcome(new: Any) -> str:
    if isinstance(new, Node):
        return f"`{_words(new)}`"
    return f"`{_words(new[0])}`" if len(new) == 1 else f"{len(new)} statements" if new else "nothing"
