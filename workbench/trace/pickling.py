"""A pickled trace holds what a saved one does, and also all its weights and the names of the user's passes.

Its objects cannot be pickled one by one. Variables and origins are told apart by identity, passes are closures, and
the figures of steps live in isl.
"""

from __future__ import annotations

import importlib
import math
import sys
from typing import Any

from workbench.debugger.archive import from_json, to_json
from workbench.passes.manager import Pass
from workbench.trace import Trace


def pickled(trace: Trace) -> tuple[Any, ...]:
    places = [(each.function.__module__, each.name) for each in trace.passes if _is_importable(each)]
    return unpickled, (to_json(trace, max_constant_bytes=math.inf), places)


def unpickled(data: dict[str, Any], places: list[tuple[str, str]]) -> Trace:
    """A pass that this process does not define is missing, as in a trace that was loaded."""
    found = [getattr(importlib.import_module(module), name, None) for module, name in places]
    return Trace(*from_json(data, [each for each in found if isinstance(each, Pass)]))


def _is_importable(own: Pass) -> bool:
    module = sys.modules.get(getattr(own.function, "__module__", ""))
    return own.group == "yours" and getattr(module, own.name, None) is own
