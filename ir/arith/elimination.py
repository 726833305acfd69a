"""Shows that some inequalities cannot all hold, by Fourier-Motzkin elimination.

To show that `i + 1 < n` follows from `i < n - 2`, assume the opposite and add the two, so that `i` cancels:

    i - n + 3 <= 0      and      n - i - 1 <= 0      give      2 <= 0

The answer is one-sided. A contradiction is a proof, but finding none proves nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.ir.arith.linear import Linear
from workbench.ir.expr import Expr
from workbench.ir.support.integers import ceildiv

MOST_WORK = 100_000
"""The budget for one proof. Each case costs about the square of the number of facts."""
MOST_INEQUALITIES = 400


@dataclass(frozen=True, eq=False)
class Either:
    """All the facts of at least one case hold."""

    cases: tuple[Facts, ...]


Fact = Linear | Either
"""A sum that is at most zero, or a choice between cases."""
Facts = tuple[Fact, ...]
_System = dict[frozenset[tuple[Expr, int]], Linear]
"""For each set of terms, the strongest inequality that has them."""


def unknowns_of(fact: Fact) -> list[Expr]:
    if isinstance(fact, Linear):
        return list(fact.terms)
    return [unknown for case in fact.cases for inner in case for unknown in unknowns_of(inner)]


def contradict(facts: Sequence[Fact]) -> bool:
    """Whether no integers meet all the facts. Cases are split in the order given, and only as far as needed."""
    pending = [tuple(facts)]
    for _ in range(1 + MOST_WORK // max(len(facts), 20) ** 2):
        known = pending.pop()
        sums = [fact for fact in known if isinstance(fact, Linear)]
        choices = [fact for fact in known if isinstance(fact, Either)]
        if not _eliminate(sums):
            if not choices:
                return False
            pending += [(*sums, *case, *choices[1:]) for case in choices[0].cases]
        if not pending:
            return True
    return False


def _eliminate(sums: Iterable[Linear]) -> bool:
    """Eliminates one unknown after another, and returns whether that leads to a contradiction."""
    system: _System = {}
    if any(_add(system, total) for total in sums):
        return True
    while system:
        unknown = _easiest(system)
        bounding = [system.pop(terms) for terms, total in list(system.items()) if unknown in total.terms]
        uppers = [total for total in bounding if total.terms[unknown] > 0]
        lowers = [total for total in bounding if total.terms[unknown] < 0]
        if len(system) + len(uppers) * len(lowers) > MOST_INEQUALITIES:
            return False
        for upper in uppers:
            for lower in lowers:
                if _add(system, (upper * -lower.terms[unknown]).plus(lower, upper.terms[unknown])):
                    return True
    return False


def _add(system: _System, total: Linear) -> bool:
    """Adds an inequality, or returns True if it is a contradiction. Over integers, `2 * i <= 5` is kept as `i <= 2`."""
    if not total.terms:
        return total.constant > 0
    if (divisor := math.gcd(*total.terms.values())) > 1:
        terms = {unknown: factor // divisor for unknown, factor in total.terms.items()}
        total = Linear(terms, ceildiv(total.constant, divisor))
    key = frozenset(total.terms.items())
    if key not in system or system[key].constant < total.constant:
        system[key] = total
    return False


def _easiest(system: _System) -> Expr:
    """The unknown that adds the fewest inequalities, preferring an exact step: one side's factors are all 1."""
    counts: Counter[tuple[Expr, bool]] = Counter()
    scaled: set[tuple[Expr, bool]] = set()
    for total in system.values():
        for unknown, factor in total.terms.items():
            counts[unknown, factor > 0] += 1
            if abs(factor) > 1:
                scaled.add((unknown, factor > 0))

    def cost(unknown: Expr) -> tuple[bool, int]:
        is_lossy = (unknown, True) in scaled and (unknown, False) in scaled
        return is_lossy, counts[unknown, True] * counts[unknown, False]

    return min((unknown for unknown, _ in counts), key=cost)
