"""Makes a reducer such as argmax pick the same one of two tied elements under every schedule.

    lambda a, b: (te.Select(a[1] >= b[1], a[0], b[0]), ...)

Of two equal values this keeps the index on the left. Unscheduled, that is the earlier one. But a schedule may combine
partial results in any order, so the reducer is not commutative after all. It becomes so if each partial result knows
the position of the element that it picked, and the one with the earlier position always goes on the left.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import tabulate
from workbench.ir.build import Value
from workbench.ir.expr import Binary, Const, Expr, Select, Var
from workbench.ir.ops.reduction import Combiner
from workbench.ir.rewrite import substitute

_SAMPLES = 1024


def is_position(term: Expr, position: Expr, identity: Expr) -> bool:
    """Whether a term can serve as its own position, as the index of an argmax usually can. The identity comes first."""
    if term.dtype != "int32" or not isinstance(identity, Const):
        return False
    offset = Linear.of(simplify(term)) - Linear.of(simplify(position))
    return not offset.terms and identity.value <= offset.constant


def in_written_order(combiner: Combiner, counting: Sequence[int]) -> Combiner:
    """The combiner, made commutative. A result that breaks ties gets a position as a further result.

    The results in `counting` are positions themselves, and need none.
    """
    count = len(combiner.formulas)
    left, right = combiner.operands[:count], combiner.operands[count:]
    swap = dict(zip(left + right, right + left, strict=True))
    formulas = list(combiner.formulas)
    positions: list[tuple[Var, Var]] = []
    for at in _not_commutative(combiner, swap):
        formula = formulas[at]
        mine, theirs = (left[at], right[at]) if at in counting else (Var("mine"), Var("theirs"))
        is_in_order = Binary("<=", mine, theirs)
        if at not in counting:
            picked = _picking(formula, {left[at]: mine, right[at]: theirs})
            picked = picked or _picking_by_arithmetic(combiner, at, mine, theirs)
            if picked is None:
                continue
            positions.append((mine, theirs))
            formulas.append(Select(is_in_order, picked, substitute(picked, swap | {mine: theirs, theirs: mine})))
        formulas[at] = Select(is_in_order, formula, substitute(formula, swap))
    operands = (*left, *(mine for mine, _ in positions), *right, *(theirs for _, theirs in positions))

    def combine(*given: Value) -> tuple[Expr, ...]:
        return substitute(tuple(formulas), {old: new.expr for old, new in zip(operands, given, strict=True)})

    return Combiner.of(combine, tuple(formula.dtype for formula in formulas))


def _not_commutative(combiner: Combiner, swap: dict[Var, Var]) -> list[int]:
    """The results that change when the operands change places."""
    values = _samples(combiner)
    with np.errstate(all="ignore"):
        return [
            at
            for at, formula in enumerate(combiner.formulas)
            if not _agree(tabulate(formula, values), tabulate(substitute(formula, swap), values))
        ]


def _samples(combiner: Combiner) -> dict[Var, dtypes.Array]:
    """Random values for the operands. They are a few small numbers, so that every kind of tie occurs."""
    random = np.random.default_rng(0)
    return {var: dtypes.convert(random.integers(-1, 3, _SAMPLES), var.dtype) for var in combiner.operands}


def _picking_by_arithmetic(combiner: Combiner, at: int, mine: Var, theirs: Var) -> Expr | None:
    """Like `_picking`, for a formula such as `a0 * (a1 >= b1) + b0 * (a1 < b1)`. It is tried on 1 and 0."""
    formula = combiner.formulas[at]
    left, right = combiner.operands[at], combiner.operands[at + len(combiner.formulas)]
    picks_left = substitute(formula, {left: Const(1, left.dtype), right: Const(0, left.dtype)}).equals(1)
    values = _samples(combiner)
    with np.errstate(all="ignore"):
        does_pick = _agree(tabulate(formula, values), tabulate(Select(picks_left, left, right), values))
    return Select(picks_left, mine, theirs) if does_pick else None


def _agree(one: dtypes.Array, other: dtypes.Array) -> bool:
    return np.allclose(np.asarray(one, float), np.asarray(other, float), rtol=0.02, atol=0.02, equal_nan=True)


def _picking(formula: Expr, positions: dict[Var, Var]) -> Expr | None:
    """The position of the operand that a formula picks, if it does nothing but pick one."""
    if not isinstance(formula, Select):
        return positions.get(formula)  # type: ignore[call-overload, no-any-return]
    then, otherwise = _picking(formula.then, positions), _picking(formula.otherwise, positions)
    return Select(formula.condition, then, otherwise) if then and otherwise else None
