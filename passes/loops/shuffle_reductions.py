from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.bounds import ranges_of, upto
from workbench.ir.arith.tables import fit_digits
from workbench.ir.build import cast
from workbench.ir.expr import ONE, ZERO, Buffer, Const, Node, Region, Var
from workbench.ir.instructions.shuffle import Shuffle
from workbench.ir.layout import THREAD
from workbench.ir.ops.all_reduce import AllReduce, Digit, Team, elements
from workbench.ir.ops.reduction import stores
from workbench.ir.rewrite import find, rewrite, substitute
from workbench.ir.stmt import Alloc, Body, Kernel, Stmt, loop
from workbench.ir.target import WARP
from workbench.passes.loops.simplify import tidy
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark

_MOST_ELEMENTS_AT_ONCE = 8
"""How many elements each thread may have in shared memory."""
_MOST_PARTS = 32
"""How many partial results a thread reads in one round. A larger team takes more rounds."""


@block_pass("thread", when=lambda kernel: bool(find(kernel, AllReduce)))
def shuffle_reductions(kernel: Kernel, context: Context) -> Kernel:
    """Lower each all-reduce to warp shuffles, and to shared memory for what must pass between warps.

    The 32 threads of a warp can read each other's registers, with no memory and no barrier. In a butterfly, each
    swaps its partial result with the lane at distance 16, then 8, 4, 2 and 1, and so all end up with the total:

        T.all_reduce(p, thread=t, threads=32,      ->      T.shuffle(other, p[0], t ^ 16)
                     team=((32, 1),))                      p[0] += other[0]
                                                           T.shuffle(other, p[0], t ^ 8) ...

    If a team reaches beyond that, each thread writes its result to shared memory, and reads those that it lacks.

    Known as a butterfly all-reduce, or recursive doubling. TVM's counterpart is LowerThreadAllreduce.
    """

    def lower(node: Node) -> Body | None:
        if not isinstance(node, AllReduce):
            return None
        distances, rest = _split(node)
        rounds = _rounds(rest)
        remark(node, _explanation(node, distances, rounds))
        body = (*_butterfly(node, distances), *_through_shared_memory(node, distances, rounds))
        return substitute(tidy(body, ranges_of(body, {THREAD: upto(node.threads)})), {THREAD: node.thread})

    return rewrite(kernel, lower, expressions=False)


def workspace_bytes(reduction: AllReduce) -> int:
    """The shared memory that its lowering takes, which is none if shuffles can do it all."""
    _, rest = _split(reduction)
    count = _elements_at_once(reduction) * reduction.threads if _rounds(rest) else 0
    return count * sum(map(dtypes.size_of, reduction.types))


def _elements_at_once(reduction: AllReduce) -> int:
    return max(count for count in range(1, _MOST_ELEMENTS_AT_ONCE + 1) if reduction.length % count == 0)


def _split(reduction: AllReduce) -> tuple[list[int], list[Digit]]:
    """The distances at which lanes of one warp are in the same team, and the digits that are left after those."""
    distances = []
    rest = []
    for count, stride in reduction.team.digits:
        while reduction.whole_warps and count % 2 == 0 and stride in (1, 2, 4, 8, 16):
            distances.append(stride)
            count //= 2
            stride *= 2
        rest.append((count, stride))
    return distances[::-1], rest


def _rounds(digits: list[Digit]) -> list[Team]:
    """Smaller teams, which make up the whole one if they meet one after another."""
    rounds: list[Team] = []
    for count, stride in digits:
        while count > 1:
            parts = max((each for each in range(2, _MOST_PARTS + 1) if count % each == 0), default=count)
            fits_in_last = rounds and rounds[-1].size * parts <= _MOST_PARTS
            lower_digits = rounds.pop().digits if fits_in_last else ()
            rounds.append(Team((*lower_digits, (parts, stride))))
            count //= parts
            stride *= parts
    return rounds


def _butterfly(reduction: AllReduce, distances: list[int]) -> Body:
    if not distances:
        return ()
    r = Var("r")
    own = elements(reduction.buffers, r)
    others = [Buffer("other", (ONE,), dtypes.as_word(dtype), "local") for dtype in reduction.types]
    received = list(map(cast, elements(others, ZERO), reduction.types))
    body: list[Stmt] = list(map(Alloc, others))
    for distance in distances:
        for other, value in zip(others, own, strict=True):
            body.append(Shuffle(Region.whole(other), cast(value, other.dtype), THREAD % WARP ^ distance))
        body += reduction.update(own, received)
    return (loop(r, reduction.length, tuple(body), "unroll"),)


def _through_shared_memory(reduction: AllReduce, distances: list[int], rounds: list[Team]) -> Iterator[Stmt]:
    """All threads of a team read the same parts in the same order, so their results agree to the last bit."""
    if not rounds:
        return
    threads = reduction.threads
    at_once = _elements_at_once(reduction)
    workspaces = [
        Buffer(f"{each.name.removesuffix('_partial')}_parts", (Const(at_once * threads),), each.dtype, "shared")
        for each in reduction.buffers
    ]
    yield from map(Alloc, workspaces)
    # Threads that have shuffled hold the same result, so the first of them can speak for the others.
    # Each distance is one bit of the thread index, and that first thread has all those bits clear.
    speakers = np.arange(threads) & ~sum(distances)
    for team in rounds:
        speakers = team.leader(speakers)
        leader = fit_digits(speakers, THREAD)
        assert leader is not None, "a number with some digits set to 0 is a sum of its other digits"
        batch, put, get, part = map(Var, ("batch", "r", "r", "part"))
        offered = elements(reduction.buffers, batch * at_once + put)
        offer = stores(elements(workspaces, put * threads + THREAD), offered)
        totals = elements(reduction.buffers, batch * at_once + get)
        take = reduction.update(totals, elements(workspaces, get * threads + (leader + team.offset(part))))
        gather = *reduction.start(totals), loop(part, team.size, take, "unroll")
        exchange = loop(put, at_once, offer, "unroll"), loop(get, at_once, gather, "unroll")
        yield loop(batch, reduction.length // at_once, exchange, "unroll")


def _explanation(reduction: AllReduce, distances: list[int], rounds: list[Team]) -> str:
    text = f"Each {reduction.team.size} threads combine their `{reduction.buffers[0].name}`."
    if distances:
        text += f" Lanes at distances {', '.join(map(str, distances))} swap theirs by shuffles."
    elif not reduction.whole_warps:
        text += " They cannot shuffle, because some lanes of a warp may not get here."
    if not rounds:
        return f"{text} That needs no barrier."
    return f"{text} {' × '.join(str(team.size) for team in rounds)} parts meet in shared memory."
