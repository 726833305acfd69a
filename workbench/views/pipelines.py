"""The pipeline view: for each iteration, which tile each role loads, waits for and uses, and in which stage."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from workbench.passes.figures.pipeline import Action, Pipeline, Role
from workbench.views.registry import PictureData, draws

_MOST_COLUMNS = 12


@draws(Pipeline)
def pipeline_picture(pipeline: Pipeline) -> PictureData:
    roles = [_at_full_lead(role, pipeline) for role in pipeline.roles]
    actions = [action for role in roles for action in role.actions]
    lead = max((action.ahead for action in actions), default=0)
    columns = _columns(pipeline.iterations, lead)
    return {
        "kind": "pipeline",
        "tab": "Pipeline",
        "title": f"loop {pipeline.loop}",
        "text": "\n".join(f"{role.name}: {'; '.join(each.text for each in role.actions)}" for role in roles),
        "loop": pipeline.loop,
        "iterations": pipeline.iterations,
        "columns": columns,
        "roles": [
            {"name": role.name, "rows": [_row(action, columns, pipeline) for action in role.actions]} for role in roles
        ],
        "stages": [
            [_content(stage, iteration, actions, pipeline) for iteration in columns] for stage in range(pipeline.stages)
        ],
    }


def _at_full_lead(role: Role, pipeline: Pipeline) -> Role:
    """Moves a role that only loads as far ahead as the free stages let it get, since only barriers pace it."""
    if len(pipeline.roles) == 1 or any(action.kind == "use" or action.ahead for action in role.actions):
        return role
    return replace(role, actions=tuple(replace(action, ahead=pipeline.stages - 1) for action in role.actions))


def _columns(iterations: int | None, lead: int) -> list[int | None]:
    """The iterations to draw. Those before 0 are the prologue, and None stands for the ones left out."""
    if iterations is not None and lead + iterations <= _MOST_COLUMNS:
        return [*range(-lead, iterations)]
    start = max(3, _MOST_COLUMNS - 2 * lead - 2)
    end = [] if iterations is None else range(max(start, iterations - lead - 1), iterations)
    return [*range(-lead, start), None, *end]


def _exists(tile: int, pipeline: Pipeline) -> bool:
    return tile >= 0 and (pipeline.iterations is None or tile < pipeline.iterations)


def _row(action: Action, columns: list[int | None], pipeline: Pipeline) -> dict[str, Any]:
    tiles = [None if iteration is None else iteration + action.ahead for iteration in columns]
    cells = [tile if tile is not None and _exists(tile, pipeline) else None for tile in tiles]
    return {"kind": action.kind, "text": action.text, "tiles": cells}


def _content(stage: int, iteration: int | None, actions: list[Action], pipeline: Pipeline) -> dict[str, Any] | None:
    """The oldest tile that a stage has on an iteration. It is there from its load until its use."""
    if iteration is None:
        return None
    newest = iteration + max((action.ahead for action in actions if action.kind == "load"), default=0)
    states = {newest: "load", iteration: "use"}  # if they are one tile, it shows as used
    for tile in range(iteration, newest + 1):
        if _exists(tile, pipeline) and tile % pipeline.stages == stage:
            return {"tile": tile, "state": states.get(tile, "hold")}
    return None
