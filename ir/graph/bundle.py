"""The numbers of long constants as JSON, so that a saved trace of a small network can run anywhere."""

from __future__ import annotations

import base64
from collections.abc import Iterable

import numpy as np

from workbench.ir.graph.data import Data
from workbench.ir.graph.types import DTYPES, SUFFIXES
from workbench.ir.module import Module

MAX_BUNDLED = 1 << 21


def bundled(modules: Iterable[Module]) -> list[tuple[str, str]]:
    """Each constant that text only names, or none if together they have more than `MAX_BUNDLED` numbers."""
    held = (getattr(stmt, "data", None) for module in modules for f in module.functions for stmt in f.body)
    named = dict.fromkeys(
        data for data in held if isinstance(data, Data) and not data.spelled and data.numbers is not None
    )
    if sum(data.count for data in named) > MAX_BUNDLED:
        return []
    return [(SUFFIXES[data.dtype], base64.b64encode(data.array.tobytes()).decode()) for data in named]


def unbundled(bundle: Iterable[tuple[str, str]]) -> list[Data]:
    """While the result is held, the parser finds these numbers by their digests."""
    return [Data.of(np.frombuffer(base64.b64decode(encoded), DTYPES[suffix])) for suffix, encoded in bundle]
