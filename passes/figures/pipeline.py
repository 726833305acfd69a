"""The figure of a software pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Action:
    """One thing that a role does on every iteration of the loop.

    On iteration `k` it concerns the tile of iteration `k + ahead`, which lies in stage `(k + ahead) % stages`.
    A load that runs ahead also runs in the prologue, before the loop, for the first `ahead` tiles.
    """

    kind: Literal["fetch", "load", "use", "wait", "signal"]
    """A load fills a stage of shared memory, while a fetch only gets as far as registers."""
    text: str
    """Short, such as "cp.async a, b", "T.gemm", "wait full" or "sync_threads"."""
    ahead: int = 0


@dataclass(frozen=True)
class Role:
    """Warps that run the same loop, and one iteration of it in program order."""

    name: str
    actions: tuple[Action, ...]


@dataclass(frozen=True)
class Pipeline:
    """A pipelined loop. With several roles, those that load run up to `stages` iterations ahead of those that use."""

    loop: str
    stages: int
    iterations: int | None
    """None if only known at run time."""
    roles: tuple[Role, ...]
