"""The steps of `tensorize`: the regions, the two formulas as trees, the bindings, and the calls in order."""

from __future__ import annotations

import itertools
from typing import Any

import graphviz

from workbench.ir.arith.tables import tabulate
from workbench.ir.expr import Expr, Load, Var
from workbench.ir.rewrite import find, variables
from workbench.ir.support.phrases import counted
from workbench.passes.schedule.tensorize.binding import Operand
from workbench.passes.schedule.tensorize.compare import Path, operands
from workbench.passes.schedule.tensorize.figures import HOLDS, Findings, Formula, Trees
from workbench.passes.schedule.tensorize.match import Match
from workbench.passes.schedule.tensorize.timeline import EXAMPLE_SIZE, CallTimeline, TimedCall, calls_in_order
from workbench.views.facts import facts_picture
from workbench.views.graphs import add_node, label_of, new_graph, rendered, role_of, symbol_of
from workbench.views.registry import PictureData, draws

MOST_CALLS = 96

_INTRINSIC = (
    "A *tensor intrinsic* does the work of a small loop nest in one call, and `tensorize` puts it in its place."
)
_REGION = "A *region* is the box of a tensor that one call reads or writes. Its *extents* are its length on each axis."
_BINDING = (
    "Each *field* of a buffer, such as a stride, is declared as a number or a variable. A number must equal what is "
    "found in the loop nest, and a variable is *bound* to it: it takes that value."
)
_TREE = (
    "Each formula is drawn as a *tree*, with an operation above its operands. The intrinsic may replace the loop nest "
    "only if the two trees agree."
)


@draws(Match)
def regions_picture(match: Match) -> PictureData:
    rows = []
    for each in match.operands:
        buffer, region = each.buffer, each.region
        declared = f"{_size(buffer.shape)} {buffer.dtype}, {buffer.scope}"
        rows.append(("", [f"`{buffer.name}`", declared, _size(region.extents), f"`{region.text(each.tensor)}`"]))
    table = facts_picture("Regions", f"{match.name}: regions", ["buffer", "declared as", "extents", "region"], rows)
    question = f"Which part of each tensor does one call of `{match.name}` work on?"
    return table | {"question": question, "terms": [_INTRINSIC, _REGION]}


def _size(extents: tuple[Expr, ...]) -> str:
    return " × ".join(map(str, extents))


@draws(Findings)
def bindings_picture(findings: Findings) -> PictureData:
    """A row for each field of the intrinsic. Those that are just the declared constant share one row."""
    plain = [each for each in findings.rows if each.fits and each.declared == each.actual and each.outcome == HOLDS]
    rows = [("muted", [counted(len(plain), "constant"), "", HOLDS, "as declared"])] if plain else []
    rows += [
        ("good" if each.fits else "bad", [each.subject, each.declared, each.outcome, each.actual])
        for each in findings.rows
        if each not in plain
    ]
    table = facts_picture("Bindings", findings.title, ["field", "declared", "", "found"], rows)
    return table | {"question": "Do the tensors fit what the intrinsic declares?", "terms": [_INTRINSIC, _BINDING]}


@draws(Trees)
def trees_picture(trees: Trees) -> PictureData:
    graph = new_graph("TB")
    sides = (("declared", f"the intrinsic {trees.name}", trees.declared), ("found", "the loop nest", trees.found))
    for key, caption, formula in sides:
        side = graphviz.Digraph(f"cluster_{key}")
        side.attr(label=label_of(caption), fontname="Courier", fontsize="11", style="rounded")
        side.attr(_attributes={"class": "side"})
        _add_tree(side, key, formula, trees.difference)
        graph.subgraph(side)
    verdict = "the formulas agree" if trees.difference is None else "the first difference is marked ✗"
    return rendered(graph, f"{trees.name}: {verdict}") | {
        "tab": "Formulas",
        "question": f"Does `{trees.name}` compute the same as the loop nest?",
        "terms": [_INTRINSIC, _TREE],
    }


def _add_tree(graph: graphviz.Digraph, key: str, formula: Formula, difference: Path | None) -> None:
    def add(path: Path, label: str, role: str, children: tuple[Expr, ...]) -> str:
        name = "_".join([key, *map(str, path)])
        differs = path == difference
        add_node(graph, name, "differs" if differs else role, f"✗ {label}" if differs else label)
        for position, child in enumerate(children):
            below = add((*path, position), symbol_of(child), role_of(child), operands(child))
            graph.edge(name, below, arrowhead="none")
        return name

    add((), formula.root, "stage", formula.values)


@draws(CallTimeline)
def calls_picture(calls: CallTimeline) -> PictureData:
    first = list(itertools.islice(calls_in_order(calls), MOST_CALLS + 1))
    sizes = dict.fromkeys(calls.sizes, EXAMPLE_SIZE)
    notes = [f"the first {MOST_CALLS} calls"] if len(first) > MOST_CALLS else []
    notes += [f"with {size.name} = {EXAMPLE_SIZE}" for size in calls.sizes]
    shown = [_call(call, calls.match, sizes) for call in first[:MOST_CALLS]]
    tensors = [
        {"name": each.tensor.name, "shape": _numbers(each.tensor.shape, sizes), "isOutput": each in calls.match.outputs}
        for each in calls.match.operands
    ]
    return {
        "kind": "calls",
        "tab": "Calls",
        "title": f"{calls.match.name}: what runs when",
        "question": f"In what order is `{calls.match.name}` called, and on which parts of the tensors?",
        "terms": [_INTRINSIC, _REGION],
        "note": ", ".join(notes),
        "tensors": tensors,
        "calls": shown,
        "text": "\n".join(f"{each['statement']} at {each['at']}" for each in shown),
    }


def _call(call: TimedCall, match: Match, sizes: dict[Var, int]) -> dict[str, Any]:
    used = match.outputs if call.statement == "reduce_init" else match.operands
    values = dict.fromkeys(match.outer, 0) | sizes | call.loops
    return {
        "statement": call.statement,
        "at": ", ".join(f"{var.name} = {iteration}" for var, iteration in call.loops.items()) or "the only call",
        "origin": call.region.origin_id,
        "boxes": [_box(each, values) if each in used else None for each in match.operands],
    }


def _box(operand: Operand, values: dict[Var, int]) -> list[list[int]] | None:
    """The starts and extents of an operand's region in one call, or None if they depend on data."""
    parts = (*operand.region.starts, *operand.region.extents)
    if find(parts, Load) or not variables(parts) <= values.keys():
        return None
    return [_numbers(operand.region.starts, values), _numbers(operand.region.extents, values)]


def _numbers(exprs: tuple[Expr, ...], values: dict[Var, int]) -> list[int]:
    return [int(tabulate(expr, values)) for expr in exprs]
