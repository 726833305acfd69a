"""Integer arithmetic on values that are not known yet, and proofs about them.

Every value is a sum of *unknowns*. Where an operation has no sum for its result, it makes a new unknown, and notes
the facts that define it:

    a // 4          q, with      0 <= a - 4 * q <= 3
    min(a, b)       m, with      m <= a,  m <= b,  and either m >= a or m >= b

These are the integers of mathematics. `wrapped` says what is left of one in a machine's word.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from workbench.ir.arith.bounds import Interval
from workbench.ir.arith.elimination import Either, Fact, Facts, contradict, unknowns_of
from workbench.ir.arith.linear import Linear
from workbench.ir.expr import Expr, Var

MOST_UNKNOWNS = 30
"""A proof looks no further than so many from its goal."""
MOST_TERMS = 16
MOST_FACTORS = 4


def number(value: float) -> Linear:
    return Linear({}, int(value))


def at_most(a: Linear, b: Linear) -> Linear:
    return a - b


def below(a: Linear, b: Linear) -> Linear:
    return a - b + number(1)


def equal(a: Linear, b: Linear) -> Facts:
    return at_most(a, b), at_most(b, a)


def key_of(total: Linear) -> Hashable:
    return frozenset(total.terms.items()), total.constant


class Unknowns:
    def __init__(self) -> None:
        self._ranges: dict[Any, Interval] = {}
        self._definitions: dict[Expr, Facts] = {}
        self._factors: dict[Expr, tuple[Expr, ...]] = {}
        """The factors of each unknown that is a product of others."""
        self._bases: dict[Hashable, dict[int, Linear]] = {}
        """For a sum of unknowns, some of its multiples once they have wrapped."""
        self.made: dict[Hashable, Linear] = {}
        """The unknowns by what they stand for (value numbering), so that a guard and the index under it share one."""

    def new(self, low: float, high: float, key: Hashable = None) -> Linear:
        if key in self.made:
            return self.made[key]
        unknown = Var("unknown", "int64")
        self._ranges[unknown] = Interval(low, high)
        total = number(low) if low == high else Linear({unknown: 1})
        if key is not None:
            self.made[key] = total
        return total

    def define(self, result: Linear, *facts: Fact) -> Linear:
        """Records the facts that define `result`. Some value must meet them, whatever the other unknowns are."""
        for unknown in result.terms:
            self._definitions.setdefault(unknown, facts)
        return result

    def range_of(self, total: Linear) -> Interval:
        return total.bounds(self._ranges)

    # ---- Operations

    def wrapped(self, total: Linear, word: Interval) -> Linear:
        """`total` modulo the number of values that a word holds.

        If `k` may be any int32, then `k * 8` may wrap many times, which no inequality can describe. So that part
        gets an unknown of its own, and `k * 8 + 1` and `k * 64` are then known to be one more, and eight times as much.
        """

        def is_wide(unknown: Expr) -> bool:
            low, high = self._ranges[unknown]
            return (high - low) * abs(total.terms[unknown]) > word.high - word.low

        wide, rest = total.partition(is_wide)
        if not wide.terms:
            return self._wrapped(total, word)
        scale = math.gcd(*wide.terms.values())
        bases = self._bases.setdefault((key_of(wide.divmod(scale)[0]), word), {})
        unit = min((unit for unit in bases if scale % unit == 0), default=scale)
        base = bases.setdefault(unit, self._wrapped(wide.divmod(scale // unit)[0], word))
        return self._wrapped(base * (scale // unit) + rest, word)

    def _wrapped(self, total: Linear, word: Interval) -> Linear:
        low, high = self.range_of(total)
        period = int(word.high - word.low + 1)
        wraps = (low - word.low) // period
        if wraps == (high - word.low) // period and len(total.terms) <= MOST_TERMS:
            return total - number(wraps * period)
        reach = Interval(low, high) if Interval(low, high).within(*word) else word
        result = self.new(*reach, ("wrapped", key_of(total), word))
        too_large = total - number(period)
        too_small = total + number(period)
        cases = [equal(result, total)]
        if high > word.high:
            cases.append(equal(result, too_large) if high <= word.high + period else (at_most(result, too_large),))
        if low < word.low:
            cases.append(equal(result, too_small) if low >= word.low - period else (at_most(too_small, result),))
        return self.define(result, Either(tuple(cases)))

    def product(self, a: Linear, b: Linear) -> Linear:
        if len(a.terms) * len(b.terms) > MOST_TERMS:
            return self.new(*_times(self.range_of(a), self.range_of(b)), ("*", key_of(a), key_of(b)))
        total = b * a.constant + Linear(a.terms) * b.constant
        for left, factor in a.terms.items():
            for right, other in b.terms.items():
                total += self._monomial(self._factors_of(left) + self._factors_of(right)) * (factor * other)
        return total

    def _factors_of(self, unknown: Expr) -> tuple[Expr, ...]:
        return self._factors.get(unknown, (unknown,))

    def _monomial(self, factors: tuple[Expr, ...]) -> Linear:
        if len(factors) == 1:
            return Linear({factors[0]: 1})
        reach = Interval(1, 1)
        for factor in factors:
            reach = _times(reach, self._ranges[factor])
        result = self.new(*reach, ("monomial", *sorted(map(id, factors))))
        if len(factors) <= MOST_FACTORS:
            self._factors.update(dict.fromkeys(result.terms, factors))
        return result

    def divided(self, a: Linear, b: Linear) -> tuple[Linear, Linear]:
        """`a // b` and `a % b`. `b` must be positive whatever its unknowns are."""
        divisors = self.range_of(b)
        corners = [top // bottom for top in self.range_of(a) for bottom in divisors]
        quotient = self.new(min(corners), max(corners), ("//", key_of(a), key_of(b)))
        rest = a - self.product(quotient, b)
        if not quotient.terms:
            return quotient, rest
        remainder = self.new(0, divisors.high - 1, ("%", key_of(a), key_of(b)))
        self.define(quotient, at_most(number(0), rest), below(rest, b))
        self.define(remainder, *equal(remainder, rest), below(remainder, b))
        return quotient, remainder

    def least(self, a: Linear, b: Linear) -> Linear:
        low, high = self.range_of(a - b)
        if not low < 0 < high:
            return a if high <= 0 else b
        reach = Interval(*map(min, self.range_of(a), self.range_of(b)))
        result = self.new(*reach, ("min", frozenset((key_of(a), key_of(b)))))
        is_one_of_them = Either(((at_most(a, result),), (at_most(b, result),)))
        return self.define(result, at_most(result, a), at_most(result, b), is_one_of_them)

    def greatest(self, a: Linear, b: Linear) -> Linear:
        return self.least(a * -1, b * -1) * -1

    def chosen(self, holds: Facts, then: Linear, fails: Facts, otherwise: Linear, key: Hashable = None) -> Linear:
        """`then` where a condition `holds`, and `otherwise` where it `fails`."""
        if then == otherwise:
            return then
        ends = (*self.range_of(then), *self.range_of(otherwise))
        result = self.new(min(ends), max(ends), key)
        return self.define(result, Either(((*holds, *equal(result, then)), (*fails, *equal(result, otherwise)))))

    # ---- Proofs

    def proves(self, goal: Linear, known: Sequence[Fact]) -> bool:
        """Whether `goal` is at most zero wherever the `known` facts hold."""
        return self.range_of(goal).high <= 0 or self.refutes((number(1) - goal,), known)

    def refutes(self, claim: Facts, known: Sequence[Fact]) -> bool:
        facts, unknowns = self._related(claim, known)
        for unknown in unknowns:
            low, high = self._ranges[unknown]
            facts += [Linear({unknown: -1}, int(low)), Linear({unknown: 1}, -int(high))]
        if contradict(facts):
            return True
        multiples = list(self._multiples(facts, unknowns))
        return bool(multiples) and contradict(facts + multiples)

    def _related(self, claim: Facts, known: Sequence[Fact]) -> tuple[list[Fact], list[Expr]]:
        """The facts that the claim's unknowns lead to, the nearest first, and all the unknowns in them."""
        about: dict[Expr, list[Fact]] = {}
        for fact in known:
            for unknown in self._behind(unknowns_of(fact)):
                about.setdefault(unknown, []).append(fact)
        facts = {id(fact): fact for fact in (*claim, *(each for each in known if not unknowns_of(each)))}
        waiting = deque(unknown for fact in claim for unknown in unknowns_of(fact))
        seen: dict[Expr, None] = {}
        while waiting:
            unknown = waiting.popleft()
            if unknown in seen:
                continue
            seen[unknown] = None
            if len(seen) > MOST_UNKNOWNS:
                continue
            waiting += self._factors_of(unknown)
            for fact in (*about.get(unknown, ()), *self._definitions.get(unknown, ())):
                facts[id(fact)] = fact
                waiting += unknowns_of(fact)
        return list(facts.values()), list(seen)

    def _behind(self, unknowns: list[Expr]) -> dict[Expr, None]:
        """The unknowns, and those that they were made of. A fact about `i // 4` also says something of `i`."""
        found = dict.fromkeys(unknowns)
        waiting = deque(found)
        while waiting and len(found) < MOST_UNKNOWNS:
            unknown = waiting.popleft()
            parts = [part for fact in self._definitions.get(unknown, ()) for part in unknowns_of(fact)]
            new = dict.fromkeys(part for part in (*self._factors_of(unknown), *parts) if part not in found)
            found.update(new)
            waiting += new
        return found

    def _multiples(self, facts: list[Fact], unknowns: list[Expr]) -> Iterator[Linear]:
        """Yields facts about products: if `i * m` occurs, then `i < n` also gives `i * m <= n * m - m`."""
        sums = [fact for fact in facts if isinstance(fact, Linear) and self._factors.keys().isdisjoint(fact.terms)]
        for factors in [self._factors[unknown] for unknown in unknowns if unknown in self._factors]:
            for at, factor in enumerate(factors):
                others = self._monomial(factors[:at] + factors[at + 1 :])
                if self.range_of(others).low >= 0:
                    yield from (self.product(total, others) for total in sums if factor in total.terms)


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return Interval(min(corners), max(corners))
