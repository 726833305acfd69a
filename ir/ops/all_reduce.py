"""The all-reduce: threads combine their partial results, and each of them gets the total.

    partial    1   2   3   4     5   6   7   8      T.all_reduce(partial, thread=tx, threads=8, team=((4, 1),))
    after     10  10  10  10    26  26  26  26

A schedule's reduction over threads ends in one, and so does `T.reduce_sum`. The pass `shuffle_reductions` lowers it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir import build
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import ZERO, Buffer, Const, Expr, Load, Region, Var, all_of
from workbench.ir.operation import Mask, Setting, register
from workbench.ir.ops.reduction import Combining, as_tuple, bare, read_rule, stores
from workbench.ir.stmt import Alloc, Body, If, Stmt, loop
from workbench.ir.target import MAX_THREADS, WARP

Digit = tuple[int, int]
"""A count and a stride. The digit of thread `t` is `t // stride % count`."""


@dataclass(frozen=True)
class Team(Setting):
    """Threads are in one team if their numbers differ only in these digits, which go from the lowest up.

    So ((4, 1),) joins each four neighbours, and ((4, 1), (2, 32)) also the four in the same lanes of the next warp.
    """

    digits: tuple[Digit, ...] = ()

    @staticmethod
    def fit(leaders: Array) -> Team | None:
        """Finds the digits that give each thread `t` the leader `leaders[t]`. Returns None if no digits do."""
        members = np.flatnonzero(leaders == 0)
        digits = []
        while len(members) > 1:
            stride = int(members[1])
            is_in_step = members == stride * np.arange(len(members))
            count = int(np.cumprod(is_in_step).sum())  # the length of the first evenly spaced run
            digits.append((count, stride))
            members = members[::count]
        team = Team(tuple(digits))
        fits = team.divides(len(leaders)) and np.array_equal(team.leader(np.arange(len(leaders))), leaders)
        return team if fits else None

    def literal(self) -> object:
        return self.digits

    @property
    def size(self) -> int:
        return math.prod(count for count, _ in self.digits)

    def divides(self, threads: int) -> bool:
        """Whether so many threads fall into whole teams."""
        ends = (1, *(count * stride for count, stride in self.digits))
        starts = (*(stride for _, stride in self.digits), threads)
        return all(start % end == 0 for end, start in zip(ends, starts, strict=True))

    def leader(self, thread: Any) -> Any:
        """The first thread of this one's team. It takes an expression, or an array of numbers."""
        for count, stride in self.digits:
            thread = thread - thread // stride % count * stride
        return thread

    def rank(self, thread: Expr) -> Expr:
        """A thread's number within its team."""
        rank: Expr = ZERO
        for count, stride in reversed(self.digits):
            rank = rank * count + thread // stride % count
        return rank

    def offset(self, rank: Expr) -> Expr:
        """How far after its leader the thread of this rank comes."""
        offset: Expr = ZERO
        for count, stride in self.digits:
            offset += rank % count * stride
            rank //= count
        return offset


@register("all_reduce")
class AllReduce(Combining):
    """Each element of the local array `partial` becomes the combination of that element over the thread's team.

    `partial` is a tuple of arrays where several results are reduced together.
    """

    partial: Region | tuple[Region, ...]
    thread: Expr = ZERO
    """The running thread's number, among the `threads` that get here."""
    threads: int = 1
    team: Team = Team()
    whole_warps: bool = True
    """Whether those threads are whole warps, which all get here together. Only then can they shuffle."""

    @classmethod
    def build(
        cls,
        partial: Any,
        thread: Any = 0,
        threads: Any = 1,
        team: Any = (),
        whole_warps: Any = True,
        combine: Any = "+",
        identity: Any = None,
    ) -> AllReduce:
        regions = tuple(map(build.as_region, as_tuple(partial)))
        combine, identity = read_rule(combine, identity, tuple(region.buffer.dtype for region in regions))
        team = Team(tuple(map(as_tuple, as_tuple(team))))
        thread = build.cast(build.as_index(thread), "int32")
        return cls(bare(regions), thread, threads, team, bool(whole_warps), combine=combine, identity=identity)

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(region.buffer for region in as_tuple(self.partial))

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(buffer.dtype for buffer in self.buffers)

    @property
    def length(self) -> int:
        return self.buffers[0].static_shape[0]

    def operands(self) -> list[tuple[Region, Mask]]:
        return [(region, Mask.UPDATE) for region in as_tuple(self.partial)]

    def check(self) -> None:
        super().check()
        are_arrays = all(region.is_whole and region.buffer.scope == "local" for region, _ in self.operands())
        if not are_arrays or [len(shape) for shape in {buffer.shape for buffer in self.buffers}] != [1]:
            raise Error("T.all_reduce takes whole local arrays of one axis, all of one length.")
        numbers = (self.threads, *(number for digit in self.team.digits for number in digit))
        are_counts = all(type(number) is int and 0 < number <= MAX_THREADS for number in numbers)
        if not (are_counts and all(len(digit) == 2 for digit in self.team.digits) and self.team.divides(self.threads)):
            raise Error(
                f"The team {self.team.digits} does not divide {self.threads} threads evenly.",
                "pairs of a count and a stride, from the smallest stride up, such as team=((32, 1),).",
            )
        if self.whole_warps and self.threads % WARP:
            raise Error(f"{self.threads} threads are not whole warps.", "whole_warps=False.")

    def meaning(self) -> Body:
        """A tree reduction in a table with a row for each thread, after which all read their leader's row."""
        # Within a warp no barrier is needed. A fragment is memory of the whole block that asks for none.
        is_in_warp = self.whole_warps and self.team.divides(WARP)
        shape = Const(self.threads), Const(self.length)
        tables = [Buffer(each.name, shape, each.dtype, "fragment" if is_in_warp else "shared") for each in self.buffers]
        element = Var("element")
        leader = self.team.leader(self.thread)
        rank = self.team.rank(self.thread)
        own = elements(self.buffers, element)
        posted = elements(tables, self.thread, element)

        body: list[Stmt] = [*stores(posted, own)]
        for power in range((self.team.size - 1).bit_length()):
            gap = 2**power
            has_partner = all_of([(rank % (2 * gap)).equals(0), rank + gap < self.team.size])
            partner = elements(tables, leader + self.team.offset(rank + gap), element)
            body.append(If(has_partner, self.update(posted, partner)))
        body += stores(own, elements(tables, leader, element))
        return *map(Alloc, tables), loop(element, self.length, tuple(body))


def elements(buffers: Sequence[Buffer], *indices: Expr) -> list[Load]:
    """The same element of each buffer."""
    return [Load(buffer, indices) for buffer in buffers]
