// A software pipeline: a column for each iteration, a row for each thing that a role does, and a colour for each stage.
import { css, hueOf } from "../lib/colours.js";
import { h } from "../lib/dom.js";
import { counted, isIndex } from "../lib/numbers.js";
import { registerView } from "./registry.js";

const DONE = { fetch: "fetched", load: "loaded", use: "used" };
const SIGNS = { fetch: "↘", load: "↓", use: "▶", wait: "‖", signal: "⚑", hold: "·" };
const MEANINGS = { hold: "loaded, not yet used" };

function iterationTable({ columns, roles, stages, loop }) {
  function cell(kind, tile) {
    if (tile === null) return h("td");
    const colour = css(hueOf((tile % stages.length) + 8));
    const slot = h(
      `button.wb-slot.wb-${kind}`,
      { "data-tile": tile, style: `--wb-stage: ${colour}` },
      `${SIGNS[kind]} ${tile}`,
    );
    return h("td", slot);
  }

  const heading = (text) => h("tr", h("th.wb-role", { colspan: columns.length + 1 }, text));
  const actionRow = ({ kind, text, tiles }) =>
    h("tr", h("td", h("code", text)), ...tiles.map((tile) => cell(kind, tile)));
  const stageRow = (held, stage) =>
    h("tr", h("td", `stage ${stage}`), ...held.map((each) => cell(each?.state, each?.tile ?? null)));
  const prologue = columns.filter((iteration) => iteration < 0).length;
  const iterations = columns.slice(prologue).map((iteration) => h("th", `${iteration ?? "…"}`));
  return h(
    "table.wb-iterations",
    h(
      "tr",
      h("th.wb-corner", `iteration of ${loop} →`),
      prologue > 0 && h("th.wb-prologue", { colspan: prologue }, "prologue"),
      iterations,
    ),
    roles.flatMap(({ name, rows }) => [heading(name), ...rows.map(actionRow)]),
    heading("what shared memory holds"),
    stages.map(stageRow),
  );
}

function legendOf({ roles, stages }) {
  const actions = roles.flatMap(({ rows }) => rows.map(({ kind }) => kind));
  const states = stages
    .flat()
    .filter(Boolean)
    .map(({ state }) => state);
  const entries = [...new Set([...actions, ...states])].map((kind) =>
    h("span", `${SIGNS[kind]} ${MEANINGS[kind] ?? kind}`)
  );
  return h(".wb-legend.wb-push", entries);
}

function pipelineView(picture, onSelect) {
  const { columns, roles, stages } = picture;
  const table = iterationTable(picture);
  const readout = h(".wb-readout");
  let chosen = null;

  function show(tile) {
    for (const slot of table.querySelectorAll(".wb-slot")) {
      slot.classList.toggle("wb-faded", tile !== null && +slot.dataset.tile !== tile);
    }
    const when = (at) => (columns[at] < 0 ? "before the loop" : `on iteration ${columns[at]}`);
    const events = roles
      .flatMap(({ rows }) => rows)
      .filter(({ kind, tiles }) => kind in DONE && tiles.includes(tile))
      .map(({ kind, tiles }) => ({ kind, at: tiles.indexOf(tile) }))
      .sort((a, b) => a.at - b.at);
    const story = [...new Set(events.map(({ kind, at }) => `${DONE[kind]} ${when(at)}`))].join(", ");
    readout.replaceChildren(
      ...(tile === null
        ? [h("span.wb-muted", "Each number is a tile, in its stage's colour. Point at one to follow it.")]
        : [h("b", `tile ${tile}`), ` goes through stage ${tile % stages.length}: ${story}`]),
    );
  }

  const under = ({ target }) => (target.dataset.tile ? +target.dataset.tile : null);
  table.onmouseover = (event) => show(under(event) ?? chosen);
  table.onmouseleave = () => show(chosen);
  table.onclick = (event) => {
    chosen = under(event) === chosen ? null : under(event);
    show(chosen);
    onSelect({ tile: chosen });
  };
  const iterations = picture.iterations === null
    ? "a run-time number of iterations"
    : counted(picture.iterations, "iteration");
  const element = h(
    ".wb-picture.wb-pipeline",
    h(
      ".wb-toolbar",
      h("span", h("b", picture.title), `: ${iterations}, ${counted(stages.length, "stage")}`),
      legendOf(picture),
    ),
    h(".wb-drawing", table),
    readout,
    roles.length > 1 &&
      h(".wb-legend", "Only barriers pace the roles. The loads are drawn as far ahead as the stages allow."),
  );
  return {
    element,
    select({ tile }) {
      chosen = isIndex(tile, Infinity) ? tile : null;
      show(chosen);
    },
  };
}

registerView("pipeline", pipelineView);
