"""The two tools that the other analyses are built on: writing out names, and tabulating an access."""

import itertools

from workbench.ir.analysis.access_table import AccessTable, point_count
from workbench.ir.analysis.definitions import Definitions
from workbench.ir.arith.bounds import Interval, upto
from workbench.ir.arith.tables import tabulate
from workbench.ir.expr import Buffer, Const, Load, Var, all_of
from workbench.ir.rewrite import variables
from workbench.ir.stmt import Let, Store

i, t, base, row, end = map(Var, ("i", "t", "base", "row", "end"))
p = Buffer("p", (Const(8),), "int32")
BODY = (
    Let(base, i * 4),
    Let(row, Load(p, (base,))),
    Let(end, row + base),
    Store(p, (base,), Const(0)),
    Store(p, (end,), row),
)


def test_a_name_that_reads_memory_is_not_written_out():
    assert Definitions(BODY).inlined(BODY) == (
        Let(row, Load(p, (i * 4,))),
        Store(p, (i * 4,), Const(0)),
        Store(p, (row + i * 4,), row),
    )
    assert Definitions(BODY, with_loads=True).expand(end) == Load(p, (i * 4,)) + i * 4


def test_a_chain_of_doublings_stays_small():
    chain = [i, *(Var(f"x{number}") for number in range(60))]
    definitions = Definitions(tuple(Let(new, old + old) for old, new in itertools.pairwise(chain)))
    assert tabulate(definitions.expand(chain[5]), {i: 3}) == 3 * 2**5
    assert variables(definitions.expand(chain[-1])) <= definitions.opaque


def test_a_table_agrees_with_the_loops():
    ranges = {i: Interval(-2, 3), t: upto(5)}
    on_data = Load(p, (t,)) < 1
    table = AccessTable.over([i, t], ranges, [all_of([t >= 1, on_data]), i + t < 5])
    expected = [a * 8 + 12 // b for a in range(-2, 4) for b in range(5) if b >= 1 and a + b < 5]
    assert table.column(i * 8 + Const(12) // t).tolist() == expected
    assert table.undecided == [on_data]
    assert point_count([i, t], ranges) == 30
    assert point_count([i, row], ranges) == float("inf")
